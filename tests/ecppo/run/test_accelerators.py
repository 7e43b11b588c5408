"""What is traced for an accelerator, run here on the CPU against what is traced for a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import HostCounter

import ecppo
from ecppo.agents.building import training_agent
from ecppo.agents.configuration import make_config
from ecppo.config.parts import Parts
from ecppo.core.distributions import Categorical
from ecppo.envs import jax_env
from ecppo.envs.base import EnvOptions
from ecppo.envs.host import callbacks
from ecppo.envs.make import make_environment
from ecppo.learning import collect

KEYS = jax.random.wrap_key_data(np.arange(48, dtype=np.uint32).reshape(24, 2))


class Drift(jax_env.JaxEnvironment):
    """A point that turns, from a random start. Its episodes are cut off at random."""

    def __init__(self):
        super().__init__(EnvOptions())
        self.spaces = EnvOptions().describe(np.zeros(2), None, Categorical(2))

    def begin(self, key):
        point = self.turned(jax.random.key_data(key) % 7 / 7)
        return point, point

    def advance(self, key, point, action):
        point, cut_off = self.turned(point), jax.random.key_data(key)[1] % 3 == 0
        return jax_env.Transition(point, point, 0.0, False, cut_off, {})

    def turned(self, point):
        return jnp.float32([[0.8, 0.6], [-0.6, 0.8]]) @ point

    def draw(self, state):
        return None


def on(platform, monkeypatch):
    for module in (jax_env, collect, callbacks):
        monkeypatch.setattr(module, "default_platform", lambda: platform)


def test_copies_restart_alike_without_a_loop_and_in_full_precision(monkeypatch):
    env, results = Drift(), {}
    for platform in ("cpu", "cuda"):
        on(platform, monkeypatch)
        step = jax.jit(lambda keys: env.step(keys, env.reset(keys)[0], jnp.zeros(24, int))[1])
        program, results[platform] = str(step.trace(KEYS).jaxpr), step(KEYS)
        assert ("while" in program) == (platform == "cpu")
        assert program.count("dot_general") == program.count("HIGHEST, Precision.HIGHEST") == 3
    assert 0 < results["cpu"].truncated.sum() < 24
    np.testing.assert_allclose(results["cuda"].observation, results["cpu"].observation, atol=1e-6)


@pytest.mark.slow
def test_a_torso_reads_the_same_final_observations_without_a_branch_in_each_step(monkeypatch):
    sizes = {"num_envs": 4, "rollout_steps": 9, "minibatches": 1, "hidden": (), "memory_size": 3}
    settings = {"memory": "gru", "normalize_observations": True, "keep_sparse": False}
    config = make_config(
        {"env": "object:", "agent": "ppo", "backend": "reference"} | settings | sizes
    )
    env, results = Drift(), {}
    agent = training_agent(config, Parts(), env)

    def stored(key):
        _, trajectory = agent._collector(1).collect(env, agent.init(env, key), key)
        return trajectory.features.store.matrix, trajectory.truncated

    for platform in ("cpu", "cuda"):
        on(platform, monkeypatch)
        traced = jax.jit(lambda key: stored(key)).trace(KEYS[0])
        assert ("cond[" in str(traced.jaxpr)) == (platform == "cpu")
        results[platform] = traced.lower().compile()(KEYS[0])
    (expected, cut_off), (found, _) = results.values()
    assert cut_off.sum() > 8 and (found[40:].any(axis=1) == cut_off.ravel()).all()
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_host_environment_is_called_as_the_chosen_device_needs(monkeypatch):
    env = make_environment(HostCounter, EnvOptions())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        assert "buffer_callback" in str(jax.make_jaxpr(lambda keys: env.reset(keys))(KEYS))
    on("cuda", monkeypatch)
    assert "io_callback" in str(jax.make_jaxpr(lambda keys: env.reset(keys))(KEYS))

    def without_a_cpu(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", without_a_cpu)
    with pytest.raises(ecppo.UsageError, match="JAX_PLATFORMS=cuda,cpu"):
        jax.make_jaxpr(lambda keys: env.reset(keys))(KEYS)


@pytest.mark.parametrize(("given", "kept"), [("cuda", "cuda,cpu"), ("cpu", "cpu"), (None, None)])
def test_the_cpu_backend_is_kept_behind_the_chosen_one(given, kept):
    jax.devices()  # So that this process is past reading the setting.
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", given)
    try:
        make_environment(HostCounter, EnvOptions())
        assert jax.config.values["jax_platforms"] == kept
    finally:
        jax.config.update("jax_platforms", before)

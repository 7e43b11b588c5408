import functools
import gzip
import http.server
import threading

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import TINY, TINY_BATCH, Counter, FiveValues, HostCounter, SometimesNaN

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.envs import mnist
from ecppo.envs.base import EnvOptions
from ecppo.envs.make import make_environment

BRIEF = {"agent": "ppo", "steps": 2 * TINY_BATCH, "progress": False, **TINY}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(gymnax.registered_envs) - {"MNISTBandit-bsuite"}))
def test_every_gymnax_environment_fits_the_loop(name):
    """Tracing shows every mismatch of shape or dtype; compiling all of them would take minutes."""
    agent = ecppo.make(name, agent="ppo", **TINY)

    def run(key):
        return jax.lax.scan(lambda state, _: agent.update(state), agent.init(key), length=2)[1]

    assert jax.eval_shape(run, jax.random.key(0))["value_loss"].shape == (2,)


@pytest.mark.slow
def test_arguments_and_parameters_reach_the_environment():
    catch = make_environment(
        "Catch", EnvOptions({"rows": 6, "columns": 3}, {"max_steps_in_episode": 2})
    )
    keys = jax.random.split(jax.random.key(0), 1)
    state, observations, _ = catch.reset(keys)
    state, first = catch.step(keys, state, jnp.array([0]))
    _, second = catch.step(keys, state, jnp.array([0]))
    assert observations.shape == (1, 18) and not first.truncated and second.truncated


class DoubledSea(type(gymnax.make("DeepSea-bsuite")[0])):
    def step(self, *arguments):
        observation, *rest = super().step(*arguments)
        return observation.at[0, :].multiply(2), *rest


@pytest.mark.slow
@pytest.mark.parametrize("env", [gymnax.make("Breakout-MinAtar")[0], DoubledSea()])
def test_wide_observations_are_those_of_the_environments_own_step(env):
    adapter = make_environment(env, EnvOptions())
    keys = jax.random.split(jax.random.key(0), (30, 4))
    state, ends = adapter.reset(keys[0])[0], 0
    ours, own = jax.jit(adapter.step), jax.jit(jax.vmap(env.step))
    for row, actions in zip(keys, np.random.default_rng(0).integers(2, size=(30, 4)), strict=True):
        observations, _, rewards, terminated, _, info = own(row, state, actions)
        state, step = ours(row, state, actions)
        np.testing.assert_array_equal(step.observation, observations.reshape(4, -1))
        finals = info["final_observation"].reshape(4, -1)
        np.testing.assert_array_equal(step.final_observation, finals)
        np.testing.assert_array_equal([step.reward, step.terminated], [rewards, terminated])
        ends += step.terminated.sum()
    assert adapter.wants_barriers and ends > 0


@pytest.mark.slow
def test_a_five_value_step_trains_with_a_warning():
    with pytest.warns(UserWarning, match="truncation is unknown"):
        result = ecppo.train(FiveValues(), **BRIEF)
    assert result.metrics["episode_return"].tolist() == [[3, 3]]


@pytest.mark.slow
def test_gymnasiums_tuples_of_discrete_observations():
    settings = {"num_envs": 32, "rollout_steps": 16, "steps": 512 * 30, "progress": False}
    policy = ecppo.train(gymnasium.make("Blackjack-v1"), agent="ppo", **settings).policy()
    stick, hit = 0, 1
    assert policy.act((20, 10, 0)) == stick and policy.act((10, 10, 0)) == hit


class FourValues(HostCounter):
    def step(self, action):
        return self.time, 1.0, False, {"score": 0}


class NoInfo(HostCounter):
    def reset(self, **arguments):
        return super().reset(**arguments)[0]


class Growing(HostCounter):
    def step(self, action):
        return np.zeros(2), *super().step(action)[1:]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (FourValues, "step must return"),
        (NoInfo, "reset must return"),
        (Growing, "changed shape"),
        (functools.cache(HostCounter).__call__, "the same Gymnasium environment"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_broken_gymnasium_contract_is_named(env, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.check_env(env, steps=2)


@pytest.mark.slow
def test_a_failed_seed_gives_its_gymnasium_environment_legal_actions():
    class Strict(HostCounter):
        action_space = gymnasium.spaces.Box(1, 2, (1,))

        def step(self, action):
            assert self.action_space.contains(action)
            return self.time, np.nan, False, False, {}

    with pytest.warns(UserWarning, match="met a NaN"):
        assert ecppo.train(Strict, chunk_updates=2, **BRIEF).failures == {0: 0}


def test_an_error_in_an_environment_names_its_line():
    class Forgetful(Counter):
        def reward(self, key, action):
            return {}["goal"]

    line = Forgetful.reward.__code__.co_firstlineno + 1
    with pytest.raises(ecppo.UsageError, match=rf"KeyError at .*test_environments.py:{line}:"):
        ecppo.check_env(Forgetful)


@pytest.mark.slow
def test_an_exception_in_a_gymnasium_environment_is_raised_as_it_is():
    class Fragile(HostCounter):
        def step(self, action):
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        ecppo.train(Fragile, **BRIEF)


def stepping(change):
    def step(self, key, time, action, params):
        return change(*Counter.step(self, key, time, action, params))

    return type("Broken", (Counter,), {"step": step})()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (object(), r"no reset\(\) method"),
        (stepping(lambda *result: result[:4]), "step must return"),
        (
            stepping(lambda o, s, *rest: (o, 1.0 * s, *rest)),
            r"state is int32\[\] after reset but float32",
        ),
        (stepping(lambda o, *rest: (o[0], *rest)), r"observation is shape \[1\] after reset"),
        (stepping(lambda o, s, r, *rest: (o, s, jnp.ones(2), *rest)), "reward must be a scalar"),
        (stepping(lambda *result: (*result[:5], {})), "final_observation"),
        (stepping(lambda *result: result if result[3] else None), "jnp.where"),
        (SometimesNaN(0.1), "reward is NaN or infinite at step"),
    ],
)
def test_check_env_says_what_is_wrong(env, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.check_env(env)


@pytest.mark.parametrize("env", [Counter, HostCounter, "Pendulum-v1", "probes:Situations"])
@pytest.mark.slow
def test_check_env_accepts_sound_environments(env):
    assert ecppo.check_env(env, steps=10) is None


@pytest.mark.slow
def test_mnist_learns_from_a_folder(digits):
    settings = {"num_envs": 32, "rollout_steps": 8, "steps": 256 * 40, "progress": False}
    result = ecppo.train("MNISTBandit", agent="ppo", env_args={"data_dir": digits}, **settings)
    assert result.policy().act(np.eye(16)[:10].reshape(10, 4, 4)).tolist() == list(range(10))


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_digits_are_read_packed_or_not_whatever_their_name(digits, suffix, pack):
    path = digits / f"{mnist.IMAGES}.gz"
    content = gzip.decompress(path.read_bytes())
    path.unlink()
    (digits / (mnist.IMAGES + suffix)).write_bytes(pack(content))
    assert np.asarray(mnist.MNISTBandit(str(digits)).images).tobytes() == content[16:]


def test_only_the_paper_preset_reads_pixels_as_signed(digits):
    for preset, brightest in (("paper", -1), (None, 255)):
        config = make_config(
            {"env": "MNISTBandit", "preset": preset, "env_args": {"data_dir": digits}}
        )
        assert mnist.MNISTBandit(**config.env_args).images[0, 0, 0] == brightest


def test_missing_or_damaged_digits(digits):
    path = digits / f"{mnist.IMAGES}.gz"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ecppo.UsageError, match="cut short"):
        mnist.MNISTBandit(str(digits))
    path.unlink()
    with pytest.raises(ecppo.UsageError, match=f"Put {mnist.IMAGES}.gz and .* into {digits}"):
        mnist.MNISTBandit(str(digits))


def test_digits_are_downloaded_once_or_the_failure_says_what_to_do(digits, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=digits)
    monkeypatch.setenv("XDG_CACHE_HOME", str(digits / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(mnist, "MIRROR", address + "absent/")
        with pytest.raises(ecppo.UsageError, match=r"downloading it failed .* Put"):
            mnist.MNISTBandit()
        monkeypatch.setattr(mnist, "MIRROR", address)
        assert mnist.MNISTBandit().num_data == 20
        monkeypatch.setattr(mnist, "MIRROR", address + "absent/")
        assert mnist.MNISTBandit().num_data == 20
        server.shutdown()

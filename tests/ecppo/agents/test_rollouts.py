"""What the learner stores and reports, where each number can be worked out by hand."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from probes import TINY, TINY_BATCH, Counter, EchoAction, HostCounter

import ecppo
from ecppo.agents.building import training_agent
from ecppo.agents.configuration import make_config
from ecppo.config.parts import Parts
from ecppo.config.settings import env_options
from ecppo.envs.make import make_environment
from ecppo.kernels.backend import Choice
from ecppo.learning.collect import Collector
from ecppo.learning.plan import Plan


def collecting(env, native=False, **settings):
    """The functions that start PPO on `env`, and that collect a rollout from a state."""
    config = make_config({"env": "object:probe", "agent": "ppo", **TINY, **settings})
    environment = make_environment(env, env_options(config))
    agent = training_agent(config, Parts(), environment)
    reading = dataclasses.replace(config, intrinsic_reward="object:reader")
    collector = Collector(reading, agent._model, Plan({"network": Choice(native, "")}))
    start = jax.jit(lambda: agent.init(environment, jax.random.key(0)))
    return start, jax.jit(lambda state: collector.collect(environment, state, state.key)[1])


@pytest.mark.slow
def test_the_environment_gets_the_clipped_action_and_the_buffer_the_drawn_one():
    def far_out(state):
        state.weights.params.actor[-1]["bias"] += 3.0
        state.weights.params.distribution["log_std"] = jnp.log(jnp.array([0.05]))
        return state

    start, collect = collecting(EchoAction)
    steps = collect(far_out(start()))
    np.testing.assert_allclose(steps.actions, 3.0, atol=0.25)
    np.testing.assert_array_equal(steps.outcomes.last_returns[-1], 3 * 2.0)
    _, metrics = ecppo.make(EchoAction, agent="ppo", **TINY).update(
        far_out(start()), learning_rate=0
    )
    assert metrics["approx_kl"] == pytest.approx(0, abs=1e-7) and metrics["clip_fraction"] == 0


def test_no_sample_crosses_a_gymnasium_reset():
    start, collect = collecting(HostCounter, num_envs=1, rollout_steps=6)
    trajectory = collect(start())
    seen, along = trajectory.observations.dense(), trajectory.along(lambda batch: batch.dense())
    assert seen.ravel().tolist() == along.before.ravel().tolist() == [0, 1, 2] * 2
    reached = trajectory.next_observations.dense()
    assert reached.ravel().tolist() == along.after.ravel().tolist() == [1, 2, 3] * 2
    assert along.following.ravel().tolist() == [1, 2, 0] * 2
    assert trajectory.truncated[:, 0].tolist() == [False, False, True] * 2
    assert trajectory.outcomes.last_returns[:, 0].tolist() == [0, 0, 3, 3, 3, 3]


@pytest.mark.parametrize("time_limits", ["terminal", "bootstrap"])
def test_the_store_is_not_copied_where_observations_ignore_the_actions(time_limits):
    start, collect = collecting(Counter, native=True, time_limits=time_limits)
    lowered = jax.jit(lambda state: collect(state).features).lower(jax.eval_shape(start))
    (size,) = lowered.out_info.store.entries.shape
    operations = re.findall(rf"= s32\[{size}\]\S* ([\w-]+)\(", lowered.compile().as_text())
    assert operations and "copy" not in operations


@pytest.mark.slow
def test_the_learning_rate_falls_once_per_update_and_stays_at_0():
    def add_the_rate(learning_rate):
        return optax.stateless(lambda g, _: jax.tree.map(lambda x: 0 * x + learning_rate, g))

    settings = {"optimizer": add_the_rate, "learning_rate": 0.01, "steps": 4 * TINY_BATCH}
    agent = ecppo.make(Counter, agent="ppo", **settings, **TINY)
    state, biases = agent.init(jax.random.key(0)), [0]
    for _ in range(6):
        state, _ = agent.update(state)
        biases.append(state.weights.params.actor[0]["bias"][0, 0])
    expected = [0.01, 0.0075, 0.005, 0.0025, 0, 0]
    np.testing.assert_allclose(np.diff(biases) / 4, expected, rtol=1e-4)


@pytest.mark.slow
def test_returns_are_reported_in_the_environments_units():
    settings = {"agent": "ppo", "normalize_rewards": True, "progress": False, **TINY}
    metrics = ecppo.train(Counter, steps=2 * TINY_BATCH, **settings).metrics
    assert metrics["episode_return"].tolist() == [[3, 3]]
    assert metrics["episodes"].tolist() == [[20, 20]]
    # The first two of 16 steps come before any episode has ended, and count as 0.
    assert metrics["last_return"].tolist() == [[3 * 14 / 16, 3]]

"""One glitched reading or one huge reward must not end learning."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import ecppo
from ecppo.core.moments import Moments
from ecppo.learning.outliers import Outliers
from ecppo.learning.rewards import grown_unit


def moments_of(batches):
    start = Moments.start(batches.shape[2:])
    return jax.lax.scan(lambda own, batch: (own.add(batch), None), start, batches)[0]


@pytest.mark.parametrize("glitch", [1e6, -3e38])
@pytest.mark.parametrize("count", [1, 16])
@pytest.mark.parametrize("time", [0, 1, 2, 500])
def test_one_reading_hardly_moves_the_statistics(time, count, glitch):
    readings = np.float32(np.random.default_rng(time).uniform(-1, 1, (4000, count, 2)))
    clean = readings.reshape(-1, 2).std(axis=0)
    readings[time, 0, 0] = glitch
    moments = moments_of(readings)
    np.testing.assert_allclose(np.sqrt(moments.variance), clean, rtol=0.1)
    np.testing.assert_allclose(moments.mean, 0, atol=0.05)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_a_lasting_change_is_followed(scale):
    readings = np.float32(np.random.default_rng(0).normal(0, scale, (2000, 8, 1)))
    readings[:1000] = 0
    assert np.sqrt(moments_of(readings).variance) == pytest.approx(readings.std(), rel=0.1)


def units_after(rollouts):
    outliers, unit, units = Outliers.start(), jnp.float32(0), []
    for rewards in rollouts:
        outliers, followed, unit = outliers.screen(jnp.float32(rewards), unit)
        unit = grown_unit(unit, followed, 1)
        units.append(float(unit))
    return units


@pytest.mark.parametrize("times", [[0], [1], [7], [3, 4], range(2, 40, 8)])
def test_rare_huge_rewards_leave_the_unit_alone(times):
    rollouts = np.ones((40, 64, 32))
    rollouts[list(times), 0, 0] = -1e4
    assert units_after(rollouts)[1:] == [1] * 39


def test_a_huge_reward_that_recurs_sets_the_unit():
    rollouts = np.full((12, 64, 32), -0.01)
    rollouts[3:, 0, 0] = 100
    assert units_after(rollouts)[-1] == pytest.approx(100)


def test_the_one_reward_of_a_sparse_task_sets_the_unit():
    rollouts = np.zeros((9, 64, 32))
    rollouts[[3, 7], 0, 0] = 1e4
    assert units_after(rollouts) == [0] * 3 + [1e4] * 6


def share_right(fault, when, **settings):
    """The reward is 1 for the action that matches the first feature's sign."""
    box, count, steps = spaces.Box(-np.inf, np.inf, (2,)), 64, 150_000
    # With shorter rollouts, the policy may be too sure of the first rule ever to try the second.
    sizes = {"num_envs": count, "rollout_steps": 32, "steps": steps}
    learner = ecppo.Learner(box, spaces.Discrete(2), **sizes, **settings)
    rng, ended = np.random.default_rng(0), np.ones(count, bool)
    seen = rng.uniform(-1, 1, (count, 2))
    for time in range(learner.config.updates * learner.config.rollout_steps):
        # After the glitch the rule turns round, so that learning must go on.
        sign = 1 if learner.steps_done < steps / 5 else -1
        if fault == "reading" and time == when:
            seen[0, 0] = 1e6
        rewards = np.float32(learner.act(seen) == (sign * seen[:, 0] > 0))
        if fault == "reward" and time == when:
            rewards[0] = 1e4
        seen = rng.uniform(-1, 1, (count, 2))
        learner.observe(rewards, ended, ~ended, seen)
    seen = rng.uniform(-1, 1, (2000, 2))
    return np.mean(learner.policy().act(seen) == (seen[:, 0] < 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "when", "settings"),
    [
        ("reward", 100, {"agent": "pqn"}),
        ("reward", 0, {"agent": "ensemble"}),
        ("reward", 100, {"agent": "optimistic"}),
        ("reward", 100, {"agent": "ppo", "normalize_rewards": True}),
        ("reading", 100, {}),
        ("reading", 0, {"agent": "pqn"}),
    ],
)
def test_learning_goes_on_after_an_outlier(fault, when, settings):
    assert share_right(fault, when, **settings) > 0.9

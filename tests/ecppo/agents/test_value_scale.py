"""Values of any size are learned, and reported in the reward's units."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Counter

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.core.moments import Moments
from ecppo.learning.model import Values
from ecppo.learning.rewards import grown_unit, in_new_unit, unit_or_one

SMALL = {"num_envs": 16, "rollout_steps": 16, "hidden": (32,), "steps": 256 * 40, "progress": False}
TIMES = np.float32([[0], [1], [2]])


class Paying(Counter):
    def __init__(self, pay):
        self.pay = pay

    def reward(self, key, action):
        return self.pay


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "pay"), [("ppo", 1e6), ("ensemble", -1e-6), ("laplace", 1e3)])
def test_the_value_is_the_discounted_return_at_any_scale(agent, pay):
    policy = ecppo.train(Paying(pay), agent=agent, gamma=0.5, **SMALL).policy()
    np.testing.assert_allclose(policy.value(TIMES).mean / pay, [1.75, 1.5, 1], rtol=0.02)


@pytest.mark.slow
def test_the_value_clip_comes_back_and_holds_the_critic_back():
    policy = ecppo.train(
        Paying(1e3), agent="ppo", gamma=0.5, value_clip=True, epochs=4, **SMALL
    ).policy()
    assert (policy.value(TIMES).mean < 100).all()


def test_the_unit_follows_the_largest_return_as_far_as_there_is_time_to_relearn():
    def grown(unit, peak, remaining):
        return grown_unit(jnp.float32(unit), jnp.float32([0, -peak]), remaining)

    assert (grown(0, 8, 1.0), grown(8, 2, 1.0), grown(8, 12, 0.25)) == (8, 8, 9)
    assert (grown(8, 12, 0.0), grown(8, 100, 0.0)) == (8, 50)
    assert (grown(0, 0, 1.0), unit_or_one(grown(0, 0, 1.0))) == (0, 1)


def test_a_new_unit_keeps_the_values_and_the_frozen_offsets():
    before = Values(trained=np.float32([[3]]), heads=np.float32([[4]]), draws=np.float32([[8]]))
    after = in_new_unit(before, jnp.float32(2), jnp.float32(8))
    assert (8 * after.heads, 8 * after.draws, after.heads - after.trained) == (2 * 4, 2 * 8, 1)


@pytest.mark.parametrize(
    ("settings", "on"),
    [
        ({}, "scale_values"),
        ({"value_clip": True}, "value_clip"),
        ({"normalize_rewards": True}, ""),
        ({"normalize_observations": True}, "scale_values normalize_observations"),
        ({"preset": "paper"}, "value_clip"),
        ({"preset": "paper", "value_clip": False}, ""),
        ({"agent": "optimistic"}, "scale_values normalize_observations keep_sparse"),
        ({"agent": "optimistic", "network": "cnn"}, "scale_values keep_sparse"),
        (
            {"agent": "optimistic", "preset": "paper", "normalize_observations": False},
            "scale_values keep_sparse",
        ),
    ],
)
def test_what_is_on_by_default(settings, on):
    config = make_config({"env": "CartPole-v1", **settings})
    for name in ("value_clip", "scale_values", "normalize_observations", "keep_sparse"):
        assert getattr(config, name) is (name in on.split()), name


def test_two_scalings_of_the_reward_are_refused():
    with pytest.raises(ecppo.UsageError, match="turn off either"):
        make_config({"env": "x:y", "scale_values": True, "normalize_rewards": True})


def test_only_features_that_were_ever_other_than_0_or_1_are_standardised():
    rng = np.random.default_rng(0)
    batches = np.float32(rng.random((3, 50, 3)) < 0.2)
    batches[:, :, 1] = rng.normal(5, 3, (3, 50))
    batches[1, 7, 2] = 2
    moments, add = Moments.start((3,), spare_binary=True), jax.jit(Moments.add)
    for batch in batches:
        moments = add(moments, batch)
    rows = batches.reshape(-1, 3)
    expected = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    standardised = jax.jit(Moments.standardise)(moments, rows)
    np.testing.assert_array_equal(standardised[:, 0], rows[:, 0])
    np.testing.assert_allclose(standardised[:, 1:], expected[:, 1:], atol=1e-4)

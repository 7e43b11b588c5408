"""A run that has stopped improving names the cause, and a healthy one says nothing."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import TINY, TINY_BATCH, Counter, random_policy

import ecppo
from ecppo.agents.stalls import has_stalled, stall_warning


class Warehouse(Counter):
    """Nothing can be learned, and the observation is in the thousands."""

    def reset(self, key, params):
        return jnp.full(1, 3000.0), jnp.int32(0)

    def reward(self, key, action):
        return jax.random.normal(key)

    def step(self, key, time, action, params):
        observation, *rest = super().step(key, time, action, params)
        return observation + 3000, *rest


def test_only_a_curve_that_has_levelled_off_has_stalled():
    times = np.linspace(0, 1, 100)
    noise = np.random.default_rng(0).normal(0, 0.05, 100)
    assert has_stalled(np.minimum(times, 0.2) * 5 + noise) and has_stalled(1 - times)
    assert not has_stalled(times + noise) and not has_stalled(np.ones(10))
    assert not has_stalled(np.where(times < 0.9, np.nan, 1))


def test_raw_inputs_are_named_and_the_default_has_none():
    settings = TINY | {"agent": "ppo", "steps": 60 * TINY_BATCH, "seed": 4, "progress": False}
    with pytest.warns(
        UserWarning, match="Seed 4's curve has levelled.* 3,00. in size.*--normalize-obs"
    ):
        ecppo.train(Warehouse, recipe="none", **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ecppo.train(Warehouse, **settings)


@pytest.mark.parametrize(
    ("bias", "kl", "message"),
    [
        (0, 0.01, None),
        (0, 0.5, "median KL of 0.5. Try --target-kl"),
        (-99, 0.01, "100% of a hidden"),
    ],
)
def test_large_steps_and_dead_units_are_named(bias, kl, message):
    policy = random_policy(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))
    agent, weights = policy._agent, policy._weights
    weights.params.actor[1]["bias"] = weights.params.actor[1]["bias"] + bias
    observations = np.random.default_rng(0).normal(size=(64, 3)).astype("f4")
    flat = dict.fromkeys(("episode_return", "value_loss", "approx_kl"), np.full((1, 30), kl))
    cause = stall_warning(agent.config, agent._model, flat, lambda _: (weights, observations))
    assert cause is None if message is None else message in cause
    solved = flat | {"episode_return": np.minimum(np.arange(30.0), 5)[None]}
    cause = stall_warning(agent.config, agent._model, solved, lambda _: (weights, observations))
    assert (cause is None) == (kl < 0.2)

"""The optimistic agent as a whole, on tasks whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from probes import TINY, TINY_BATCH

import ecppo

DEPTH = 16
SMALL = {"num_envs": 32, "rollout_steps": 32, "hidden": (32,), "steps": 1024 * 200}


class Lock:
    """Each of 16 digits must be right, or the episode ends. A wrong first one pays the decoy."""

    CODE = np.random.RandomState(5).randint(0, 3, DEPTH)

    def __init__(self, prize=1.0, decoy=0.0):
        self.prize, self.decoy = prize, decoy

    def observation_space(self, params):
        return spaces.Discrete(DEPTH)

    def action_space(self, params):
        return spaces.Discrete(3)

    def reset(self, key, params):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, place, action, params):
        right = action == jnp.asarray(self.CODE)[place]
        opened = right & (place == DEPTH - 1)
        reward = self.prize * opened + self.decoy * (~right & (place == 0))
        done = opened | ~right
        following = jnp.where(done, 0, place + 1)
        return following, following, reward, done, False, {"final_observation": place}


class Toll:
    """Two steps, in each of which action 0 pays 1 and the others nothing."""

    def observation_space(self, params):
        return spaces.Discrete(2)

    def action_space(self, params):
        return spaces.Discrete(3)

    def reset(self, key, params):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, time, action, params):
        info = {"final_observation": time}
        return 1 - time, 1 - time, jnp.float32(action == 0), time == 1, False, info


def train(env, **settings):
    return ecppo.train(env, progress=False, **{"agent": "optimistic", **SMALL, **settings})


@pytest.mark.slow
def test_it_passes_a_decoy_for_a_lock_that_chance_opens_once_in_43_million_tries():
    small, large = (train(Lock(scale, scale / 16)) for scale in (1.0, 2.0**20))
    assert small.recent_return() > 0.95
    assert small.policy().value(0).mean == pytest.approx(0.99 ** (DEPTH - 1), rel=0.05)
    assert small.metrics["scout_share"][0, 0] == 1 / 4
    assert not small.metrics["scout_share"][0, -40:].any()
    for name, values in small.metrics.items():  # A power of two changes no bit of learning.
        factor = 2.0**20 if name.endswith("_return") else 1
        np.testing.assert_array_equal(large.metrics[name], factor * values, err_msg=name)
    plain = train(Lock(decoy=1 / 16), agent="ensemble")
    assert plain.recent_return() == pytest.approx(1 / 16, rel=0.05)


@pytest.mark.slow
def test_returns_and_values_are_the_policys_while_scouts_do_worse():
    settings = {"optimism_until": 1, "optimism": 30, "optimism_patience": 5, "gamma": 0.5}
    result = train(Toll(), steps=1024 * 40, **settings)
    late = {name: values[0, -10:] for name, values in result.metrics.items()}
    np.testing.assert_allclose(late["scout_share"], 1 / 2)
    np.testing.assert_allclose([late["episode_return"], late["last_return"]], 2, atol=0.02)
    np.testing.assert_array_equal(late["episodes"], 1024 / 2 / 2)
    np.testing.assert_allclose(late["imitation"], 0, atol=0.01)
    draws = result.policy().value_draws(np.arange(2))
    np.testing.assert_allclose(draws, np.tile([[1.5], [1]], 5), atol=0.02)


@pytest.mark.slow
def test_a_path_is_learned_though_it_is_many_rollouts_long():
    result = train(Lock(), num_envs=128, rollout_steps=2, steps=256 * 1500)
    assert result.recent_return() > 0.95


@pytest.mark.slow
def test_until_a_reward_is_seen_the_policy_stays_as_it_began():
    pure = ecppo.make(Lock(prize=0.0), agent="optimistic", **SMALL)
    state = pure.init(jax.random.key(0))
    before, after = state.weights.params, pure.update(state)[0].weights.params
    for old, new in zip(*map(jax.tree.leaves, (before.actor, after.actor)), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-6)


@pytest.mark.slow
def test_without_scouts_it_is_the_ensemble_without_phi():
    shared = {**TINY, "steps": 4 * TINY_BATCH, "learning_rate": 0.004, "gae_lambda": 0.95}
    shared |= {"layer_norm": False, "recompute_advantages": False}
    closed = ecppo.make("MountainCar-v0", agent="optimistic", **shared)
    plain = train("MountainCar-v0", agent="ensemble", schedule="constant", **shared).metrics
    for rates in ({"optimism": 0}, {"optimism_until": 0}):
        state = closed.init(jax.random.key(0))
        for update in range(4):
            state, metrics = closed.update(state, **rates)
            for name in ("entropy", "value_loss"):
                assert metrics[name] == pytest.approx(plain[name][0, update], rel=1e-4)

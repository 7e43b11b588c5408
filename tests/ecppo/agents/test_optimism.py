"""The optimistic agent as a whole, on tasks whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from probes import TINY, TINY_BATCH, Counter

import ecppo

DEPTH = 16
SMALL = {"num_envs": 32, "rollout_steps": 32, "hidden": (32,), "steps": 1024 * 120}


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


class ThreeHeads(ecppo.Critic):
    def init(self, network, key):
        return network.init(key, 3), ()


def train(env, **settings):
    return ecppo.train(env, progress=False, **{"agent": "optimistic", **SMALL, **settings})


@pytest.mark.slow
@pytest.mark.parametrize("critic", ["ensemble", "laplace", ThreeHeads])
def test_it_opens_a_lock_that_chance_opens_once_in_43_million_tries(critic):
    result = train(Lock(), critic=critic)
    assert result.recent_return() > 0.95
    gate = result.metrics["bonus_gate"][0]
    assert gate[0] == 1 and not gate[90:].any()
    assert result.policy().value(0).mean == pytest.approx(0.99 ** (DEPTH - 1), rel=0.05)


@pytest.mark.slow
def test_it_gives_up_a_decoy_for_the_treasure_where_the_ensemble_does_not():
    env = Lock(decoy=0.05)
    assert train(env).recent_return() > 0.95
    assert train(env, agent="ensemble").recent_return() == pytest.approx(0.05, rel=0.05)


@pytest.mark.slow
def test_rewards_times_a_power_of_two_change_no_bit_of_learning():
    small, large = (train(Lock(scale, scale / 16)) for scale in (2.0**-10, 2.0**10))
    assert 0 < small.metrics["bonus_gate"].mean() < 0.75
    for name, values in small.metrics.items():
        factor = 2.0**20 if name.endswith("_return") else 1
        np.testing.assert_array_equal(large.metrics[name], factor * values, err_msg=name)
    values = [result.policy().value_draws(np.arange(DEPTH)) for result in (small, large)]
    np.testing.assert_array_equal(values[1], 2.0**20 * values[0])


@pytest.mark.slow
def test_no_bonus_reaches_the_returns_or_the_values_while_the_search_goes_on():
    result = train(Counter, optimism_gate="open", optimism_until=1, gamma=0.5, steps=1024 * 40)
    assert result.metrics["bonus_gate"].all() and (result.metrics["bonus"] > 0).all()
    assert (result.metrics["episode_return"] == 3).all()
    draws = result.policy().value_draws(np.float32([[0], [1], [2]]))
    np.testing.assert_allclose(draws, np.tile([[1.75], [1.5], [1]], 5), atol=0.01)


@pytest.mark.slow
def test_behind_a_closed_gate_it_is_the_ensemble_without_phi():
    shared = {**TINY, "steps": 4 * TINY_BATCH, "learning_rate": 0.003}
    closed = ecppo.make("Catch-bsuite", agent="optimistic", **shared)
    plain = train(
        "Catch-bsuite", agent="ensemble", schedule="constant", defaults="0.2", **shared
    ).metrics

    def entropies(**rates):
        state, found = closed.init(jax.random.key(0)), []
        for _ in range(4):
            state, metrics = closed.update(state, **rates)
            found.append(metrics["entropy"])
        return np.array(found)

    np.testing.assert_allclose(entropies(optimism_until=0), plain["entropy"][0], rtol=1e-6)
    np.testing.assert_array_equal(entropies(optimism=0), entropies(optimism_until=0))


@pytest.mark.parametrize("settings", [{"critic": "point"}, {"ensemble_size": 1}])
def test_a_critic_with_one_draw_is_refused(settings):
    with pytest.raises(ecppo.UsageError, match="has only one; use the ensemble or laplace"):
        ecppo.make(Counter, agent="optimistic", **settings)

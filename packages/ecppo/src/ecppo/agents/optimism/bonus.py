"""The bonus, and how its advantage joins the reward's."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.ppo.rollout import Steps
from ecppo.agents.ppo.samples import ends_for_good, following_rows
from ecppo.config.settings import Config
from ecppo.core.advantages import generalised_advantages

# The bonus of a step twice as uncertain as the mean. It keeps the bonus's value near 1.
_BONUS_UNIT = 0.1


def bonus_advantages(
    config: Config, steps: Steps, spread: jax.Array, predicted: jax.Array
) -> jax.Array:
    """GAE of the bonus, from the draws' `spread` and the bonus's value at each row of the store.

    A step's bonus is the spread at the observation that it led to, relative to the rollout's mean.
    """
    reached = _reached(config, steps, spread)
    mean = mean_spread(config, steps, spread)
    return generalised_advantages(
        jnp.where(mean > 0, _BONUS_UNIT * (reached / mean - 1), 0.0),
        predicted.reshape(-1, config.num_envs)[: config.rollout_steps + 1],
        _reached(config, steps, predicted),
        jnp.zeros_like(steps.terminated),
        steps.ends,
        config.gamma,
        config.gae_lambda,
    ).ravel()


def mean_spread(config: Config, steps: Steps, spread: jax.Array) -> jax.Array:
    """Over the observations that the rollout's steps led to."""
    return _mean(_reached(config, steps, spread), steps.real)


def _reached(config: Config, steps: Steps, by_row: jax.Array) -> jax.Array:
    """The end of an episode leads to the mean start: it is no escape from familiar ground."""
    starts = steps.ends if steps.idle is None else steps.idle
    following = by_row.reshape(-1, config.num_envs)[1 : config.rollout_steps + 1]
    at_start = _mean(following, jnp.where(starts.any(), starts, steps.real))
    return jnp.where(ends_for_good(config, steps), at_start, following_rows(config, steps, by_row))


def _mean(values: jax.Array, chosen: jax.Array) -> jax.Array:
    return values.sum(where=chosen) / jnp.maximum(chosen.sum(), 1)


def mixed_advantages(
    of_rewards: jax.Array, of_bonus: jax.Array, weight: ArrayLike, real: jax.Array
) -> jax.Array:
    """The heads' advantages [B, H] plus `weight` times the bonus's [B], each in its own deviation.

    Only the `real` steps count towards a deviation.
    """

    def inverse_deviation(advantages: jax.Array) -> jax.Array:
        deviation = advantages.std(where=real)
        return jnp.where(deviation > 0, 1 / deviation, 0.0)

    bonus_part = weight * of_bonus * inverse_deviation(of_bonus)
    return of_rewards * inverse_deviation(of_rewards.mean(axis=1)) + bonus_part[:, None]

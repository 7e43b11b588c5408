"""The bonus, and how its advantage joins the reward's."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.config.settings import Config
from ecppo.core.advantages import generalised_advantages
from ecppo.learning.trajectory import Along, Trajectory

# The bonus of a step twice as uncertain as the mean. It keeps the bonus's value near 1.
_BONUS_UNIT = 0.1


def bonus_advantages(
    config: Config, trajectory: Trajectory, spread: Along, predicted: Along
) -> jax.Array:
    """GAE of the bonus, from the draws' `spread` and the bonus's `predicted` value.

    A step's bonus is the spread at the observation that it led to, relative to the rollout's mean.
    """
    reached, mean = _reached(trajectory, spread), mean_spread(trajectory, spread)
    return generalised_advantages(
        jnp.where(mean > 0, _BONUS_UNIT * (reached / mean - 1), 0.0),
        predicted.before,
        _reached(trajectory, predicted),
        jnp.zeros_like(trajectory.terminated),
        trajectory.ends,
        config.gamma,
        config.gae_lambda,
    )


def mean_spread(trajectory: Trajectory, spread: Along) -> jax.Array:
    """Over the observations that the rollout's steps led to."""
    return _mean(_reached(trajectory, spread), trajectory.real)


def _reached(trajectory: Trajectory, along: Along) -> jax.Array:
    """The end of an episode leads to the mean start: it is no escape from familiar ground."""
    starts = trajectory.ends if trajectory.idle is None else trajectory.idle
    at_start = _mean(along.following, jnp.where(starts.ravel().any(), starts, trajectory.real))
    return jnp.where(trajectory.terminal, at_start, along.after)


def _mean(values: jax.Array, chosen: jax.Array) -> jax.Array:
    return values.ravel().sum(where=chosen.ravel()) / jnp.maximum(chosen.ravel().sum(), 1)


def mixed_advantages(
    of_rewards: jax.Array, of_bonus: jax.Array, weight: ArrayLike, real: jax.Array
) -> jax.Array:
    """The heads' advantages [..., H] plus `weight` times the bonus's, each in its own deviation.

    Only the `real` steps count towards a deviation.
    """

    def inverse_deviation(advantages: jax.Array) -> jax.Array:
        deviation = advantages.ravel().std(where=real.ravel())
        return jnp.where(deviation > 0, 1 / deviation, 0.0)

    bonus_part = weight * of_bonus * inverse_deviation(of_bonus)
    return of_rewards * inverse_deviation(of_rewards.mean(axis=-1)) + bonus_part[..., None]

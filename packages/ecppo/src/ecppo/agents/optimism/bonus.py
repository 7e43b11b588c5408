"""The bonus, and how its advantage joins the reward's."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.ppo.rollout import Steps
from ecppo.agents.ppo.samples import ends_for_good, following_rows
from ecppo.config.settings import Config

# The bonus of a step twice as uncertain as the mean. It keeps the bonus's value near 1.
_BONUS_UNIT = 0.1


def bonuses(config: Config, steps: Steps, spread: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each step's bonus [T, N] and the mean spread, from the draws' spread at each row of a store.

    The bonus is the spread at the observation that the step led to, relative to the rollout's mean.
    It sums to zero and is zero where nothing follows, so that it pays neither to end an episode
    nor to prolong one.
    """
    goes_on = ~ends_for_good(config, steps)
    if steps.idle is not None:
        goes_on &= ~steps.idle
    following = following_rows(config, steps, spread)
    mean = following.sum(where=goes_on) / jnp.maximum(goes_on.sum(), 1)
    return jnp.where(goes_on & (mean > 0), _BONUS_UNIT * (following / mean - 1), 0.0), mean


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

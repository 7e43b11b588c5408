"""Rare huge rewards are screened out, so that one of them cannot set the value unit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ecppo.core.reductions import flat

LARGEST_REWARD = 10.0
"""A reward of more value units than this is an outlier, and is clipped."""
# Outliers are part of the task once a count of them, which halves in so many steps, reaches this.
_RECURRING, _HALF_LIFE_STEPS, _SHORTEST_HALF_LIFE = 2.5, 8192, 4


class Outliers(NamedTuple):
    recent: jax.Array
    """This is a decaying count of outliers."""
    first_peak: jax.Array
    """This is the largest reward of the rollout that set the unit, until another has rewards."""

    @staticmethod
    def start() -> "Outliers":
        return Outliers(jnp.float32(0), jnp.float32(0))

    def screen(
        self, rewards: jax.Array, unit: jax.Array
    ) -> tuple["Outliers", jax.Array, jax.Array]:
        """Return the next state, the rewards that the unit follows, and the unit to start from.

        That unit is 0 again if it rests on a first rollout whose peak this one makes an outlier.
        """
        peak = abs(flat(rewards)).max()
        unit = jnp.where((peak > 0) & (LARGEST_REWARD * peak < self.first_peak), 0.0, unit)
        first_peak = jnp.where(peak > 0, 0.0, self.first_peak)
        first_peak = jnp.where((unit == 0) & (self.first_peak == 0), peak, first_peak)

        limit = reward_limit(unit) * jnp.where(unit == 0, 1.0, unit)
        is_outlier = abs(rewards) > limit
        half_life = max(_HALF_LIFE_STEPS / rewards.size, _SHORTEST_HALF_LIFE)
        recent = self.recent * 0.5 ** (1 / half_life) + flat(is_outlier).sum(dtype=jnp.float32)
        followed = jnp.where(
            is_outlier & (recent < _RECURRING), 0.0, jnp.clip(rewards, -limit, limit)
        )
        # Once the unit has grown, a reward that is still an outlier must prove itself anew.
        recent = jnp.where(recent < _RECURRING, recent, _RECURRING - 1)
        return Outliers(recent, first_peak), followed, unit


def reward_limit(unit: jax.Array) -> jax.Array:
    """Return the largest reward in units. There is none until a reward has set the unit."""
    return jnp.where(unit == 0, jnp.inf, LARGEST_REWARD)

"""The unit in which an off-policy agent's critics learn, so that no size of reward is special."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.learning.outliers import Outliers, reward_limit

# The largest return is at most so many units, as in SimbaV2 (Lee et al., 2025).
_LARGEST_RETURN = 5.0


class RunningReturns(NamedTuple):
    discounted: jax.Array
    """This is the discounted sum of each unfinished episode's rewards, the latest weighing most."""
    outliers: Outliers

    @staticmethod
    def start(count: int) -> "RunningReturns":
        return RunningReturns(jnp.zeros(count, jnp.float32), Outliers.start())


class ReturnScale(NamedTuple):
    """These are the statistics of the running discounted return, without outliers."""

    weight: jax.Array
    mean: jax.Array
    deviation: jax.Array
    peak: jax.Array

    @staticmethod
    def start() -> "ReturnScale":
        return ReturnScale(*(jnp.zeros((), jnp.float32) for _ in range(4)))

    @property
    def unit(self) -> jax.Array:
        """This is the return that a critic's output of 1 stands for."""
        return jnp.where(self.peak > 0, jnp.maximum(self.deviation, self.peak / _LARGEST_RETURN), 1)

    @property
    def reward_limit(self) -> jax.Array:
        """A larger reward is an outlier, and is clipped to this."""
        return reward_limit(self.peak) * jnp.where(self.peak > 0, self.peak, 1)

    def add(
        self, running: RunningReturns, rewards: jax.Array, ends: jax.Array, gamma: ArrayLike
    ) -> tuple["ReturnScale", RunningReturns]:
        """Count a rollout's `rewards` [T, N]."""

        def discount(before: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
            discounted = gamma * before + step[0]
            return jnp.where(step[1], 0.0, discounted), discounted

        outliers, followed, peak = running.outliers.screen(rewards, self.peak)
        old, carried = jax.tree.map(
            lambda x: jnp.where(peak < self.peak, 0.0, x), (self, running.discounted)
        )
        carried, returns = jax.lax.scan(discount, carried, (followed, ends))
        weight, peak = old.weight + returns.size, jnp.maximum(old.peak, abs(returns).max())
        share, shift = returns.size / weight, returns.mean() - old.mean
        size = jnp.where(peak > 0, peak, 1)  # Squares of raw returns could overflow.
        variance = (1 - share) * ((old.deviation / size) ** 2 + share * (shift / size) ** 2)
        deviation = size * jnp.sqrt(variance + share * (returns / size).var())
        scale = ReturnScale(weight, old.mean + share * shift, deviation, peak)
        return scale, RunningReturns(carried, outliers)

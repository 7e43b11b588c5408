"""Tells whether the task's own rewards still teach. A wrong guess costs only speed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.core.reductions import flat
from ecppo.learning.episodes import Outcome

# Returns are averaged over this share of the updates so far, so that slow progress shows too.
_WINDOW, _SHORTEST_WINDOW = 0.05, 2
# A record must beat the last by so many standard errors, and by this share of the returns' size.
_SIGNIFICANT, _NEGLIGIBLE = 3, 0.02
# Records come more slowly as a run goes on.
_PATIENCE_PER_UPDATE = 0.5


class Progress(NamedTuple):
    sums: jax.Array
    """These are the sums of 1, the return and its square, over recent episodes."""
    largest: jax.Array
    """This is the largest magnitude of the mean return so far."""
    record: jax.Array
    """This is the mean return to beat, or NaN before the first episode's end."""
    record_update: jax.Array
    """This is the update that set it, or 0 if it is still the first."""

    @staticmethod
    def start() -> "Progress":
        return Progress(jnp.zeros(3, "f4"), jnp.float32(0), jnp.float32(jnp.nan), jnp.int32(0))

    def after(self, outcomes: Outcome, update: jax.Array) -> "Progress":
        done = flat(outcomes.done)
        returns = jnp.where(done, flat(outcomes.last_returns), 0.0)
        kept = 1 - done.any() / jnp.maximum(_WINDOW * update, _SHORTEST_WINDOW)
        added = jnp.stack([done.sum(dtype=jnp.float32), returns.sum(), (returns**2).sum()])
        sums = kept * self.sums + added
        mean, _, error = _mean_deviation_and_error(sums)
        largest = jnp.fmax(self.largest, abs(mean))
        rose = mean - self.record > jnp.maximum(_SIGNIFICANT * error, _NEGLIGIBLE * largest)
        # The first episodes to end may be the lucky ones, so a first record can still fall.
        record = jnp.where(self.record_update == 0, jnp.fmin(self.record, mean), self.record)
        record = jnp.where(rose, mean, record)
        return Progress(sums, largest, record, jnp.where(rose, update, self.record_update))

    def is_stuck(self, update: jax.Array, patience: ArrayLike) -> jax.Array:
        allowed = jnp.maximum(patience, _PATIENCE_PER_UPDATE * self.record_update)
        return (self.record_update == 0) | (update - self.record_update >= allowed)

    def has_no_signal(self) -> jax.Array:
        """Say whether returns have never risen, and are all alike or cannot be told from 0.

        Other returns may still teach a slow starter, which needs its environments for that.
        """
        mean, deviation, error = _mean_deviation_and_error(self.sums)
        # Both are false before the first episode's end, when the mean is NaN.
        are_alike, are_nil = deviation <= _NEGLIGIBLE * abs(mean), abs(mean) <= _SIGNIFICANT * error
        return (self.record_update == 0) & (are_alike | are_nil)


def _mean_deviation_and_error(sums: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    count, total, squares = sums
    mean = total / count
    variance = jnp.maximum(squares / count - mean**2, 0)
    return mean, jnp.sqrt(variance), jnp.sqrt(variance / count)

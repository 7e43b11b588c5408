"""Tells whether the task's own rewards still teach. A wrong guess costs only speed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.core.reductions import flat
from ecppo.learning.episodes import Outcome

# The two windows, as shares of the updates so far, and their least lengths.
_WINDOWS, _SHORTEST = (1 / 12, 1 / 3), (2.0, 8.0)
# In errors of the shorter window's mean. The windows overlap, so it is three of their difference.
_SIGNIFICANT = 1.5
_NEGLIGIBLE = 0.005


class Progress(NamedTuple):
    sums: jax.Array
    """Of 1, the return and its square, over the episodes in a short and a long window: [2, 3]."""
    largest: jax.Array
    """The size of the largest mean return so far."""
    stuck_for: jax.Array
    """Updates since the returns last rose."""

    def _stored_as(self) -> dict[str, jax.Array]:
        return {"sums": self.sums, "largest": self.largest, "stuck_for": self.stuck_for}

    @staticmethod
    def start() -> "Progress":
        return Progress(jnp.zeros((2, 3), jnp.float32), jnp.float32(0), jnp.float32(2**24))

    def after(self, outcomes: Outcome, update: ArrayLike) -> "Progress":
        done = flat(outcomes.done)
        returns = jnp.where(done, flat(outcomes.last_returns), 0.0)
        windows = jnp.maximum(jnp.float32(_WINDOWS) * update, jnp.float32(_SHORTEST))
        added = jnp.stack([done.sum(dtype=jnp.float32), returns.sum(), (returns**2).sum()])
        sums = jnp.where(done.any(), (1 - 1 / windows)[:, None] * self.sums + added, self.sums)
        counts = jnp.maximum(sums[:, 0], 1)
        (recent, earlier), squares = sums[:, 1] / counts, sums[0, 2] / counts[0]
        error = jnp.sqrt(jnp.maximum(squares - recent**2, 0) / counts[0])
        largest = jnp.maximum(self.largest, abs(recent))
        rose = recent - earlier > jnp.maximum(_SIGNIFICANT * error, _NEGLIGIBLE * largest)
        return Progress(sums, largest, jnp.where(rose, 0, self.stuck_for + 1))

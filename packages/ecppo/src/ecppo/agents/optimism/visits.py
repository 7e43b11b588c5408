"""Tells whether an episode meets an observation for the first time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_BITS = 12
# Knuth's multiplier, 2³² over the golden ratio. It carries every bit into the high ones.
_MIXER = np.uint32(2654435761)


def cells_of(observations: jax.Array, visible: jax.Array) -> jax.Array:
    """A hash of each standardised row. Rows that round to the same halves share a cell."""
    # RandomState, since NumPy keeps its stream the same in every version.
    direction = np.random.RandomState(0).uniform(1, 2, observations.shape[1]).astype(np.float32)
    sums = jnp.round(2 * jnp.float32(observations)) @ (direction * visible)
    return jnp.int32(jax.lax.bitcast_convert_type(sums, jnp.uint32) * _MIXER >> (32 - _BITS))


class Visits(NamedTuple):
    episode: jax.Array
    """The number of each copy's episode, which wraps around."""
    last_met: jax.Array
    """[N, cells]: the episode in which each copy last met each cell."""

    def _stored_as(self) -> dict[str, jax.Array]:
        return {"episode": self.episode, "last_met": self.last_met}

    @staticmethod
    def start(count: int) -> "Visits":
        return Visits(jnp.ones(count, jnp.uint16), jnp.zeros((count, 2**_BITS), jnp.uint16))

    def along(self, cells: jax.Array, ends: jax.Array) -> tuple["Visits", jax.Array]:
        """Whether each of the following observations' `cells` [T, N] is new to its episode."""
        copies = jnp.arange(len(self.episode))

        def step(visits: Visits, each: tuple[jax.Array, jax.Array]) -> tuple[Visits, jax.Array]:
            cell, episode = each[0], visits.episode + each[1]
            is_first = visits.last_met[copies, cell] != episode
            # The write waits for the read, or XLA would copy the table.
            is_first, table = jax.lax.optimization_barrier((is_first, visits.last_met))
            return Visits(episode, table.at[copies, cell].set(episode)), is_first

        return jax.lax.scan(step, self, (cells, ends))

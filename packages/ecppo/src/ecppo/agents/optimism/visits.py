"""Counts visits to hashed states, in each episode and in the whole run."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.moments import Moments

# An episode meets far fewer states than a run, and each environment has a table of its own.
_BITS, _BITS_IN_EPISODE = 16, 12
_LONGEST_BLOCK = 128
# Knuth's multiplier, 2³² over the golden ratio. It carries every bit into the high ones.
_MIXER = np.uint32(2654435761)


def cells_of(observations: jax.Array, moments: Moments | None, visible: jax.Array) -> jax.Array:
    """Hash each raw row, rounded to about half of each feature's standard deviation.

    The grid's step is a power of two, so that states keep their cells while the moments drift.
    """
    deviation = 1.0 if moments is None else 1 / moments.as_affine()[1]
    step = jnp.ldexp(jnp.float32(0.5), jnp.int32(jnp.round(jnp.log2(deviation))))
    # RandomState, since NumPy keeps its stream the same in every version.
    direction = np.random.RandomState(0).uniform(1, 2, observations.shape[1]).astype(np.float32)
    sums = jnp.round(jnp.float32(observations) / step) @ (step * direction * visible)
    return jnp.int32(jax.lax.bitcast_convert_type(sums, jnp.uint32) * _MIXER >> (32 - _BITS))


class Visits(NamedTuple):
    episode: jax.Array
    """This numbers each environment's episode, and wraps around."""
    last_met: jax.Array
    """It holds the episode in which each environment last met each cell, [N, fewer cells]."""
    counts: jax.Array
    """It counts the episodes that have met each cell."""

    @staticmethod
    def start(count: int) -> "Visits":
        last_met = jnp.zeros((count, 2**_BITS_IN_EPISODE), jnp.uint16)
        return Visits(jnp.ones(count, jnp.uint16), last_met, jnp.zeros(2**_BITS, jnp.float32))

    def along(self, cells: jax.Array, ends: jax.Array) -> tuple["Visits", jax.Array]:
        """Count the next observations' `cells` [T, N], and mark those new to their episode."""
        block = math.gcd(len(cells), _LONGEST_BLOCK)
        blocks = tuple(each.reshape(-1, block, each.shape[1]) for each in (cells, ends))
        visits, is_first = jax.lax.scan(lambda own, each: own._along_block(*each), self, blocks)
        return visits, is_first.reshape(cells.shape)

    def _along_block(self, cells: jax.Array, ends: jax.Array) -> tuple["Visits", jax.Array]:
        """Compare all pairs of steps. In a loop over them, XLA would copy the table in each."""
        (length, count), short = cells.shape, cells % 2**_BITS_IN_EPISODE
        envs, episodes = jnp.arange(count), self.episode + jnp.cumsum(ends, 0, dtype=jnp.uint16)
        places = jnp.uint32(episodes) << _BITS_IN_EPISODE | jnp.uint32(short)
        is_earlier = jnp.tri(length, k=-1, dtype=bool)[..., None]
        is_repeated = ((places[:, None] == places) & is_earlier).any(axis=1)
        is_first = ~is_repeated & (self.last_met[envs, short] != episodes)
        of_latest = jnp.where(episodes == episodes[-1], short, 2**_BITS_IN_EPISODE)
        last_met = self.last_met.at[envs, of_latest].set(episodes, mode="drop")
        counts = self.counts.at[cells].add(jnp.float32(is_first))
        return Visits(episodes[-1], last_met, counts), is_first

    def rarity(self, cells: jax.Array) -> jax.Array:
        return 1 / jnp.maximum(self.counts[cells], 1)

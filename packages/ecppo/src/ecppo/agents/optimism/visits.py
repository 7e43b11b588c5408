"""A sketch of how often each observation was seen, which tells whether any is still rare."""

import jax
import jax.numpy as jnp
import numpy as np

_BITS = 16
_RARE = 32
# Knuth's multiplier, 2³² over the golden ratio. It carries every bit into the high ones.
_MIXER = np.uint32(2654435761)


def no_visits() -> jax.Array:
    """A count for each cell, which stops at the count from which a cell is no longer rare."""
    return jnp.zeros(2**_BITS, jnp.int32)


def cells_of(observations: jax.Array) -> jax.Array:
    """A hash of each row: equal rows share a cell, and others seldom do."""
    # RandomState, since NumPy keeps its stream the same in every version.
    direction = np.random.RandomState(0).uniform(1, 2, observations.shape[1]).astype(np.float32)
    bits = jax.lax.bitcast_convert_type(jnp.float32(observations) @ direction, jnp.uint32)
    return jnp.int32(bits * _MIXER >> (32 - _BITS))


def visit(counts: jax.Array, cells: jax.Array) -> jax.Array:
    """The counts after one more visit to each of `cells`."""
    return jnp.minimum(counts.at[cells.ravel()].add(1), _RARE)


def has_frontier(counts: jax.Array) -> jax.Array:
    """Whether more may be unseen: some cell is rare, or there are too many to tell apart."""
    seen = counts > 0
    return jnp.any(seen & (counts < _RARE)) | (seen.mean() > 0.5)

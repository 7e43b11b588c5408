"""Carries many small arrays to the host as one, since each transfer costs more than its bytes."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np


def pack(arrays: Sequence[jax.Array]) -> jax.Array:
    def as_bytes(array: jax.Array) -> jax.Array:
        if array.dtype == bool:
            return jnp.uint8(array).ravel()
        return jax.lax.bitcast_convert_type(array, jnp.uint8).ravel()

    return jnp.concatenate([as_bytes(array) for array in arrays])


def unpack(packed: jax.Array, like: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield views with the shapes and types of `like`."""
    on_host, start = np.asarray(packed), 0
    for array in like:
        yield np.ndarray(array.shape, array.dtype, on_host, start)
        start += array.nbytes

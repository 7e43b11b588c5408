"""These functions draw random arrays for initialisation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def normal_like(key: jax.Array, tree: Any) -> Any:
    """Draw standard normal noise like every leaf, in one call, which compiles faster than many."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([leaf.size for leaf in leaves])
    parts = jnp.split(jax.random.normal(key, (ends[-1],), jnp.float32), ends[:-1])
    return jax.tree.unflatten(
        structure,
        [
            part.reshape(leaf.shape).astype(leaf.dtype)
            for part, leaf in zip(parts, leaves, strict=True)
        ],
    )


def orthogonalise(noise: jax.Array) -> jax.Array:
    """Orthonormalise the rows or columns of normal matrices [count, m, n]."""
    if noise.shape[-2] < noise.shape[-1]:
        return orthogonalise(noise.mT).mT
    # One at a time: jaxlib's batched QR waits on XLA's thread pool, so two at once can deadlock.
    q, r = jax.lax.map(jnp.linalg.qr, noise)
    return q * jnp.sign(jnp.diagonal(r, axis1=-2, axis2=-1))[..., None, :]

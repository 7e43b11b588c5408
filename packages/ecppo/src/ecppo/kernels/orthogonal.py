"""Random orthogonal matrices, the same within rounding on both backends."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.noise import normal_like, orthogonalise
from ecppo.kernels.keys import is_native

# The kernel saves compiling, and importing LAPACK. For larger matrices LAPACK's speed counts more.
_LARGEST_RANK = 256


def orthogonal_matrices(
    key: jax.Array, shapes: Sequence[tuple[int, int, int]], gains: Sequence[float]
) -> list[jax.Array]:
    """Draw stacks of matrices whose rows or columns, whichever are fewer, are orthogonal.

    Args:
        key: a key. The kernel does the work if it is one of the kernel's.
        shapes: each stack's members, rows and columns.
        gains: the length of each stack's orthogonal vectors.

    Returns:
        A float32 array of each shape.
    """
    stacks = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    if not is_native(key) or max(min(shape[1:]) for shape in shapes) > _LARGEST_RANK:
        noises = normal_like(key, stacks)
        return [gain * orthogonalise(noise) for gain, noise in zip(gains, noises, strict=True)]
    noise = jax.random.normal(key, (sum(map(math.prod, shapes)),), jnp.float32)
    call = jax.ffi.ffi_call("ecppo_orthogonal", stacks, vmap_method="sequential")
    return list(call(noise, gains=np.array(gains, np.float32)))

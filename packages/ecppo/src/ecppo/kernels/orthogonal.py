"""Random orthogonal matrices are the same on both backends, up to rounding."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.noise import normal_like, orthogonalise
from ecppo.kernels.keys import is_native

# The kernel saves compiling, and importing LAPACK. For larger matrices LAPACK's speed counts more.
_MAX_NATIVE_RANK = 256


def orthogonal_matrices(
    key: jax.Array, shapes: Sequence[tuple[int, int, int]], gains: Sequence[float]
) -> list[jax.Array]:
    """Draw a float32 stack of orthogonal matrices for each (members, rows, columns) and gain.

    The kernel does the work if `key` is a native key.
    """
    stacks = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    if not is_native(key) or max(min(shape[1:]) for shape in shapes) > _MAX_NATIVE_RANK:
        noises = normal_like(key, stacks)
        return [gain * orthogonalise(noise) for gain, noise in zip(gains, noises, strict=True)]
    noise = jax.random.normal(key, (sum(map(math.prod, shapes)),), jnp.float32)
    call = jax.ffi.ffi_call("ecppo_orthogonal", stacks, vmap_method="sequential")
    return list(call(noise, gains=np.array(gains, np.float32)))

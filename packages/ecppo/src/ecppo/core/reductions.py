"""Keeps reductions over a whole rollout quick to compile."""

import jax


def flat(values: jax.Array) -> jax.Array:
    """`values` as a vector, which XLA may not fold back into its axes.

    LLVM unrolls a reduction over two short axes completely, and takes a second to compile each.
    """
    return jax.lax.optimization_barrier(values.ravel())

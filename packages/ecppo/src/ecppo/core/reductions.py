"""`flat` keeps reductions over a whole rollout quick to compile."""

import jax


def flat(values: jax.Array) -> jax.Array:
    """Ravel `values` behind a barrier, so that XLA may not fold it back into its axes.

    LLVM unrolls a reduction over two short axes completely, and takes a second to compile each.
    """
    return jax.lax.optimization_barrier(values.ravel())

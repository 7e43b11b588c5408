"""A stack of multilayer perceptrons, on the kernel or in plain JAX as its batch's store asks."""

import jax

from ecppo.kernels import mlp, mlp_native
from ecppo.kernels.mlp import Activation, Layers
from ecppo.kernels.rows import Batch, PackedRows

__all__ = ["Activation", "Layers", "apply", "mean_squared_gradients"]


def apply(layers: Layers, batch: Batch, activation: Activation) -> jax.Array:
    """Run every member on a batch. Differentiable in `layers`.

    Args:
        layers: per layer, a "kernel" [members, inputs, outputs] and a "bias" [members, outputs].
        batch: the observations.
        activation: what follows every layer but the last.

    Returns:
        The outputs, [members, rows, outputs].
    """
    ops = mlp_native if isinstance(batch.store, PackedRows) else mlp
    return ops.apply(layers, batch, activation)


def mean_squared_gradients(
    layers: Layers, batch: Batch, activation: Activation
) -> tuple[jax.Array, Layers]:
    """The diagonal of the Gauss-Newton matrix, as the Laplace critic needs it.

    Args:
        layers: as for `apply`.
        batch: the observations.
        activation: what follows every layer but the last.

    Returns:
        The outputs, and for each parameter the mean over rows of its squared gradient of the sum
        of that row's outputs.
    """
    ops = mlp_native if isinstance(batch.store, PackedRows) else mlp
    return ops.mean_squared_gradients(layers, batch, activation)

"""The functions of `ops.mlp`, on the CPU kernel, for batches of packed rows."""

import functools
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.kernels.mlp import Activation, Layers
from ecppo.kernels.rows import Batch

# As in csrc/network/tile_ops.h.
_TILE = 64
_WIDTH_MULTIPLE = 8


def apply(layers: Layers, batch: Batch, activation: Activation) -> jax.Array:
    return _apply(_pad(layers), batch, activation)[..., : layers[-1]["bias"].shape[1]]


def mean_squared_gradients(
    layers: Layers, batch: Batch, activation: Activation
) -> tuple[jax.Array, Layers]:
    padded = _pad(layers)
    outputs, saved = _forward(padded, batch, activation, save=True)
    sums = _backward("ecppo_mlp_squared_gradients", padded, batch, activation, saved, outputs)
    means = jax.tree.map(
        lambda total, like: total[tuple(map(slice, like.shape))] / len(batch.rows), sums, layers
    )
    return outputs[..., : layers[-1]["bias"].shape[1]], means


def _pad(layers: Layers) -> Layers:
    """Widen layers to whole vectors with units that stay at zero. Usual widths are left alone."""
    padded, extra_inputs = [], 0
    for number, layer in enumerate(layers):
        may_be_narrow = 0 < number == len(layers) - 1
        extra = 0 if may_be_narrow else -layer["bias"].shape[1] % _WIDTH_MULTIPLE
        if extra or extra_inputs:
            layer = {
                "kernel": jnp.pad(layer["kernel"], ((0, 0), (0, extra_inputs), (0, extra))),
                "bias": jnp.pad(layer["bias"], ((0, 0), (0, extra))),
            }
        padded.append(layer)
        extra_inputs = extra
    return padded


def _call(
    target: str,
    shapes: list[tuple[int, ...]],
    layers: Layers,
    batch: Batch,
    activation: Activation,
    *operands: jax.Array,
) -> Any:
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.ffi.ffi_call(target, results, vmap_method="sequential")(
        *batch.store,
        batch.rows.astype(jnp.int32),
        *operands,
        *_flatten(layers),
        activation=np.int32(get_args(Activation).index(activation)),
    )


def _flatten(layers: Layers) -> list[jax.Array]:
    return [layer[name] for layer in layers for name in ("kernel", "bias")]


def _forward(
    layers: Layers, batch: Batch, activation: Activation, *, save: bool
) -> tuple[jax.Array, jax.Array]:
    members, outputs = layers[-1]["bias"].shape
    rows = len(batch.rows)
    hidden_units = sum(layer["bias"].shape[1] for layer in layers[:-1])
    saved_size = members * (rows + -rows % _TILE) * hidden_units if save else 0
    shapes: list[tuple[int, ...]] = [(members, rows, outputs), (saved_size,)]
    return _call("ecppo_mlp_forward", shapes, layers, batch, activation)


def _backward(
    target: str, layers: Layers, batch: Batch, activation: Activation, *operands: jax.Array
) -> Layers:
    shapes = [parameter.shape for parameter in _flatten(layers)]
    flat = _call(target, shapes, layers, batch, activation, *operands)
    return [{"kernel": k, "bias": b} for k, b in zip(flat[::2], flat[1::2], strict=True)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _apply(layers: Layers, batch: Batch, activation: Activation) -> jax.Array:
    return _forward(layers, batch, activation, save=False)[0]


def _apply_and_save(layers: Layers, batch: Batch, activation: Activation) -> tuple[jax.Array, Any]:
    outputs, saved = _forward(layers, batch, activation, save=True)
    return outputs, (layers, batch, saved)


def _pull_back(
    activation: Activation, residuals: Any, cotangents: jax.Array
) -> tuple[Layers, None]:
    layers, batch, saved = residuals
    return _backward("ecppo_mlp_backward", layers, batch, activation, saved, cotangents), None


_apply.defvjp(_apply_and_save, _pull_back)

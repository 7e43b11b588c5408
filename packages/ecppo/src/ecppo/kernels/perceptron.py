"""Calls the CPU kernel for the functions of `networks.perceptron`, on packed rows."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.kernels.rows import Batch

Activation = Literal["relu", "leaky_relu", "tanh"]
# Per layer, a "kernel" [members, inputs, outputs] and a "bias" [members, outputs].
Layers = list[dict[str, jax.Array]]

# As in csrc/network/vector_ops.h.
_WIDTH_MULTIPLE = 16
ACTIVATIONS = (*get_args(Activation), "identity")


def apply(layers: Layers, batch: Batch, activation: Activation) -> jax.Array:
    padded, between = _with_hidden_layer(layers, activation)
    return _apply(padded, batch, between)


def mean_squared_gradients(
    layers: Layers, batch: Batch, activation: Activation
) -> tuple[jax.Array, Layers]:
    padded, between = _with_hidden_layer(layers, activation)
    outputs, saved = _forward(padded, batch, between, save=True)
    sums = _backward("ecppo_mlp_squared_gradients", padded, batch, between, saved, outputs)
    return outputs, jax.tree.map(lambda total: total / len(batch.rows), unpad(sums, layers))


def pad(layers: Layers) -> Layers:
    """Widen hidden layers to whole vectors with units that stay at zero."""
    padded, extra_inputs = [], 0
    for number, layer in enumerate(layers, 1):
        extra = 0 if number == len(layers) else -layer["bias"].shape[1] % _WIDTH_MULTIPLE
        if extra or extra_inputs:
            layer = {
                "kernel": jnp.pad(layer["kernel"], ((0, 0), (0, extra_inputs), (0, extra))),
                "bias": jnp.pad(layer["bias"], ((0, 0), (0, extra))),
            }
        padded.append(layer)
        extra_inputs = extra
    return padded


def unpad(padded: Layers, like: Layers) -> Layers:
    """The part of `padded` that has the shapes of `like`."""
    return jax.tree.map(
        lambda small, wide: wide if wide.shape == small.shape else wide[*map(slice, small.shape)],
        like,
        padded[: len(like)],
    )


def flatten(layers: Layers) -> list[jax.Array]:
    """The arrays in the order in which the handlers take them."""
    return [layer[name] for layer in layers for name in ("kernel", "bias")]


def unflatten(arrays: Sequence[jax.Array]) -> Layers:
    """The inverse of `flatten`."""
    return [{"kernel": k, "bias": b} for k, b in zip(arrays[::2], arrays[1::2], strict=True)]


def _with_hidden_layer(layers: Layers, activation: Activation) -> tuple[Layers, str]:
    """The kernel needs a hidden layer, so a linear map is followed by the identity."""
    if len(layers) > 1:
        return pad(layers), activation
    bias = layers[0]["bias"]
    eye = jnp.tile(jnp.eye(bias.shape[1], dtype=bias.dtype), (len(bias), 1, 1))
    return pad([*layers, {"kernel": eye, "bias": jnp.zeros_like(bias)}]), "identity"


def _call(
    target: str,
    shapes: list[tuple[int, ...]],
    layers: Layers,
    batch: Batch,
    activation: str,
    *operands: jax.Array,
) -> Any:
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.ffi.ffi_call(target, results, vmap_method="sequential")(
        *batch.store,
        batch.rows.astype(jnp.int32),
        *operands,
        *flatten(layers),
        activation=np.int32(ACTIVATIONS.index(activation)),
    )


def _forward(
    layers: Layers, batch: Batch, activation: str, *, save: bool
) -> tuple[jax.Array, jax.Array]:
    members, outputs = layers[-1]["bias"].shape
    rows = len(batch.rows)
    # As StrideFor in csrc/network/pass.h.
    lines = sum(layer["bias"].shape[1] // _WIDTH_MULTIPLE | 1 for layer in layers[:-1])
    saved_size = members * rows * lines * _WIDTH_MULTIPLE if save else 0
    shapes: list[tuple[int, ...]] = [(members, rows, outputs), (saved_size,)]
    return _call("ecppo_mlp_forward", shapes, layers, batch, activation)


def _backward(
    target: str, layers: Layers, batch: Batch, activation: str, *operands: jax.Array
) -> Layers:
    shapes = [parameter.shape for parameter in flatten(layers)]
    return unflatten(_call(target, shapes, layers, batch, activation, *operands))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _apply(layers: Layers, batch: Batch, activation: str) -> jax.Array:
    return _forward(layers, batch, activation, save=False)[0]


def _apply_and_save(layers: Layers, batch: Batch, activation: str) -> tuple[jax.Array, Any]:
    outputs, saved = _forward(layers, batch, activation, save=True)
    return outputs, (layers, batch, saved)


def _pull_back(activation: str, residuals: Any, cotangents: jax.Array) -> tuple[Layers, None]:
    layers, batch, saved = residuals
    return _backward("ecppo_mlp_backward", layers, batch, activation, saved, cotangents), None


_apply.defvjp(_apply_and_save, _pull_back)

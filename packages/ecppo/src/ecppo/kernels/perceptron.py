"""This module runs `networks.perceptron` on the CPU kernel, for packed or computed rows."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.kernels.rows import Batch, PackedRows

Activation = Literal["relu", "leaky_relu", "tanh"]
# Per layer, a "kernel" [members, inputs, outputs] and a "bias" [members, outputs]. A hidden layer
# with LayerNorm also has a "gain" and a "shift" like its bias.
Layers = list[dict[str, jax.Array]]
Layout = tuple[int, ...]

# As in csrc/network/vector_ops.h.
_WIDTH_MULTIPLE = 16
_LEAVES = ("kernel", "bias", "gain", "shift")


class _Rows(NamedTuple):
    """The handlers take a batch in this form. Either the first three or the last is empty."""

    table: Any
    entries: Any
    rows: Any
    computed: Any

    @staticmethod
    def of(batch: Batch) -> "_Rows":
        if isinstance(batch.store, PackedRows):
            return _Rows(*batch.store, batch.rows.astype(jnp.int32), np.zeros((0, 0), np.float32))
        empty = np.zeros(0, np.int32)
        return _Rows(
            empty, empty, empty, jnp.pad(batch.dense(), ((0, 0), (0, padding(batch.width))))
        )


def apply(layers: Layers, batch: Batch, activation: Activation) -> jax.Array:
    return _apply(_pad_for(layers, batch), _Rows.of(batch), layout_of(layers, activation))


def mean_squared_gradients(
    layers: Layers, batch: Batch, activation: Activation
) -> tuple[jax.Array, Layers]:
    call = _pad_for(layers, batch), _Rows.of(batch), layout_of(layers, activation)
    outputs, saved = _forward(*call, save=True)
    sums, _ = _backward(*call, saved, outputs, squared=True)
    return outputs, jax.tree.map(lambda total: total / len(batch.rows), unpad(sums, layers))


def layout_of(layers: Layers, activation: Activation) -> Layout:
    """Return the sizes that padding hides, as MlpLayout in csrc/network/buffers.h."""
    units = (layer["bias"].shape[1] for layer in layers)
    return get_args(Activation).index(activation), int("gain" in layers[0]), *units


def padding(width: int) -> int:
    """Return the padding that makes `width` a whole number of SIMD vectors."""
    return -width % _WIDTH_MULTIPLE


def pad(layers: Layers, extra_inputs: int = 0) -> Layers:
    """Widen hidden layers, or a lone layer, to whole vectors with units that stay at zero."""
    padded = []
    for number, layer in enumerate(layers, 1):
        extra = 0 if 1 < number == len(layers) else padding(layer["bias"].shape[1])
        if extra or extra_inputs:
            widths = {2: ((0, 0), (0, extra)), 3: ((0, 0), (0, extra_inputs), (0, extra))}
            layer = {name: jnp.pad(leaf, widths[leaf.ndim]) for name, leaf in layer.items()}
        padded.append(layer)
        extra_inputs = extra
    return padded


def unpad(padded: Layers, like: Layers) -> Layers:
    """Return the part of `padded` that has the shapes of `like`."""
    return jax.tree.map(
        lambda small, wide: wide if wide.shape == small.shape else wide[*map(slice, small.shape)],
        like,
        padded,
    )


def flatten(layers: Layers) -> list[jax.Array]:
    """Return the arrays in the order in which the handlers take them."""
    return [layer[name] for layer in layers for name in _LEAVES if name in layer]


def unflatten(arrays: Sequence[jax.Array], like: Layers) -> Layers:
    """Invert `flatten`."""
    remaining = iter(arrays)
    return [{name: next(remaining) for name in _LEAVES if name in layer} for layer in like]


def _pad_for(layers: Layers, batch: Batch) -> Layers:
    return pad(layers, 0 if isinstance(batch.store, PackedRows) else padding(batch.width))


def _call(target: str, shapes: Sequence[tuple[int, ...]], layout: Layout, *operands: Any) -> Any:
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    call = jax.ffi.ffi_call(target, results, vmap_method="sequential")
    return call(*operands, layout=np.array(layout, np.int32))


def _forward(
    layers: Layers, batch: _Rows, layout: Layout, *, save: bool
) -> tuple[jax.Array, jax.Array]:
    members, rows = len(layers[0]["bias"]), len(batch.rows) + len(batch.computed)

    def record_stride(layer: dict[str, jax.Array]) -> int:  # As in csrc/network/layer.h.
        lines = layer["bias"].shape[1] // _WIDTH_MULTIPLE
        return (2 * lines + 1 if "gain" in layer else lines | 1) * _WIDTH_MULTIPLE

    saved_size = members * rows * sum(map(record_stride, layers[:-1] or layers)) if save else 0
    shapes = (members, rows, layout[-1]), (saved_size,)
    return _call("ecppo_mlp_forward", shapes, layout, *batch, *flatten(layers))


def _backward(
    layers: Layers, batch: _Rows, layout: Layout, *operands: jax.Array, squared: bool = False
) -> tuple[Layers, jax.Array]:
    """Return the sums for each parameter, and each member's gradient by the computed rows."""
    target = "ecppo_mlp_squared_gradients" if squared else "ecppo_mlp_backward"
    members, arrays = 0 if squared else len(layers[0]["bias"]), flatten(layers)
    shapes = [(members, *batch.computed.shape), *(array.shape for array in arrays)]
    by_rows, *sums = _call(target, shapes, layout, *batch, *operands, *arrays)
    return unflatten(sums, layers), by_rows


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _apply(layers: Layers, batch: _Rows, layout: Layout) -> jax.Array:
    return _forward(layers, batch, layout, save=False)[0]


def _apply_and_save(layers: Layers, batch: _Rows, layout: Layout) -> tuple[jax.Array, Any]:
    outputs, saved = _forward(layers, batch, layout, save=True)
    return outputs, (layers, batch, saved)


def _vjp_backward(layout: Layout, residuals: Any, cotangents: jax.Array) -> tuple[Layers, _Rows]:
    layers, batch, saved = residuals
    sums, by_rows = _backward(layers, batch, layout, saved, cotangents)
    return sums, _Rows(None, None, None, by_rows.sum(axis=0))


_apply.defvjp(_apply_and_save, _vjp_backward)

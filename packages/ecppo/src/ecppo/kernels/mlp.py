"""A stack of multilayer perceptrons in plain JAX: the specification of the network kernel."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from ecppo.kernels.rows import Batch

Activation = Literal["relu", "leaky_relu", "tanh"]
# Per layer, a "kernel" [members, inputs, outputs] and a "bias" [members, outputs].
Layers = list[dict[str, jax.Array]]

_FUNCTIONS: dict[Activation, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "tanh": jnp.tanh,
}


def apply(layers: Layers, batch: Batch, activation: Activation) -> jax.Array:
    """Every member's outputs, [members, rows, outputs]."""
    inputs = batch.dense()
    return jax.vmap(lambda member: _forward(member, inputs, activation)[0])(layers)


def mean_squared_gradients(
    layers: Layers, batch: Batch, activation: Activation
) -> tuple[jax.Array, Layers]:
    """The outputs, and the mean over rows of the square of each row's gradient of its output.

    A row's gradient for a dense layer is the outer product of input and back-propagated signal,
    so the sum of squares is one product of their squares.
    """
    inputs = batch.dense()

    def of_member(member: Layers) -> tuple[jax.Array, Layers]:
        def with_bias_per_row(biases: list[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
            untied = [layer | {"bias": bias} for layer, bias in zip(member, biases, strict=True)]
            return _forward(untied, inputs, activation)

        biases = [jnp.tile(layer["bias"], (len(inputs), 1)) for layer in member]
        outputs, pull_back, layer_inputs = jax.vjp(with_bias_per_row, biases, has_aux=True)
        (signals,) = pull_back(jnp.ones_like(outputs))
        return outputs, [
            {"kernel": (x**2).T @ signal**2 / len(inputs), "bias": jnp.mean(signal**2, axis=0)}
            for x, signal in zip(layer_inputs, signals, strict=True)
        ]

    return jax.vmap(of_member)(layers)


def _forward(
    member: Layers, inputs: jax.Array, activation: Activation
) -> tuple[jax.Array, list[jax.Array]]:
    """One member's outputs, and each layer's inputs."""
    layer_inputs = [inputs]
    for layer in member[:-1]:
        summed = layer_inputs[-1] @ layer["kernel"] + layer["bias"]
        layer_inputs.append(_FUNCTIONS[activation](summed))
    return layer_inputs[-1] @ member[-1]["kernel"] + member[-1]["bias"], layer_inputs

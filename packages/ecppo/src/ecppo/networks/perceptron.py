"""The plain JAX of these multilayer perceptrons is the specification of the network kernel."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.errors import UsageError, suggest
from ecppo.kernels import perceptron as kernel
from ecppo.kernels.orthogonal import orthogonal_matrices
from ecppo.kernels.perceptron import Activation, Layers
from ecppo.kernels.rows import Batch
from ecppo.networks.layer_norm import normalised, with_norm

_FUNCTIONS: dict[Activation, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "tanh": jnp.tanh,
}


@dataclass(frozen=True)
class Perceptron:
    """This is the built-in network. It runs on the kernel in parts of your own too.

    Attributes:
        widths: The inputs, each hidden layer's units, and the outputs.
        activation: What follows each hidden layer: "relu", "leaky_relu" or "tanh".
        last_gain: The scale of the last layer's first weights. The others have √2.
        layer_norm: Whether LayerNorm comes before each activation.

    Example:
        >>> network = Perceptron((4, 64, 2))
        >>> network.apply(network.init(jax.random.key(0), members=3), jnp.zeros((10, 4))).shape
        (3, 10, 2)
    """

    widths: tuple[int, ...]
    activation: Activation = "relu"
    last_gain: float = 1.0
    layer_norm: bool = False

    def __post_init__(self) -> None:
        if self.activation not in _FUNCTIONS:
            remedy = suggest(str(self.activation), _FUNCTIONS)
            raise UsageError(f"activation {self.activation!r} is unknown. {remedy}")
        if len(self.widths) < 2 or min(self.widths) < 1:
            raise UsageError(f"widths must be two or more numbers above 0, not {self.widths}.")

    def init(self, key: jax.Array, members: int = 1) -> Layers:
        """Draw orthogonal weights, with biases of zero.

        Args:
            key: A JAX key.
            members: How many independent networks to stack.

        Returns:
            Per layer, a "kernel" [members, inputs, outputs] and a "bias" [members, outputs].
            LayerNorm adds a "gain" and a "shift" like the bias.
        """
        shapes = [(members, m, n) for m, n in itertools.pairwise(self.widths)]
        gains = [math.sqrt(2)] * (len(shapes) - 1) + [self.last_gain]
        *hidden, last = [
            {"kernel": matrices, "bias": jnp.zeros((members, matrices.shape[2]), jnp.float32)}
            for matrices in orthogonal_matrices(key, shapes, gains)
        ]
        return [*(map(with_norm, hidden) if self.layer_norm else hidden), last]

    def apply(self, params: Layers, batch: Batch | jax.Array) -> jax.Array:
        """Run every member.

        Args:
            params: From `init`.
            batch: The observations of a trajectory or a minibatch, which stay on the kernel if
                the run's networks do. An array [..., inputs] takes plain JAX.

        Returns:
            The outputs, [members, ..., outputs].

        Raises:
            UsageError: For inputs of another width.
        """
        batch = batch if isinstance(batch, Batch) else Batch.of(jnp.asarray(batch))
        if (width := params[0]["kernel"].shape[1]) != batch.width:
            raise UsageError(f"the network takes {width} inputs, but is given {batch.width}.")
        if _runs_natively(params, batch):
            outputs = kernel.apply(params, batch.ravel(), self.activation)
        else:
            inputs = batch.ravel().dense()
            outputs = jax.vmap(lambda member: _forward(member, inputs, self.activation)[0])(params)
        return outputs.reshape(len(outputs), *batch.shape, outputs.shape[-1])

    def mean_squared_gradients(self, params: Layers, batch: Batch) -> tuple[jax.Array, Any]:
        """Return the diagonal of the Gauss-Newton matrix, as the Laplace critic needs it.

        Args:
            params: From `init`.
            batch: The observations of a minibatch.

        Returns:
            The outputs, and for each parameter the mean over observations of its squared gradient
            of the sum of that observation's outputs.
        """
        if _runs_natively(params, batch):
            return kernel.mean_squared_gradients(params, batch, self.activation)
        return _mean_squared_gradients(params, batch.dense(), self.activation)

    def _hidden_units(self, params: Layers, inputs: jax.Array) -> list[jax.Array]:
        """Return the first member's activations in each hidden layer, [B, units]."""
        member = jax.tree.map(lambda leaf: leaf[0], params)
        return _forward(member, inputs, self.activation)[1][1:]


def _runs_natively(layers: Layers, batch: Batch) -> bool:
    return batch.is_native and all(leaf.dtype == jnp.float32 for leaf in jax.tree.leaves(layers))


def _mean_squared_gradients(
    layers: Layers, inputs: jax.Array, activation: Activation
) -> tuple[jax.Array, Layers]:
    """Sum the squared per-row gradients with one matrix product per layer.

    A row's gradient for a dense layer is the outer product of its input and backpropagated signal.
    """

    def of_member(member: Layers) -> tuple[jax.Array, Layers]:
        def with_vectors_per_row(vectors: Layers) -> tuple[jax.Array, list[jax.Array]]:
            untied = [layer | own for layer, own in zip(member, vectors, strict=True)]
            return _forward(untied, inputs, activation)

        vectors = [
            {
                name: jnp.tile(leaf, (len(inputs), 1))
                for name, leaf in layer.items()
                if leaf.ndim == 1
            }
            for layer in member
        ]
        outputs, pull_back, layer_inputs = jax.vjp(with_vectors_per_row, vectors, has_aux=True)
        squares = jax.tree.map(jnp.square, pull_back(jnp.ones_like(outputs))[0])
        return outputs, [
            {name: rows.mean(axis=0) for name, rows in own.items()}
            | {"kernel": (x**2).T @ own["bias"] / len(inputs)}
            for x, own in zip(layer_inputs, squares, strict=True)
        ]

    return jax.vmap(of_member)(layers)


def _forward(
    member: Layers, inputs: jax.Array, activation: Activation
) -> tuple[jax.Array, list[jax.Array]]:
    """Return one member's outputs, and each layer's inputs."""
    layer_inputs = [inputs]
    for layer in member[:-1]:
        summed = layer_inputs[-1] @ layer["kernel"] + layer["bias"]
        layer_inputs.append(_FUNCTIONS[activation](normalised(layer, summed)))
    return layer_inputs[-1] @ member[-1]["kernel"] + member[-1]["bias"], layer_inputs

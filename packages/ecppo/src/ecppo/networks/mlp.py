"""The built-in actor and critic."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.kernels import perceptron
from ecppo.kernels.orthogonal import orthogonal_matrices
from ecppo.kernels.rows import Batch


@dataclass(frozen=True)
class Perceptron:
    """Orthogonal weights and zero biases."""

    widths: tuple[int, ...]
    activation: perceptron.Activation
    last_gain: float

    def init(self, key: jax.Array, members: int) -> perceptron.Layers:
        shapes = [(members, m, n) for m, n in itertools.pairwise(self.widths)]
        gains = [math.sqrt(2)] * (len(shapes) - 1) + [self.last_gain]
        return [
            {"kernel": kernel, "bias": jnp.zeros((members, kernel.shape[2]), jnp.float32)}
            for kernel in orthogonal_matrices(key, shapes, gains)
        ]

    def apply(self, params: perceptron.Layers, batch: Batch) -> jax.Array:
        return perceptron.apply(params, batch, self.activation)

    def mean_squared_gradients(
        self, params: perceptron.Layers, batch: Batch
    ) -> tuple[jax.Array, Any]:
        return perceptron.mean_squared_gradients(params, batch, self.activation)

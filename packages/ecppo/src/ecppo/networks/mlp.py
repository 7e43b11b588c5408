"""The built-in actor and critic."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.core.noise import normal_like, orthogonalise
from ecppo.kernels import perceptron
from ecppo.kernels.rows import Batch


@dataclass(frozen=True)
class Perceptron:
    """Orthogonal weights and zero biases."""

    widths: tuple[int, ...]
    activation: perceptron.Activation
    last_gain: float

    def init(self, key: jax.Array, members: int) -> perceptron.Layers:
        pairs = itertools.pairwise(self.widths)
        noise = normal_like(key, [jax.ShapeDtypeStruct((members, *p), jnp.float32) for p in pairs])
        gains = [math.sqrt(2)] * (len(noise) - 1) + [self.last_gain]
        return [
            {"kernel": gain * orthogonalise(matrices), "bias": jnp.zeros_like(matrices[:, 0])}
            for gain, matrices in zip(gains, noise, strict=True)
        ]

    def apply(self, params: perceptron.Layers, batch: Batch) -> jax.Array:
        return perceptron.apply(params, batch, self.activation)

    def mean_squared_gradients(
        self, params: perceptron.Layers, batch: Batch
    ) -> tuple[jax.Array, Any]:
        return perceptron.mean_squared_gradients(params, batch, self.activation)

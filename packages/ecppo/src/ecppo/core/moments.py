"""Running mean and variance, for normalising observations and rewards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_LIMIT = 10.0
_VARIANCE_FLOOR = 1e-8


class Moments(NamedTuple):
    weight: jax.Array
    mean: jax.Array
    variance: jax.Array

    def stored_as(self) -> dict[str, jax.Array]:
        return {"count": self.weight, "mean": self.mean, "variance": self.variance}

    @staticmethod
    def start(shape: tuple[int, ...]) -> "Moments":
        """A unit Gaussian of almost no weight, so that the first variance is not zero."""
        zeros = jnp.zeros(shape, jnp.float32)
        return Moments(jnp.float32(1e-4), zeros, zeros + 1)

    def add(self, batch: jax.Array) -> "Moments":
        weight = self.weight + len(batch)
        share = len(batch) / weight
        shift = batch.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(axis=0)
        return Moments(weight, self.mean + share * shift, variance)

    def scale(self, values: jax.Array) -> jax.Array:
        return jnp.clip(values * jax.lax.rsqrt(self.variance + _VARIANCE_FLOOR), -_LIMIT, _LIMIT)

    def standardise(self, values: jax.Array) -> jax.Array:
        return self.scale(values - self.mean)

    def as_affine(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Shift, scale and limit: `standardise(x)` is clip((x - shift) · scale, ±limit)."""
        scale = jax.lax.rsqrt(self.variance + _VARIANCE_FLOOR)
        return self.mean, scale, jnp.full_like(scale, _LIMIT)

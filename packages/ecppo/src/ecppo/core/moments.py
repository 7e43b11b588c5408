"""Running mean and variance, for normalising observations and rewards."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_LIMIT = 10.0
_VARIANCE_FLOOR = 1e-8


class Moments(NamedTuple):
    weight: jax.Array
    mean: jax.Array
    variance: jax.Array
    binary: jax.Array | None = None
    """The features that have only been 0 or 1, if those are to be left as they are."""

    def _stored_as(self) -> dict[str, jax.Array | None]:
        return {
            "count": self.weight,
            "mean": self.mean,
            "variance": self.variance,
            "binary": self.binary,
        }

    @staticmethod
    def start(shape: tuple[int, ...], *, spare_binary: bool = False) -> "Moments":
        """A unit Gaussian of almost no weight, so that the first variance is not zero."""
        zeros = jnp.zeros(shape, jnp.float32)
        binary = jnp.ones(shape, bool) if spare_binary else None
        return Moments(jnp.float32(1e-4), zeros, zeros + 1, binary)

    def add(self, batch: jax.Array, counted: jax.Array | None = None) -> "Moments":
        """Take in the rows that are `counted`, by default all."""
        if (binary := self.binary) is None:
            return self._merged(batch, counted)
        is_binary = (batch == 0) | (batch == 1)
        # Until some feature needs them, wide 0/1 observations are spared the cost of moments.
        return jax.lax.cond(
            binary.all() & is_binary.all(),
            lambda: self,
            lambda: self._merged(batch, counted)._replace(binary=binary & is_binary.all(axis=0)),
        )

    def scale(self, values: jax.Array) -> jax.Array:
        return jnp.clip(values * jax.lax.rsqrt(self.variance + _VARIANCE_FLOOR), -_LIMIT, _LIMIT)

    def standardise(self, values: jax.Array) -> jax.Array:
        shift, scale, limit = self.as_affine()
        return jnp.clip((values - shift) * scale, -limit, limit)

    def unstandardise(self, values: jax.Array) -> jax.Array:
        shift, scale, _ = self.as_affine()
        return values / scale + shift

    def as_affine(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Shift, scale and limit: `standardise(x)` is clip((x - shift) · scale, ±limit)."""
        shift, scale = self.mean, jax.lax.rsqrt(self.variance + _VARIANCE_FLOOR)
        if self.binary is not None:
            shift, scale = jnp.where(self.binary, 0.0, shift), jnp.where(self.binary, 1.0, scale)
        return shift, scale, jnp.full_like(scale, _LIMIT)

    def _merged(self, batch: jax.Array, counted: jax.Array | None) -> "Moments":
        count: Any
        if counted is None:
            count, mean, spread = len(batch), batch.mean(axis=0), batch.var(axis=0)
        else:
            count = counted.sum(dtype=jnp.float32)
            shares = counted[:, None] / jnp.maximum(count, 1)
            mean = (shares * batch).sum(axis=0)
            spread = (shares * (batch - mean) ** 2).sum(axis=0)
        weight = self.weight + count
        share, shift = count / weight, mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * spread
        return self._replace(weight=weight, mean=self.mean + share * shift, variance=variance)

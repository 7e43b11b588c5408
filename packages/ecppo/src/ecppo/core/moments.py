"""A running mean and variance normalise observations and rewards."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_LIMIT = 10.0
_VARIANCE_FLOOR = 1e-8
# A value counts as no further from the mean than so many deviations, so that one glitch cannot
# flatten a feature for good. A lasting change still multiplies the variance in every batch.
_OUTLIER_STDS = 20.0
# The bound on the first batch, which has nothing to be compared with. Its square fits in float32.
_FIRST_BATCH_BOUND = 1e15


class Moments(NamedTuple):
    weight: jax.Array
    mean: jax.Array
    variance: jax.Array
    binary: jax.Array | None = None
    """If set, this marks the features that have only been 0 or 1, which are left unchanged."""
    nonzero: jax.Array | None = None
    """If set, this is the share of each feature's values that are not 0."""

    def _stored_as(self) -> dict[str, jax.Array | None]:
        return {
            "count": self.weight,
            "mean": self.mean,
            "variance": self.variance,
            "binary": self.binary,
            "nonzero": self.nonzero,
        }

    @staticmethod
    def start(
        shape: tuple[int, ...], *, spare_binary: bool = False, spare_rare: bool = False
    ) -> "Moments":
        """Return a unit Gaussian of almost no weight, so that the first variance is not zero."""
        zeros = jnp.zeros(shape, jnp.float32)
        binary = jnp.ones(shape, bool) if spare_binary else None
        return Moments(
            jnp.float32(1e-4), zeros, zeros + 1, binary, zeros + 1 if spare_rare else None
        )

    def add(self, batch: jax.Array, counted: jax.Array | None = None) -> "Moments":
        """Update the moments with the rows that are `counted`, by default all."""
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
        """Return the terms of `standardise(x)` = clip((x - shift) · scale, ±limit)."""
        shift, scale = self.mean, jax.lax.rsqrt(self._squared_size())
        if self.binary is not None:
            shift, scale = jnp.where(self.binary, 0.0, shift), jnp.where(self.binary, 1.0, scale)
        return shift, scale, jnp.full_like(scale, _LIMIT)

    def winsorise(self, values: jax.Array) -> jax.Array:
        """Clip outliers to a fixed number of standard deviations from the mean."""
        deviation = jnp.sqrt(self._squared_size())
        reach = jnp.where(self.weight < 1, _FIRST_BATCH_BOUND, _OUTLIER_STDS * deviation)
        return jnp.clip(values, self.mean - reach, self.mean + reach)

    def _squared_size(self) -> jax.Array:
        """Return the variance, or with `nonzero` the variance per value that is not 0.

        A feature that is mostly 0, such as a contact force, has a small variance. Divided by that,
        its few other values would drown the remaining features.
        """
        if self.nonzero is None:
            return self.variance + _VARIANCE_FLOOR
        return (self.variance + _VARIANCE_FLOOR) / jnp.maximum(self.nonzero, 1 / (self.weight + 1))

    def _reset_outliers(self, batch: jax.Array) -> "Moments":
        """Reset a feature if the second batch shows that the first held a glitch."""
        size = jnp.maximum(abs(batch.astype(jnp.float32)).max(axis=0), 1)
        is_glitched = abs(self.mean) + jnp.sqrt(self.variance) > _OUTLIER_STDS * size
        is_glitched &= self.weight < len(batch) + 0.5
        return self._replace(
            mean=jnp.where(is_glitched, 0.0, self.mean),
            variance=jnp.where(is_glitched, size**2, self.variance),
        )

    def _merged(self, batch: jax.Array, counted: jax.Array | None) -> "Moments":
        self = self._reset_outliers(batch)
        batch = self.winsorise(batch)
        count: Any
        if counted is None:
            count, mean, batch_variance = len(batch), batch.mean(axis=0), batch.var(axis=0)
        else:
            count = counted.sum(dtype=jnp.float32)
            shares = counted[:, None] / jnp.maximum(count, 1)
            mean = (shares * batch).sum(axis=0)
            batch_variance = (shares * (batch - mean) ** 2).sum(axis=0)
        weight = self.weight + count
        share, shift = count / weight, mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch_variance
        if self.nonzero is not None:
            rows = True if counted is None else counted[:, None]
            nonzeros = ((batch != 0) & rows).sum(axis=0, dtype=jnp.float32)
            self = self._replace(nonzero=(1 - share) * self.nonzero + nonzeros / weight)
        return self._replace(weight=weight, mean=self.mean + share * shift, variance=variance)

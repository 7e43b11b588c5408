"""Finds the features that are noise: those that the last observation and action say nothing about.

Each feature is regressed on a few random functions of that observation and action. Those explain
little of any feature, but of pure noise no more than chance does, however many steps are counted.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_REGRESSORS = 32
# Chance explains one step's variance for each regressor, and a few where noise is only in places.
_CHANCE = 10 * _REGRESSORS
# A feature that has seldom changed looks like noise, and is just what a scout should seek.
_FEWEST_CHANGES = 100


class Predictability(NamedTuple):
    """These are sums over steps, of regressors x and features y."""

    xx: jax.Array
    xy: jax.Array
    powers: jax.Array
    """These are the sums of y² and y⁴."""
    steps: jax.Array

    @staticmethod
    def start(features: int) -> "Predictability":
        shapes = (_REGRESSORS, _REGRESSORS), (_REGRESSORS, features), (2, features), ()
        return Predictability(*(jnp.zeros(shape, jnp.float32) for shape in shapes))

    def add(self, before: jax.Array, actions: jax.Array, after: jax.Array) -> "Predictability":
        """Count B steps, each given as rows [B, any]."""
        x = jnp.tanh(_projected(before, 1) + _projected(jnp.float32(actions), 2))
        x, y = x - x.mean(axis=0), after - after.mean(axis=0)
        powers = jnp.stack([(y**2).sum(axis=0), (y**4).sum(axis=0)])
        return Predictability(
            self.xx + x.T @ x, self.xy + x.T @ y, self.powers + powers, self.steps + len(x)
        )


def visible_features(sums: Predictability) -> jax.Array:
    """Mark the features that have not proved to be noise."""
    ridge = (1e-4 * jnp.trace(sums.xx) / _REGRESSORS + 1e-6) * jnp.eye(_REGRESSORS)
    explained = (sums.xy * (jnp.linalg.inv(sums.xx + ridge) @ sums.xy)).sum(axis=0)
    squares, fourths = sums.powers
    has_changed = squares**2 > _FEWEST_CHANGES * fourths
    return ~(has_changed & (explained * sums.steps < _CHANCE * squares))


def _projected(rows: jax.Array, seed: int) -> jax.Array:
    directions = np.random.RandomState(seed).normal(size=(rows.shape[1], _REGRESSORS))
    projected = rows @ directions.astype(np.float32)
    return projected / jnp.sqrt(jnp.mean(projected**2) + 1e-8)

"""The ranges of a log's states. Outside them the log is no evidence for leaving the logger."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

# This share of the rows lies past each side. The critics need them to learn what it costs to come
# back; with none they take a state that drifts away, such as a draining tank, for a free gain.
_TAIL, _MOST_ROWS = 0.025, 20_000
_LEAST_RADIUS = 1e-3
# A category is no tail of anything, so it counts as logged from so many rows on.
_ENOUGH_ROWS = 30
FADE = 0.6
"""The evidence falls to nothing over this share of the radius, past the box's sides."""


class LoggedBox(NamedTuple):
    centre: jax.Array
    radius: jax.Array

    @classmethod
    def around(cls, inputs: jax.Array) -> Self:
        some = inputs[:: -(-len(inputs) // _MOST_ROWS)]
        low, high = jnp.quantile(some, jnp.array([_TAIL, 1 - _TAIL]), axis=0)
        zeros, ones = (inputs == 0).sum(axis=0), (inputs == 1).sum(axis=0)
        has_both = (zeros + ones == len(inputs)) & (jnp.minimum(zeros, ones) >= _ENOUGH_ROWS)
        low, high = jnp.where(has_both, 0, low), jnp.where(has_both, 1, high)
        return cls((high + low) / 2, (high - low) / 2 + _LEAST_RADIUS)

    def evidence(self, inputs: jax.Array) -> jax.Array:
        """Return 1 inside the box and 0 far from it, as [B, 1]."""
        furthest = (abs(inputs - self.centre) / self.radius).max(axis=-1, keepdims=True)
        return jnp.clip((1 + FADE - furthest) / FADE, 0, 1)

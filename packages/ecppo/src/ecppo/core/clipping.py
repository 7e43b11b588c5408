"""A clip schedule φ maps an advantage's uncertainty to a factor on the clip range."""

from collections.abc import Callable

import jax
from flax import struct

Scalar = float | jax.Array
Schedule = Callable[[jax.Array], jax.Array]


class SigmoidSchedule(struct.PyTreeNode):
    """φ(u) = low + (high - low) · sigmoid(slope · (midpoint - u)), for an uncertainty u.

    The defaults give the supplement's Figure 1. The coefficients may be traced.
    `SigmoidSchedule(low=1, high=1)` is PPO's φ = 1.

    Attributes:
        low: The limit of φ for a large uncertainty.
        high: Its limit for a small one.
        slope: How sharply it falls from one to the other.
        midpoint: The uncertainty at which it is halfway.

    Example:
        >>> float(SigmoidSchedule()(0.3))
        1.25
    """

    low: Scalar = 0.5
    high: Scalar = 2.0
    slope: Scalar = 15.0
    midpoint: Scalar = 0.3

    def __call__(self, uncertainty: jax.Array) -> jax.Array:
        certainty = jax.nn.sigmoid(self.slope * (self.midpoint - uncertainty))
        return self.low + (self.high - self.low) * certainty

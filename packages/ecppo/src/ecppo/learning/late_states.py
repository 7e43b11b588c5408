"""A policy fits its familiarity to a sample of the states that training met last."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# 2,048 states put 20 into the tail below 0.01. Wide observations get fewer, to bound a checkpoint.
_MAX_STATES, _MIN_STATES, _MAX_VALUES = 2048, 256, 2**20
# The sample spans a tenth of the updates so far. One rollout alone may see only one phase of
# episodes that all start together.
_LATE_SHARE, _MIN_UPDATES = 0.1, 4
# 2³² over the golden ratio: its multiples spread evenly, however many of them are taken.
_GOLDEN = np.uint32(2654435769)


class LateStates(NamedTuple):
    """This ring buffer holds flat, raw observations, each with the memory from before it."""

    observations: jax.Array
    memories: Any
    filled: jax.Array
    position: jax.Array

    @staticmethod
    def from_stored(arrays: dict[str, Any]) -> "LateStates":
        kept = arrays["observations"], arrays.get("memories")
        return LateStates(*kept, arrays["filled"], arrays["position"])

    @staticmethod
    def start(observations: jax.Array, memories: Any) -> "LateStates":
        """Create an empty buffer for observations and memories like these."""
        size = min(max(_MAX_VALUES // observations.shape[1], _MIN_STATES), _MAX_STATES)
        seen, remembered = jax.tree.map(
            lambda like: jnp.zeros((size, *like.shape[1:]), like.dtype), (observations, memories)
        )
        return LateStates(seen, remembered, jnp.int32(0), jnp.int32(0))

    @staticmethod
    def sample_of(observations: jax.Array) -> "LateStates":
        """Keep observations that are spread evenly over all of these."""
        empty = LateStates.start(observations, None)
        count = min(len(empty.observations), len(observations))
        kept = observations[np.arange(count) * len(observations) // count]
        seen = empty.observations.at[:count].set(kept)
        return LateStates(seen, None, jnp.int32(count), jnp.int32(count % len(seen)))

    def add(
        self, steps: int, idle: Any, inputs_of: Callable[[jax.Array], Any], update: jax.Array
    ) -> "LateStates":
        """Add an evenly spread sample of a rollout's `steps`, but for any that are `idle`.

        `inputs_of` gives the observations and memories of some steps, by their flat numbers.
        """
        size = len(self.observations)
        most = min(size // _MIN_UPDATES, steps)
        places = jnp.arange(most, dtype=jnp.uint32)
        shares = jnp.float32((jnp.uint32(update) * most + places) * _GOLDEN >> 8) / 2**24
        chosen = jnp.minimum(jnp.int32(shares * steps), steps - 1)
        wanted = places * (_LATE_SHARE * update) < size
        if idle is None:
            ranks = jnp.int32(places)
        else:
            wanted &= ~idle.ravel()[chosen]
            ranks = jnp.cumsum(wanted, dtype=jnp.int32) - 1
        slots, added = jnp.where(wanted, (self.position + ranks) % size, size), wanted.sum()

        observations, memories = jax.tree.map(
            lambda old, new: old.at[slots].set(new, mode="drop"),
            (self.observations, self.memories),
            inputs_of(chosen),
        )
        filled, position = jnp.minimum(self.filled + added, size), (self.position + added) % size
        return LateStates(observations, memories, jnp.int32(filled), jnp.int32(position))

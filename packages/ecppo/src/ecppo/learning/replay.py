"""The replay buffer, which holds raw transitions with each observation once.

A trajectory is a run of rows, so a transition's next observation is in the next row. It ends in a
terminal transition, or else in a closing row that holds only the observation to bootstrap from. An
n-step return reads forwards until it meets either. So it never leaves its episode, and since later
rows are newer, it never crosses the ring's seam.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.core.ring import Ring
from ecppo.learning.transitions import Transitions


class Row(NamedTuple):
    observation: jax.Array
    mask: Any
    action: jax.Array
    """It is a choice that counts from 0, or numbers in [-1, 1]."""
    reward: jax.Array
    terminal: jax.Array
    is_transition: jax.Array
    """It is false in a closing row."""


class Backup(NamedTuple):
    """The n-step target of a drawn row is `returns + discounts · value(next_rows)`."""

    returns: jax.Array
    discounts: jax.Array
    next_rows: jax.Array


@dataclass(frozen=True)
class Replay:
    """These are the operations on a `Ring` of `Row`s, whose latest `size` rows can be drawn."""

    size: int

    def start(self, row: Row, rollout_size: int) -> Ring:
        """Leave room for one rollout, so that an update which is not kept overwrites nothing."""
        return Ring.start(row, self.size + 2 * rollout_size)

    def add(self, ring: Ring, steps: Transitions) -> Ring:
        """Append a rollout [T, N], with observations and actions as the rows hold them."""
        real = jnp.ones_like(steps.terminated) if steps.idle is None else ~steps.idle
        if steps.masks is not None:  # With no known next action, there is no value to back up.
            real &= steps.terminated | steps.next_masks.any(axis=-1)
        is_followed = jnp.concatenate([real[1:], jnp.zeros_like(real[:1])]) & ~steps.truncated
        closes = real & ~steps.terminated & ~is_followed
        own = Row(
            steps.observations, steps.masks, steps.actions, steps.rewards, steps.terminated, real
        )
        closing = jax.tree.map(jnp.zeros_like, own)._replace(
            observation=steps.next_observations, mask=steps.next_masks
        )

        def by_environment(first: jax.Array, second: jax.Array) -> jax.Array:
            return jax.lax.collapse(jnp.stack([first, second], axis=2).swapaxes(0, 1), 0, 3)

        return ring.append(jax.tree.map(by_environment, own, closing), by_environment(real, closes))

    def draw(
        self, ring: Ring, key: jax.Array, shape: tuple[int, ...], *, favour_recent: bool = False
    ) -> jax.Array:
        """Draw the places of rows, each uniformly or as the later of two.

        Closing rows among them must get no weight.
        """
        first = jnp.maximum(ring.written - self.size, 0)
        drawn = jax.random.randint(key, (1 + favour_recent, *shape), first, ring.written, jnp.int32)
        return drawn.max(axis=0) % ring.capacity

    def backup(
        self, ring: Ring, places: jax.Array, steps: int, gamma: ArrayLike, reward_limit: Any
    ) -> Backup:
        """Sum up to `steps` rewards from each place on, each clipped to the limit."""
        rows: Row = ring.rows

        def extend(_: Any, carry: tuple[Backup, jax.Array]) -> tuple[Backup, jax.Array]:
            (returns, discounts, at), goes_on = carry
            goes_on &= rows.is_transition[at]
            reward, ends = jnp.clip(rows.reward[at], -reward_limit, reward_limit), rows.terminal[at]
            longer = Backup(
                returns + discounts * reward,
                jnp.where(ends, 0.0, gamma * discounts),
                jnp.where(ends, at, (at + 1) % ring.capacity),
            )
            return jax.tree.map(
                lambda *two: jnp.where(goes_on, *two), longer, carry[0]
            ), goes_on & ~ends

        zeros = jnp.zeros(places.shape, jnp.float32)
        return jax.lax.fori_loop(0, steps, extend, (Backup(zeros, zeros + 1, places), zeros == 0))[
            0
        ]

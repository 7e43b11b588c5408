"""Tasks that pay 1, once, at the end of a long way."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces


class Quest:
    """An episode ends when `move` says that it is won, or after `STEPS`."""

    STEPS: int

    def start(self, key: jax.Array) -> Any:
        raise NotImplementedError

    def move(self, world: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        raise NotImplementedError

    def show(self, world: Any) -> jax.Array:
        raise NotImplementedError

    def reset(self, key: jax.Array, params: None) -> tuple:
        world = self.start(key)
        return self.show(world), (world, jnp.int32(0))

    def step(self, key: jax.Array, state: tuple, action: jax.Array, params: None) -> tuple:
        (world, won), time = self.move(state[0], action), state[1] + 1
        cut_off, info = time == self.STEPS, {"final_observation": self.show(world)}
        observation, state = jax.tree.map(
            lambda new, old: jnp.where(won | cut_off, new, old),
            self.reset(key, params),
            (self.show(world), (world, time)),
        )
        return observation, state, jnp.float32(won), won, cut_off, info


class Switchback(Quest):
    """A puck with momentum is pushed through a unit square, around two walls, to the far corner.

    It sees its place and velocity. A wall stops it dead.
    """

    STEPS = 200

    def action_space(self, params: None) -> spaces.Box:
        return spaces.Box(-1, 1, (2,))

    def start(self, key: jax.Array) -> jax.Array:
        return jnp.concatenate([jax.random.uniform(key, (2,), maxval=0.1), jnp.zeros(2)])

    def move(self, world: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        velocity = 0.8 * world[2:] + 0.01 * action
        x, y = place = world[:2] + velocity
        in_wall = (abs(y - 1 / 3) < 0.04) & (x < 0.8) | (abs(y - 2 / 3) < 0.04) & (x > 0.2)
        is_blocked = in_wall | (place.min() < 0) | (place.max() > 1)
        world = jnp.where(is_blocked, world.at[2:].set(0), jnp.concatenate([place, velocity]))
        return world, world[:2].min() > 0.85

    def show(self, world: jax.Array) -> jax.Array:
        return world


class Sensors(Switchback):
    """The same puck sees only 64 smooth functions of its state, so no reading is met twice."""

    def show(self, world: jax.Array) -> jax.Array:
        weights = np.random.RandomState(0).normal(size=(5, 64))
        return jnp.sin(world * jnp.array([3, 3, 30, 30]) @ weights[:4] + weights[4])


class Hanoi(Quest):
    """The tower of six discs, which takes 63 moves. Only legal moves are allowed."""

    STEPS, DISCS = 150, 6
    FROM, TO = (0, 0, 1, 1, 2, 2), (1, 2, 0, 2, 0, 1)

    def action_space(self, params: None) -> spaces.Discrete:
        return spaces.Discrete(6)

    def action_masks(self, state: tuple, params: None) -> jax.Array:
        tops = self._tops(state[0])
        return tops[jnp.array(self.FROM)] < tops[jnp.array(self.TO)]

    def start(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(self.DISCS, jnp.int32)

    def move(self, world: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        disc = self._tops(world)[jnp.array(self.FROM)[action]]
        world = world.at[disc].set(jnp.array(self.TO)[action])
        return world, (world == 2).all()

    def show(self, world: jax.Array) -> jax.Array:
        return jax.nn.one_hot(world, 3).ravel()

    def _tops(self, pegs: jax.Array) -> jax.Array:
        """The smallest disc on each peg, or `DISCS` if it is empty."""
        is_on = pegs == jnp.arange(3)[:, None]
        return jnp.where(is_on, jnp.arange(self.DISCS), self.DISCS).min(axis=1)

"""Tasks that were written after the optimistic agent's defaults were fixed. Each pays 1, once."""

import jax
import jax.numpy as jnp
from gymnax.environments import spaces
from quests import Quest

_MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))


class Tugboat(Quest):
    """A boat steers to a barge in the far corner of a unit square, and tows it home at half speed.

    It sees its own place and heading, and the barge's place.
    """

    STEPS = 200

    def action_space(self, params: None) -> spaces.Box:
        return spaces.Box(-1, 1, (1,))

    def start(self, key: jax.Array) -> tuple:
        return jnp.full(2, 0.1), 2 * jnp.pi * jax.random.uniform(key), jnp.full(2, 0.85)

    def move(self, world: tuple, action: jax.Array) -> tuple[tuple, jax.Array]:
        boat, heading, barge = world
        heading += 0.6 * action[0]
        is_towing = jnp.linalg.norm(boat - barge) < 0.08
        way = jnp.where(is_towing, 0.01, 0.02) * jnp.stack([jnp.cos(heading), jnp.sin(heading)])
        boat = jnp.clip(boat + way, 0, 1)
        barge = jnp.where(is_towing, boat, barge)
        return (boat, heading, barge), barge.max() < 0.2

    def show(self, world: tuple) -> jax.Array:
        boat, heading, barge = world
        return jnp.concatenate([boat, jnp.stack([jnp.cos(heading), jnp.sin(heading)]), barge])


class Gaps(Quest):
    """Eight walls cross a grid of nine rows. Each has one gap, drawn anew in each episode.

    The agent sees its place, and the 5 × 5 cells around it.
    """

    STEPS, ROWS, WALLS = 120, 9, 8

    def action_space(self, params: None) -> spaces.Discrete:
        return spaces.Discrete(4)

    def start(self, key: jax.Array) -> tuple:
        return jnp.array([self.ROWS // 2, 0]), jax.random.randint(key, (self.WALLS,), 0, self.ROWS)

    def move(self, world: tuple, action: jax.Array) -> tuple[tuple, jax.Array]:
        place, gaps = world
        wanted = place + jnp.array(_MOVES)[action]
        place = jnp.where(self._is_wall(*wanted, gaps), place, wanted)
        return (place, gaps), place[1] == 2 * self.WALLS

    def show(self, world: tuple) -> jax.Array:
        (row, column), gaps = world
        near = jnp.arange(-2, 3)
        view = self._is_wall(row + near[:, None], column + near, gaps)
        return jnp.float32(jnp.concatenate([world[0], view.ravel()]))

    def _is_wall(self, row: jax.Array, column: jax.Array, gaps: jax.Array) -> jax.Array:
        is_outside = (row < 0) | (row >= self.ROWS) | (column < 0) | (column > 2 * self.WALLS)
        gap = gaps[jnp.clip(column // 2, 0, self.WALLS - 1)]
        return is_outside | (column % 2 == 1) & (row != gap)


class Tiles(Quest):
    """A 2 × 4 sliding puzzle, with 20,160 positions. It takes 20 moves, and 0 is the hole."""

    STEPS, FIRST = 80, (0, 2, 1, 3, 6, 5, 4, 7)

    def action_space(self, params: None) -> spaces.Discrete:
        return spaces.Discrete(4)

    def start(self, key: jax.Array) -> jax.Array:
        return jnp.array(self.FIRST)

    def move(self, world: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        hole = world.argmin()
        wanted = jnp.stack(jnp.divmod(hole, 4)) + jnp.array(_MOVES)[action]
        row, column = jnp.clip(wanted, 0, jnp.array([1, 3]))
        world = world.at[hole].set(world[4 * row + column]).at[4 * row + column].set(0)
        return world, (world == jnp.arange(8)).all()

    def show(self, world: jax.Array) -> jax.Array:
        return jax.nn.one_hot(world, 8).ravel()

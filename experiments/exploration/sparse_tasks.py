"""A corridor on which the optimistic agent was tuned, with a decoy and two kinds of noise."""

import jax
import jax.numpy as jnp
from gymnax.environments import spaces


class Serpent:
    """A corridor that winds through an 11 × 11 grid, with a treasure of 1 at its end, 70 steps on.

    The agent sees its cell one-hot, and has 120 steps. Chance does not get there.

    Args:
        decoy: If above 0, a hole in the wall, 4 steps from the start, pays this and ends the
            episode.
        television: Add 4 features, which are pure noise in the first row and 0 elsewhere.
        reward_noise: The deviation of noise on each episode's last reward.
    """

    SIZE, STEPS, DECOY_COLUMN = 11, 120, 3

    def __init__(self, decoy: float = 0, television: bool = False, reward_noise: float = 0) -> None:
        self.decoy, self.television, self.reward_noise = decoy, television, reward_noise

    def action_space(self, params: None) -> spaces.Discrete:
        return spaces.Discrete(4)

    def reset(self, key: jax.Array, params: None) -> tuple:
        state = jnp.zeros(2, jnp.int32), jnp.int32(0)
        return self._show(key, state[0]), state

    def step(self, key: jax.Array, state: tuple, action: jax.Array, params: None) -> tuple:
        (cell, time), last = state, self.SIZE - 1
        row, column = wanted = cell + jnp.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[action]
        # Odd rows are walls, with a door at the right and the left end in turn.
        is_floor = (row % 2 == 0) | (column == jnp.where(row % 4 == 1, last, 0))
        cell = jnp.where(is_floor & (wanted.min() >= 0) & (wanted.max() <= last), wanted, cell)
        found = (cell[0] == last) & (cell[1] == 0)
        fell = (self.decoy > 0) & (row == 1) & (column == self.DECOY_COLUMN)
        ended, cut_off = found | fell, time + 1 == self.STEPS
        show_key, noise_key = jax.random.split(key)
        noise = self.reward_noise * jax.random.normal(noise_key) * (ended | cut_off)
        final = self._show(show_key, cell)
        cell, time = (jnp.where(ended | cut_off, 0, part) for part in (cell, time + 1))
        reward, info = found + self.decoy * fell + noise, {"final_observation": final}
        return self._show(show_key, cell), (cell, time), reward, ended, cut_off, info

    def _show(self, key: jax.Array, cell: jax.Array) -> jax.Array:
        place = jax.nn.one_hot(cell[0] * self.SIZE + cell[1], self.SIZE**2)
        if not self.television:
            return place
        return jnp.concatenate([place, jax.random.normal(key, (4,)) * (cell[0] == 0)])

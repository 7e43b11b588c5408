"""Algorithms 1 and 2 of the paper: apply the operator, add fresh noise, repeat."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ebo_tabular.samplers.chains import Keys
from ebo_tabular.samplers.problem import Problem, double_backup, draw_noise, optimality_backup


@dataclass(frozen=True)
class Pushforward:
    """Each step applies `Q ← R + γ·T·max Q + ε`."""

    def init(self, problem: Problem, table: Array) -> Array:
        return table

    def step(self, keys: Keys, problem: Problem, state: Array, adapt: Array) -> tuple[Array, Array]:
        return optimality_backup(problem, state) + draw_noise(next(keys), problem), jnp.float32(1)

    def table(self, state: Array) -> Array:
        return state


@dataclass(frozen=True)
class DoublePushforward:
    """Each of two tables is valued at the other's greedy actions."""

    def init(self, problem: Problem, table: Array) -> Array:
        return jnp.stack([table, table])

    def step(self, keys: Keys, problem: Problem, state: Array, adapt: Array) -> tuple[Array, Array]:
        backups = jax.vmap(double_backup, (None, 0, 0))(problem, state, state[::-1])
        # One shared ε would make the tables equal and bring the bias of the maximum back.
        noise = problem.sigma * jax.random.normal(next(keys), state.shape, state.dtype)
        return backups + noise, jnp.float32(1)

    def table(self, state: Array) -> Array:
        return state[0]

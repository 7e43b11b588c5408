"""Independence Metropolis on the single density.

Each table is the optimal Q of exactly one reward perturbation ε, its residual. Drawing ε and
solving therefore proposes from the target times the Jacobian det(I - γ·P_π), and only that
determinant is left to correct.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ebo_tabular.chains import Keys
from ebo_tabular.problem import (
    Problem,
    draw_noise,
    greedy_policy,
    solve_policy,
    state_values,
    value_iteration,
)

# A few cheap backups usually find the optimal policy, and one factorisation then confirms it.
_WARM_BACKUPS = 7
_ROUNDING = 1e-6


class Solution(NamedTuple):
    table: Array
    log_determinant: Array


def solve_perturbed(problem: Problem, noise: Array) -> Solution:
    """The optimal table of the rewards R + noise, by policy iteration."""
    # Only rounding between tied policies could use up this many rounds.
    most_rounds = 100 + problem.sigma.size

    def improve(carry: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        solution, _, rounds = carry
        policy = greedy_policy(problem, solution.table)
        table, log_determinant = solve_policy(problem, policy, noise)
        values = state_values(problem, table, policy)
        gain = (table + problem.advantages).max(axis=0) - values
        unfinished = (gain > _ROUNDING * jnp.abs(values).max()).any() & (rounds < most_rounds)
        return Solution(table, log_determinant), unfinished, rounds + 1

    guess = Solution(value_iteration(problem, noise, _WARM_BACKUPS), jnp.float32(0))
    first = (guess, jnp.bool(True), jnp.int32(0))
    return jax.lax.while_loop(lambda carry: carry[1], improve, first)[0]


@dataclass(frozen=True)
class IndependenceMetropolis:
    def init(self, problem: Problem, table: Array) -> Solution:
        # An infinite determinant makes the first proposal replace the start.
        return Solution(table, jnp.float32(jnp.inf))

    def step(
        self, keys: Keys, problem: Problem, state: Solution, adapt: Array
    ) -> tuple[Solution, Array]:
        proposal = solve_perturbed(problem, draw_noise(next(keys), problem))
        acceptance = jnp.exp(jnp.minimum(state.log_determinant - proposal.log_determinant, 0))
        accept = jax.random.uniform(next(keys), (), jnp.float32) < acceptance
        state = jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposal, state)
        return state, acceptance

    def table(self, state: Solution) -> Array:
        return state.table

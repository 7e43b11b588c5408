"""An MDP and its noise in the coordinates that the samplers use.

A *table* here is `x = (Q - Q*) / max σ`, indexed [action, state]. Removing Q* in float64 lets
float32 resolve noise far smaller than the values, and a last axis of states vectorises well.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve
from numpy.typing import NDArray

# An action this many σ behind is never greedy; the clip keeps tiny σ from overflowing float32.
_LOWEST_ADVANTAGE = -1e7


class Problem(NamedTuple):
    successors: Array  # γ·T as [A, S, S]; a row sums to less than γ where episodes end
    advantages: Array  # (Q* - V*) / max σ
    sigma: Array  # σ / max σ


def make_problems(successors: NDArray, optimal: NDArray, sigmas: NDArray) -> Problem:
    """The grid of γ·T [MDP, S, A, S] and Q* [MDP, S, A] with noise [σ, S, A], none all zero."""
    scales = sigmas.max(axis=(1, 2), keepdims=True)
    advantages = (optimal - optimal.max(axis=-1, keepdims=True))[:, None]
    advantages = np.maximum(advantages, _LOWEST_ADVANTAGE * scales) / scales
    sigma = np.broadcast_to(sigmas / scales, advantages.shape)
    fields = (successors.swapaxes(1, 2), advantages.swapaxes(2, 3), sigma.swapaxes(2, 3))
    return Problem(*(jax.device_put(field.astype(np.float32)) for field in fields))


def greedy_policy(problem: Problem, table: Array) -> Array:
    """The greedy actions of a table, as probabilities with ties split."""
    values = table + problem.advantages
    best = (values == values.max(axis=0)).astype(table.dtype)
    return best / best.sum(axis=0)


def state_values(problem: Problem, table: Array, policy: Array) -> Array:
    return (policy * (table + problem.advantages)).sum(axis=0)


def discounted_next(problem: Problem, values: Array) -> Array:
    """γ·T·V. Accelerators would otherwise multiply with fewer digits than float32 has."""
    num_actions, num_states = problem.sigma.shape
    matrix = problem.successors.reshape(-1, num_states)
    return jnp.matmul(values, matrix.T, precision="highest").reshape(num_actions, num_states)


def optimality_backup(problem: Problem, table: Array) -> Array:
    return discounted_next(problem, (table + problem.advantages).max(axis=0))


def double_backup(problem: Problem, table: Array, chooser: Array) -> Array:
    """The backup of `table` at the greedy actions of `chooser`."""
    return discounted_next(problem, state_values(problem, table, greedy_policy(problem, chooser)))


def value_iteration(problem: Problem, noise: Array, iterations: Array | int) -> Array:
    """Approach the optimal table of the rewards R + noise."""
    return jax.lax.fori_loop(
        0, iterations, lambda _, table: optimality_backup(problem, table) + noise, noise
    )


def solve_policy(problem: Problem, policy: Array, noise: Array) -> tuple[Array, Array]:
    """The exact table of `policy` under the rewards R + noise, and log det(I - γ·P_π)."""
    # Unlike a reduction over the action axis, these terms fuse into one pass over the matrix.
    chain = sum(policy[action, :, None] * rows for action, rows in enumerate(problem.successors))
    factors = lu_factor(jnp.eye(policy.shape[1], dtype=policy.dtype) - chain)
    values = lu_solve(factors, state_values(problem, noise, policy))
    log_determinant = jnp.log(jnp.abs(jnp.diagonal(factors[0]))).sum()
    return discounted_next(problem, values) + noise, log_determinant


def draw_noise(key: Array, problem: Problem) -> Array:
    return problem.sigma * jax.random.normal(key, problem.sigma.shape, problem.sigma.dtype)

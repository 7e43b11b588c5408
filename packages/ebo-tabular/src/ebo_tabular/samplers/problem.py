"""An MDP and its noise in the coordinates that the samplers use.

A *table* here is `x = (Q - Q*) / max σ`, indexed [action, state]. Removing Q* in float64 lets
float32 resolve noise far smaller than the values, and a last axis of states vectorises well.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ebo_tabular.samplers.linear import solve

# An action this many σ behind is never greedy; the clip keeps tiny σ from overflowing float32.
_LOWEST_ADVANTAGE = -1e7
_MOST_UNROLLED_ACTIONS = 16


class Problem(NamedTuple):
    successors: Array  # γ·T as [A, S, S]; a row sums to less than γ where episodes end
    advantages: Array  # (Q* - V*) / max σ
    sigma: Array  # σ / max σ


def make_problems(successors: NDArray, optimal: NDArray, sigmas: NDArray) -> Problem:
    """Cross γ·T [MDP, S, A, S] and Q* [MDP, S, A] with noise [σ, S, A], none of it all zero."""
    scales = sigmas.max(axis=(1, 2), keepdims=True)
    advantages = (optimal - optimal.max(axis=-1, keepdims=True))[:, None]
    advantages = np.maximum(advantages, _LOWEST_ADVANTAGE * scales) / scales
    sigma = np.broadcast_to(sigmas / scales, advantages.shape)
    fields = (successors.swapaxes(1, 2), advantages.swapaxes(2, 3), sigma.swapaxes(2, 3))
    return Problem(*(jax.device_put(field.astype(np.float32)) for field in fields))


def one_hot_best(values: Array) -> Array:
    """Mark the best action, along the first axis.

    `values == values.max()` would not do: XLA may compute the two sides with different rounding.
    """
    return jax.nn.one_hot(values.argmax(axis=0), len(values), dtype=values.dtype, axis=0)


def greedy_policy(problem: Problem, table: Array) -> Array:
    return one_hot_best(table + problem.advantages)


def state_values(problem: Problem, table: Array, policy: Array) -> Array:
    return (policy * (table + problem.advantages)).sum(axis=0)


def discounted_next(problem: Problem, values: Array) -> Array:
    """Compute γ·T·V in full float32, which accelerators would not use by default."""
    num_actions, num_states = problem.sigma.shape
    matrix = problem.successors.reshape(-1, num_states)
    return jnp.matmul(values, matrix.T, precision="highest").reshape(num_actions, num_states)


def optimality_backup(problem: Problem, table: Array) -> Array:
    return discounted_next(problem, (table + problem.advantages).max(axis=0))


def double_backup(problem: Problem, table: Array, chooser: Array) -> Array:
    """Back up `table` at the greedy actions of `chooser`."""
    return discounted_next(problem, state_values(problem, table, greedy_policy(problem, chooser)))


def value_iteration(problem: Problem, noise: Array, iterations: Array | int) -> Array:
    """Approach the optimal table of the rewards R + noise."""
    return jax.lax.fori_loop(
        0, iterations, lambda _, table: optimality_backup(problem, table) + noise, noise
    )


def fold_actions(operation: Any, terms: Array) -> Array:
    """Reduce the first axis by a ufunc. Unrolled, it fuses into one pass, but compiles slowly."""
    if len(terms) > _MOST_UNROLLED_ACTIONS:
        return operation.reduce(terms, axis=0)
    return reduce(operation, terms)


def solve_policy(problem: Problem, policy: Array, noise: Array) -> tuple[Array, Array]:
    """Evaluate `policy` exactly under the rewards R + noise, and give log det(I - γ·P_π)."""
    chain = fold_actions(jnp.add, policy[..., None] * problem.successors)
    matrix = jnp.eye(len(chain), dtype=chain.dtype) - chain
    values, log_determinant = solve(matrix, state_values(problem, noise, policy))
    return discounted_next(problem, values) + noise, log_determinant


def draw_noise(key: Array, problem: Problem) -> Array:
    return problem.sigma * jax.random.normal(key, problem.sigma.shape, problem.sigma.dtype)

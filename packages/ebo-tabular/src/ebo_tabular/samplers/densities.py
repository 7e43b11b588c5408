"""The densities `exp(-‖r‖² / 2)` of the Bellman residual r, measured in units of σ.

A *stack* is one table [1, A, S] for the single density, or two for the double one. Adding a
constant to a table changes no greedy action and moves its residual along one fixed direction, so
that constant, the table's *level*, can be integrated out and drawn exactly.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ebo_tabular.samplers.problem import Problem, double_backup, optimality_backup


def residuals(problem: Problem, stack: Array) -> Array:
    if len(stack) == 1:
        backups = optimality_backup(problem, stack[0])[None]
    else:
        choosers = jax.lax.stop_gradient(stack[::-1])
        backups = jax.vmap(double_backup, (None, 0, 0))(problem, stack, choosers)
    return (stack - backups) / problem.sigma


def level_direction(problem: Problem) -> tuple[Array, Array]:
    """Find the unit vector along which a table's level moves its residual, and how fast it does."""
    direction = (1 - problem.successors.sum(axis=-1)) / problem.sigma
    speed = jnp.linalg.norm(direction)
    return direction / speed, speed


def centre(direction: Array, residual: Array) -> Array:
    """Remove from residuals [..., A, S] the part that the level explains."""
    return residual - direction * (direction * residual).sum(axis=(-2, -1), keepdims=True)


def log_density(problem: Problem, stack: Array) -> Array:
    return -0.5 * jnp.square(residuals(problem, stack)).sum()


def centred_log_density(problem: Problem, direction: Array, stack: Array) -> Array:
    """Compute the log density with each table's level integrated out."""
    flat = residuals(problem, stack).reshape(len(stack), -1)
    along = jnp.matmul(flat, direction.ravel(), precision="highest")
    return -0.5 * jnp.square(flat - along[:, None] * direction.ravel()).sum()


def draw_levels(key: Array, problem: Problem, stack: Array) -> Array:
    """Replace each table's level by an exact draw given the rest."""
    direction, speed = level_direction(problem)
    current = (direction * residuals(problem, stack)).sum(axis=(-2, -1), keepdims=True)
    return stack + (jax.random.normal(key, current.shape, stack.dtype) - current) / speed


def coupling(problem: Problem) -> Array:
    """Compute the precision that the residuals of a state's predecessors put on its value."""
    return jnp.square(problem.successors / problem.sigma[..., None]).sum(axis=(-3, -2))

"""Metropolis moves that cross the jumps of the double density, where gradients are no guide.

Both take a stack of two tables and propose a change to the first.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ebo_tabular.samplers.chains import Keys
from ebo_tabular.samplers.densities import centre, level_direction, residuals
from ebo_tabular.samplers.problem import Problem, greedy_policy, one_hot_best, solve_policy

# How much of a state's residual a proposal forgets: all of it, or a cautious fifth.
_BOLD, _CAUTIOUS = 1.0, 0.2
_SMALLEST_REFRESH = 0.05


class _StateInputs(NamedTuple):
    """One state's move reads these. The sweep scans over the leading axis of each field."""

    state: Array
    values: Array  # [2, A]: both tables' rows, with the advantages added
    policies: Array  # [2, A]
    sigma: Array
    influence: Array  # [A, S]: the fall in the centred residual per unit of this state's value
    normal: Array
    forget: Array
    threshold: Array


def sweep_states(keys: Keys, problem: Problem, stack: Array) -> Array:
    """Propose a new row for each state in turn, with the levels integrated out.

    The caller must draw the levels afterwards.
    """
    num_actions, num_states = problem.sigma.shape
    direction, _ = level_direction(problem)
    states = jnp.arange(num_states)

    def move(carry: tuple[Array, Array], at: _StateInputs) -> tuple[tuple[Array, Array], Array]:
        own, other = carry
        spread = jnp.sqrt(at.forget * (2 - at.forget))
        jump = spread * at.normal - at.forget * own[:, at.state]
        change = at.sigma * jump
        best = one_hot_best(at.values[0] + change)
        own_value_change = (at.policies[1] * change).sum()
        other_value_change = ((best - at.policies[0]) * at.values[1]).sum()
        new_own = (
            own
            + jnp.where(states == at.state, jump[:, None], 0)
            - direction * (direction[:, at.state] * jump).sum()
            - own_value_change * at.influence
        )
        new_other = other - other_value_change * at.influence
        reverse_normal = (at.forget * new_own[:, at.state] - jump) / spread
        energy_rise = (new_own**2 - own**2 + new_other**2 - other**2).sum()
        energy_rise += (reverse_normal**2 - at.normal**2).sum()
        accept = energy_rise / 2 < at.threshold
        carry = jnp.where(accept, new_own, own), jnp.where(accept, new_other, other)
        return carry, jnp.where(accept, change, 0)

    bold = jax.random.bernoulli(next(keys), shape=(num_states,))
    inputs = _StateInputs(
        state=states,
        values=jnp.moveaxis(stack + problem.advantages, -1, 0),
        policies=jnp.moveaxis(jax.vmap(greedy_policy, (None, 0))(problem, stack), -1, 0),
        sigma=problem.sigma.T,
        influence=centre(direction, jnp.moveaxis(problem.successors, -1, 0) / problem.sigma),
        normal=jax.random.normal(next(keys), (num_states, num_actions), stack.dtype),
        forget=jnp.where(bold, _BOLD, _CAUTIOUS).astype(stack.dtype),
        threshold=jax.random.exponential(next(keys), (num_states,), stack.dtype),
    )
    own, other = centre(direction, residuals(problem, stack))
    _, changes = jax.lax.scan(move, (own, other), inputs)
    return stack.at[0].add(changes.T)


def refresh_residual(keys: Keys, problem: Problem, stack: Array) -> Array:
    """Redraw part of the first table's residual and solve for both tables again.

    This moves all states together, as they must where predecessors pin a state's value. The
    second table keeps its residual and, for the move to be reversible, its greedy actions. The
    Gaussian factors cancel, which leaves the Jacobian det(I - γ·P_π) of the first table's policy.
    """
    own, other = residuals(problem, stack)
    own_policy, other_policy = jax.vmap(greedy_policy, (None, 0))(problem, stack)
    share = _SMALLEST_REFRESH ** jax.random.uniform(next(keys), (), stack.dtype)
    normal = jax.random.normal(next(keys), own.shape, stack.dtype)
    own = jnp.sqrt(1 - share**2) * own + share * normal

    first, _ = solve_policy(problem, other_policy, problem.sigma * own)
    (_, second), (old_log_determinant, new_log_determinant) = jax.vmap(
        solve_policy, (None, 0, None)
    )(problem, jnp.stack([own_policy, greedy_policy(problem, first)]), problem.sigma * other)
    reversible = (greedy_policy(problem, second) == other_policy).all()
    threshold = jax.random.exponential(next(keys), (), stack.dtype)
    accept = reversible & (new_log_determinant - old_log_determinant < threshold)
    return jnp.where(accept, jnp.stack([first, second]), stack)

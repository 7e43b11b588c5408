"""Solves the systems (I - γ·P_π)·v = r, never with a batched LAPACK call.

On a CPU, jaxlib splits such a call over XLA's thread pool and blocks a thread of that pool until
the parts finish. As many calls at once as there are cores therefore deadlock the process.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

# Loops need fixed shapes, so finished columns are dropped in stages, each compiled separately.
_STAGES = 2


@sequential_vmap
def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Solve one diagonally dominant system, with its log determinant. Under `vmap` this loops."""
    # The transpose is diagonally dominant by columns, so its factorisation never swaps rows.
    factors, _, _ = jax.lax.linalg.lu(matrix.T)
    solution = solve_triangular(factors, right, trans="T")
    solution = solve_triangular(factors, solution, trans="T", lower=True, unit_diagonal=True)
    return solution, jnp.log(jnp.diagonal(factors)).sum()


def eliminate(systems: Array) -> tuple[Array, Array]:
    """Solve augmented matrices [S, S + 1, batch] like `solve`, by Gauss-Jordan elimination.

    Diagonal dominance makes pivoting needless, so the whole batch takes the same steps.
    """
    size = len(systems)
    rows = jnp.arange(size)[:, None]

    def pivot(systems: Array, index: Array | int) -> tuple[Array, Array, Array]:
        """Return the pivot, its row, and how much of that row to take from each row."""
        column = systems[:, index - (size + 1 - systems.shape[1])]
        return column[index], systems[index], (column - (rows == index)) / column[index]

    # The pivot comes ready-made from the loop's carry, which lets XLA update the rest in place.
    def step(index: Array, carry: tuple) -> tuple:
        systems, log_determinants, (diagonal, row, factors) = carry
        systems = systems - factors[:, None] * row
        return systems, log_determinants + jnp.log(diagonal), pivot(systems, index + 1)

    log_determinants = jnp.zeros_like(systems[0, 0])
    width = -(-size // _STAGES)
    for first in range(0, size, width):
        last = min(first + width, size)
        carry = systems, log_determinants, pivot(systems, first)
        systems, log_determinants, _ = jax.lax.fori_loop(first, last, step, carry)
        systems = systems[:, last - first :]
    return systems[:, 0], log_determinants

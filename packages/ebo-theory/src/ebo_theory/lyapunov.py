"""Theorem 2: the fixed point of an affine EBO, from the operator's low-rank factors."""

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from ebo_theory.gaussian import (
    Gaussian,
    GaussianNoise,
    check_covariance_size,
    low_rank_plus_noise,
    require_gaussian_noise,
)
from ebo_theory.inputs import Array, InputError
from ebo_theory.operators import AffineOperator, require_affine

MAX_RANK = 2_000
_MAX_REFINEMENTS = 3


def check_solvable_size(num_pairs: int, rank: int) -> None:
    check_covariance_size(num_pairs)
    if rank > MAX_RANK:
        raise InputError(
            f"the Lyapunov equation has size {rank:,} (the number of states, or the operator's "
            f"rank); the limit is {MAX_RANK:,}, so use a smaller MDP, or work on samples"
        )


def fixed_point(operator: AffineOperator, noise: GaussianNoise) -> Gaussian:
    """Compute the law that an affine EBO leaves unchanged (Theorem 2).

    Its mean solves m = A·m + b, and its covariance Σ = A·Σ·Aᵀ + Σε. With A = L·R, the small
    matrix X = R·Σ·Rᵀ solves X = (RL)·X·(RL)ᵀ + R·Σε·Rᵀ, and then Σ = L·X·Lᵀ + Σε.

    Args:
        operator: B(Q) = A·Q + b.
        noise: ε. Any zero-mean noise with its covariance Σε gives the same two moments.

    Returns:
        N(m, Σ).

    Raises:
        InputError: If the operator is not affine, has a spectral radius of 1 or more, or exceeds
            rank 2,000 or 10,000 pairs.

    Examples:
        >>> from ebo_theory import evaluation_operator, paper_mdp
        >>> law = fixed_point(evaluation_operator(paper_mdp()), GaussianNoise(variance=0.2))
        >>> law.mean.round(3), law.covariance[0].round(3)
        (array([[-3.345, -4.106]]), array([0.633, 0.433]))
    """
    require_affine(operator)
    require_gaussian_noise(noise)
    left, right, offset = operator.left, operator.right, operator.offset
    check_solvable_size(*left.shape)
    reduced = right @ left
    _require_stable(reduced)
    core = _solve_lyapunov(reduced, noise._projected(right, operator.shape))
    values = np.linalg.solve(np.eye(len(reduced)) - reduced, right @ offset.ravel())
    return low_rank_plus_noise(offset + (left @ values).reshape(operator.shape), left, core, noise)


def _solve_lyapunov(matrix: Array, source: Array) -> Array:
    solution = solve_discrete_lyapunov(matrix, source)
    # SciPy inverts matrix + I, which is nearly singular for a periodic chain with γ near 1.
    for _ in range(_MAX_REFINEMENTS):
        residual = matrix @ solution @ matrix.T + source - solution
        if np.abs(residual).max() <= 1e-13 * np.abs(solution).max():
            break
        solution += solve_discrete_lyapunov(matrix, residual)
    return solution


def _require_stable(matrix: Array) -> None:
    # Rounding can put an eigenvalue of exactly 1 on either side of it.
    limit = 1 - 1e-12
    if np.linalg.norm(matrix, np.inf) < limit:
        return
    radius = np.abs(np.linalg.eigvals(matrix)).max()
    if radius >= limit:
        raise InputError(
            f"the operator's spectral radius is {radius:.12g}, so the EBO does not converge; "
            "give an operator with a radius below 1"
        )

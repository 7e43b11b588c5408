"""Wasserstein distances between laws over Q-tables."""

import bisect
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ebo_theory.gaussian import Gaussian, square_root
from ebo_theory.inputs import Array, InputError, as_number, as_samples

MAX_MATCHED_SAMPLES = 4_096
_LARGE_ORDER = 4


def gaussian_w2(first: Gaussian, second: Gaussian) -> float:
    """Compute W2 between Gaussian laws in closed form, as the supplement's Figure 2 plots it.

    This distance is over the Euclidean norm, where an EBO's rate is ‖A‖₂ and can exceed γ.
    Theorem 1 is about the sup norm: see `sample_wasserstein`.

    Args:
        first: One law.
        second: The other.

    Returns:
        The distance, not squared.

    Raises:
        InputError: If the laws are over tables of different shapes.
    """
    if first.mean.shape != second.mean.shape:
        raise InputError(
            f"the means have shapes {first.mean.shape} and {second.mean.shape}; make them equal"
        )
    root, other_root = square_root(first.covariance), square_root(second.covariance)
    # The usual formula subtracts traces and loses half the digits of a small distance. This is
    # the same number as a sum of squares: the least ‖F₁ - F₂·U‖ over orthogonal U.
    u, _, vt = np.linalg.svd(other_root.T @ root)
    spread = np.linalg.norm(root - other_root @ u @ vt)
    return math.hypot(np.linalg.norm(first.mean - second.mean), spread)


def sample_wasserstein(first: ArrayLike, second: ArrayLike, *, p: float = 1) -> float:
    """Compute the exact W_p over the sup norm, the distance of Theorem 1, between sample sets.

    Args:
        first: [N, S, A], equally weighted samples of one law.
        second: [M, S, A], of the other.
        p: The order, from 1 to infinity.

    Returns:
        The distance.

    Raises:
        InputError: If shapes differ, p is below 1, or lcm(N, M) exceeds 4,096.

    Examples:
        >>> sample_wasserstein([[[0, 0]], [[5, 5]]], [[[5, 6]], [[3, 0]]])
        2.0
    """
    first, second = optimal_coupling(first, second, p)
    return coupling_cost(first, second, p)


def coupling_cost(first: Array, second: Array, p: float) -> float:
    """Return the p-mean of the sup-norm distances between samples at equal positions."""
    distances = np.abs(first - second).max(axis=(1, 2))
    largest = distances.max()
    if largest == 0 or p == math.inf:
        return float(largest)
    return float(largest * np.mean((distances / largest) ** p) ** (1 / p))


def optimal_coupling(first: ArrayLike, second: ArrayLike, p: float) -> tuple[Array, Array]:
    """Repeat and reorder two sets of samples, so that equal positions form an optimal plan."""
    if p != math.inf:
        as_number("p", p, minimum=1)
    first = as_samples("first", first)
    second = as_samples("second", second, first.shape[1:])
    count = math.lcm(len(first), len(second))
    if count > MAX_MATCHED_SAMPLES:
        raise InputError(
            f"{len(first):,} and {len(second):,} samples need a matching of {count:,} points; "
            f"use equal numbers of at most {MAX_MATCHED_SAMPLES:,}"
        )
    rows, columns = (np.arange(count) % len(samples) for samples in (first, second))
    distances = cdist(first.reshape(len(first), -1), second.reshape(len(second), -1), "chebyshev")
    _, partners = linear_sum_assignment(_costs(distances[np.ix_(rows, columns)], p))
    return first[rows], second[columns[partners]]


def _costs(distances: Array, p: float) -> Array:
    """Return costs with the same optimal matchings as distances**p, which may overflow float64."""
    if p <= _LARGE_ORDER:
        return (distances / (distances.max() or 1)) ** p
    bottleneck = _bottleneck(distances)
    if p == math.inf or bottleneck == 0:
        return (distances > bottleneck).astype(np.float64)
    # In these units the optimum costs from 1 to N, so no dearer pair belongs to it.
    with np.errstate(over="ignore"):
        return np.minimum((distances / bottleneck) ** p, len(distances) + 1)


def _bottleneck(distances: Array) -> float:
    """Return the least distance within which every sample has a partner of its own."""

    def suffices(limit: float) -> bool:
        too_far = distances > limit
        return not too_far[linear_sum_assignment(too_far)].any()

    farthest_neighbour = max(distances.min(axis=0).max(), distances.min(axis=1).max())
    candidates = np.unique(distances[distances >= farthest_neighbour])
    return candidates[bisect.bisect_left(candidates, True, key=suffices)]

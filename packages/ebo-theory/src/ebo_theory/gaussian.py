"""Gaussian laws over Q-tables, and Gaussian noise."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.inputs import Array, InputError, as_array, as_count, entry_name, read_only

MAX_PAIRS = 10_000
# Relative to the largest entry; wide enough for a covariance computed in float32.
_ROUNDING = 1e-6


def check_covariance_size(num_pairs: int) -> None:
    if num_pairs > MAX_PAIRS:
        raise InputError(
            f"{num_pairs:,} state-action pairs need a covariance of {8e-9 * num_pairs**2:.1f} GB; "
            f"the limit is {MAX_PAIRS:,} pairs, so use a smaller MDP, or work on samples"
        )


def square_root(covariance: Array) -> Array:
    """Return F with F·Fᵀ = covariance. Unlike Cholesky's, it exists for a singular matrix."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors * np.sqrt(eigenvalues.clip(min=0))


class GaussianNoise:
    """Zero-mean Gaussian noise ε on Q-tables. `noise(rng, (N, S, A))` draws it.

    Args:
        variance: The variance of independent entries: one number, or a table [S, A].
        covariance: [SA, SA], for correlated entries, in place of `variance`.

    Raises:
        InputError: Unless exactly one is given, and is a valid variance or covariance.
    """

    def __init__(
        self, *, variance: ArrayLike | None = None, covariance: ArrayLike | None = None
    ) -> None:
        if covariance is not None and variance is None:
            self._spread = _as_covariance(covariance)
        elif variance is not None and covariance is None:
            self._spread = _as_variances(variance)
        else:
            raise InputError("give GaussianNoise exactly one of variance and covariance")
        self._correlated = covariance is not None

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        self._check_shape(shape[-2:])
        draws = rng.standard_normal(shape)
        if self._correlated:
            return (draws.reshape(-1, len(self._spread)) @ self._root.T).reshape(shape)
        return draws * self._root

    @cached_property
    def _root(self) -> Array:
        return square_root(self._spread) if self._correlated else np.sqrt(self._spread)

    def _check_shape(self, table_shape: tuple[int, ...]) -> None:
        expected = (math.prod(table_shape),) * 2 if self._correlated else tuple(table_shape)
        if self._spread.shape not in ((), expected):
            name = "covariance" if self._correlated else "variance"
            raise InputError(
                f"the noise's {name} has shape {self._spread.shape}; "
                f"tables of {table_shape} need {expected}"
            )

    def _projected(self, matrix: Array, table_shape: tuple[int, ...]) -> Array:
        """Compute matrix·Σε·matrixᵀ, without forming a diagonal Σε."""
        self._check_shape(table_shape)
        if self._correlated:
            return matrix @ self._spread @ matrix.T
        return (matrix * self._spread.ravel()) @ matrix.T

    def _add_to(self, covariance: Array, table_shape: tuple[int, ...]) -> None:
        self._check_shape(table_shape)
        if self._correlated:
            covariance += self._spread
        else:
            covariance[np.diag_indices_from(covariance)] += self._spread.ravel()


class Gaussian:
    """A Gaussian law over Q-tables. Both arguments become read-only attributes.

    Args:
        mean: [S, A].
        covariance: [SA, SA], with pair (s, a) at index s·A + a. It may be singular, and may be
            given as one number v, for v·I.

    Raises:
        InputError: If a shape is wrong, the covariance is not symmetric and positive
            semidefinite, or there are more than 10,000 pairs.
    """

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        self.mean = read_only(as_array("mean", mean).copy())
        if self.mean.ndim != 2 or self.mean.size == 0:
            raise InputError(f"mean has shape {self.mean.shape}; expected a table [S, A]")
        check_covariance_size(self.mean.size)
        matrix, expected = as_array("covariance", covariance), (self.mean.size,) * 2
        if matrix.ndim == 0:
            self.covariance = read_only(np.diag(np.full(self.mean.size, _as_variances(matrix))))
        elif matrix.shape == expected:
            self.covariance = _as_covariance(matrix)
        else:
            raise InputError(f"covariance has shape {matrix.shape}; expected {expected}")

    def sample(self, num_samples: int, *, rng: np.random.Generator) -> Array:
        """Draw independent tables.

        Args:
            num_samples: N.
            rng: A NumPy generator.

        Returns:
            [N, S, A].

        Raises:
            InputError: If `num_samples` is no whole number of at least 1.
        """
        draws = rng.standard_normal((as_count("num_samples", num_samples), self.mean.size))
        return self.mean + (draws @ square_root(self.covariance).T).reshape(-1, *self.mean.shape)

    def __repr__(self) -> str:
        return f"Gaussian(mean={self.mean!r}, covariance={self.covariance!r})"


def require_gaussian_noise(noise: object) -> None:
    if not isinstance(noise, GaussianNoise):
        raise InputError(
            f"noise is a {type(noise).__name__}; closed forms need GaussianNoise(variance=...) "
            "or GaussianNoise(covariance=...)"
        )


def low_rank_plus_noise(mean: Array, left: Array, core: Array, noise: GaussianNoise) -> Gaussian:
    """Return N(mean, left·core·leftᵀ + Σε), holding only one [SA, SA] array at a time."""
    factor = left @ square_root((core + core.T) / 2)
    covariance = factor @ factor.T
    noise._add_to(covariance, mean.shape)
    # It is a covariance by construction; validating it would cost more than computing it.
    law = Gaussian.__new__(Gaussian)
    law.mean, law.covariance = read_only(mean), read_only(covariance)
    return law


def _as_variances(value: ArrayLike) -> Array:
    variances = as_array("variance", value)
    if variances.ndim not in (0, 2) or variances.size == 0:
        raise InputError(f"variance has shape {variances.shape}; give one number, or [S, A]")
    if variances.min() < 0:
        index = np.unravel_index(variances.argmin(), variances.shape)
        raise InputError(f"{entry_name('variance', index)} is {variances.min():g}; give 0 or more")
    return variances.copy()


def _as_covariance(value: ArrayLike) -> Array:
    matrix = as_array("covariance", value)
    if matrix.ndim != 2 or matrix.shape != matrix.T.shape or matrix.size == 0:
        raise InputError(f"covariance has shape {matrix.shape}; expected a square [SA, SA]")
    check_covariance_size(len(matrix))
    tolerance = _ROUNDING * np.abs(matrix).max()
    row, column = np.unravel_index(np.abs(matrix - matrix.T).argmax(), matrix.shape)
    if abs(matrix[row, column] - matrix[column, row]) > tolerance:
        raise InputError(
            f"covariance[{row}][{column}] differs from covariance[{column}][{row}]; "
            "give a symmetric matrix"
        )
    smallest = np.linalg.eigvalsh(matrix)[0]
    if smallest < -tolerance:
        raise InputError(
            f"covariance has the eigenvalue {smallest:g}; give a positive semidefinite matrix"
        )
    return read_only((matrix + matrix.T) / 2)

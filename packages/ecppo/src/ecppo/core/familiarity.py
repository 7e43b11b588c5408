"""Familiarity ranks a state's novelty among those of the states that training met last.

The novelty is a squared Mahalanobis distance of the networks' inputs plus the critic's variance.
Each covers for the other: LayerNorm hides distance from a critic, and a Gaussian has no holes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Each term is scaled to 1 at this quantile of the late states, and the variance then weighted.
_QUANTILE, _VARIANCE_WEIGHT = 0.99, 0.5
_FOLDS = 4
_MAX_AXES, _STATES_PER_AXIS = 64, 8
# The variance assumed for standardised inputs along a direction in which they never varied.
_MIN_VARIANCE = 1e-4
# Another batch rounds a state's novelty differently, and a state that ranked just above itself
# would lose its whole share, which is large where states repeat.
_ROUNDING = 1e-4


class Distance(NamedTuple):
    """This squared Mahalanobis distance uses probabilistic PCA, so it suits wide inputs too."""

    centre: Any
    scale: Any
    axes: Any
    """The principal axes are the orthonormal columns of [features, R]."""
    precisions: Any
    residual_precision: Any
    """All other directions share this precision."""

    @staticmethod
    def fit(inputs: np.ndarray, rank: int) -> "Distance":
        centre, deviation = inputs.mean(axis=0), inputs.std(axis=0)
        varies = deviation > 1e-6 * abs(centre)
        scale = 1 / np.where(varies, deviation, 0.01 * np.maximum(abs(centre), 1))
        standardised = (inputs - centre) * scale / np.sqrt(len(inputs))
        variances, axes = _principal_axes(standardised, rank)
        others = inputs.shape[1] - rank
        left = ((standardised**2).sum() - variances.sum()) / max(others, 1)
        precisions = 1 / np.maximum(variances, _MIN_VARIANCE)
        return Distance(centre, scale, axes, precisions, np.float64(1 / max(left, _MIN_VARIANCE)))

    def __call__(self, inputs: Any) -> Any:
        standardised = (inputs - self.centre) * self.scale
        along = standardised @ self.axes
        residual = standardised - along @ self.axes.T
        return along**2 @ self.precisions + self.residual_precision * (residual**2).sum(axis=-1)


class Familiarity(NamedTuple):
    distance: Distance | None
    variance_weight: Any
    late_novelties: Any
    """The novelties are sorted, with a NaN for each slot that training has not filled."""

    @staticmethod
    def fit(inputs: np.ndarray, draws: np.ndarray, filled: Any) -> "Familiarity":
        """Fit it to the first `filled` rows of inputs [N, features] and of values [N, K]."""
        size, count = len(inputs), int(filled)
        rank = _rank(*inputs.shape)
        novelties = np.full(size, np.nan)
        inputs, draws = (np.asarray(x[: max(count, _FOLDS)], np.float64) for x in (inputs, draws))
        distance = Distance.fit(inputs, rank)
        # A fit lies nearer to its own states than to new ones of their kind.
        distances, folds = distance(inputs), np.arange(len(inputs)) % _FOLDS
        for fold in range(_FOLDS):
            held_out = Distance.fit(inputs[folds != fold], rank)(inputs[folds == fold])
            distances[folds == fold] = np.maximum(distances[folds == fold], held_out)
        variances = (draws.std(axis=-1) + 0.1 * _ROUNDING * abs(draws).max()) ** 2
        weight = 0.0
        if draws.std(axis=-1).any():
            usual_distance, usual_variance = np.quantile([distances, variances], _QUANTILE, axis=1)
            weight = _VARIANCE_WEIGHT * max(usual_distance, 1.0) / usual_variance
        if count >= _FOLDS:
            novelties[:count] = np.sort(
                distances * (1 + _ROUNDING) + _ROUNDING + weight * variances
            )
        return jax.tree.map(np.float32, Familiarity(distance, weight, novelties))

    @staticmethod
    def shapes(size: int, features: int) -> "Familiarity":
        """Return the shapes of a fit to `size` late states."""
        rank = _rank(size, features)
        shapes = (features,), (features,), (features, rank), (rank,), (), (), (size,)
        *distance, weight, late = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
        return Familiarity(Distance(*distance), weight, late)

    def __call__(self, inputs: jax.Array, draws: jax.Array) -> jax.Array:
        """Return the share of the late states that are at least as novel. It is 0 for a NaN."""
        novelty = self.variance_weight * draws.var(axis=-1)
        if self.distance is not None:
            with jax.default_matmul_precision("highest"):
                novelty += self.distance(inputs)
        count = jnp.sum(~jnp.isnan(self.late_novelties))
        below = jnp.searchsorted(self.late_novelties, novelty)
        return jnp.float32(jnp.maximum(count - below, 0) / count)


def _rank(size: int, features: int) -> int:
    return min(features, _MAX_AXES, size // _STATES_PER_AXIS)


def _principal_axes(rows: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues of rowsᵀ·rows and their vectors. Those of 0 may be left 0."""
    if len(rows) >= rows.shape[1]:
        values, vectors = np.linalg.eigh(rows.T @ rows)
        return values[-rank:], vectors[:, -rank:]
    rows = np.pad(rows, ((0, max(rank - len(rows), 0)), (0, 0)))
    values, vectors = np.linalg.eigh(rows @ rows.T)  # The smaller matrix has the same values.
    values, vectors = values[-rank:], vectors[:, -rank:]
    lengths = np.sqrt(np.where(values > _MIN_VARIANCE, values, np.inf))
    return values, rows.T @ vectors / lengths

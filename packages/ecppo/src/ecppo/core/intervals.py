"""Bootstrap intervals that are the same each time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 9999
_VALUES_AT_ONCE = 2**22


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> Interval:
    """The mean and its percentile bootstrap interval. One value has NaN bounds."""
    return bootstrap_interval([values], np.mean, confidence)


def bootstrap_interval(
    samples: Sequence[ArrayLike], statistic: Callable[..., np.ndarray], confidence: float = 0.95
) -> Interval:
    """`statistic(*samples, axis=-1)` and its interval, with each sample resampled on its own.

    The bounds are NaN if a sample has a single value, which says nothing about its spread.
    """
    from scipy import stats  # Here, since it is slow to import.

    arrays = [np.asarray(sample, np.float64).ravel() for sample in samples]
    sizes = [len(array) for array in arrays]
    if min(sizes, default=0) == 0 or not all(np.isfinite(array).all() for array in arrays):
        return Interval(np.nan, np.nan, np.nan)
    estimate = float(statistic(*arrays, axis=-1))
    if min(sizes) == 1:
        return Interval(estimate, np.nan, np.nan)
    low, high = stats.bootstrap(
        arrays,
        statistic,
        n_resamples=_RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // sum(sizes)),
        vectorized=True,
        axis=-1,
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Interval(estimate, float(low), float(high))

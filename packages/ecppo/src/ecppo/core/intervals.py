"""The bootstrap here has a fixed seed, so its intervals are reproducible."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 9999
_VALUES_AT_ONCE = 2**22


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def mean_interval(values: ArrayLike) -> Interval:
    """Return the mean and its 95% percentile bootstrap interval. One value has NaN bounds."""
    from scipy import stats  # Here, since it is slow to import.

    sample = np.asarray(values, np.float64).ravel()
    if not len(sample) or not np.isfinite(sample).all():
        return Interval(np.nan, np.nan, np.nan)
    if len(sample) == 1:
        return Interval(float(sample[0]), np.nan, np.nan)
    low, high = stats.bootstrap(
        [sample],
        np.mean,
        n_resamples=_RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // len(sample)),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Interval(float(sample.mean()), float(low), float(high))

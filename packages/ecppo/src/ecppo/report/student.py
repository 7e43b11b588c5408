"""95% intervals from Student's t. A bootstrap's would be too narrow for a study's few seeds."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, stats

from ecppo.core.intervals import Interval

UPPER_LEVEL = 0.975


def sum_of_means(samples: Sequence[np.ndarray]) -> Interval:
    """Return Welch's interval for independent samples, with NaN bounds if one has one value."""
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() == 0:
        return Interval(np.nan, np.nan, np.nan)
    estimate = float(sum(sample.mean() for sample in samples))
    if sizes.min() == 1:
        return Interval(estimate, np.nan, np.nan)
    width = half_width(np.array([sample.var(ddof=1) for sample in samples]) / sizes, sizes - 1)
    return Interval(estimate, estimate - width, estimate + width)


def half_width(variances: np.ndarray, freedoms: np.ndarray) -> float:
    """Return the half-width for a sum of independent terms with these variances and freedoms."""
    if (total := variances.sum()) == 0:
        return 0.0
    freedom = 1 / np.sum((variances / total) ** 2 / freedoms)
    return float(stats.t.ppf(UPPER_LEVEL, freedom) * np.sqrt(total))


def ratio_of_sums(above: Mapping[str, np.ndarray], below: Mapping[str, np.ndarray]) -> Interval:
    """Return Fieller's interval for one `sum_of_means` over another that lies above 0.

    It holds each r at which `above - r * below` could be 0. Samples of one name share their seeds.
    """

    def gap(ratio: float) -> Interval:
        terms = (above.get(name, 0) - ratio * below.get(name, 0) for name in {**above, **below})
        return sum_of_means([np.asarray(term) for term in terms])

    denominator = sum_of_means(list(below.values())).estimate
    estimate = gap(0).estimate / denominator
    _, low, high = gap(estimate)
    first_step = (high - low) / denominator
    if not first_step > 1e-9 * (1 + abs(estimate)):  # A single seed, or no spread but rounding.
        return Interval(estimate, estimate - first_step, estimate + first_step)

    def bound(step: float) -> float:
        def slack(ratio: float) -> float:
            return gap(ratio).high if step > 0 else -gap(ratio).low

        while slack(estimate + step) > 0:
            step *= 2
        return optimize.brentq(slack, estimate, estimate + step)

    return Interval(estimate, bound(-first_step), bound(first_step))

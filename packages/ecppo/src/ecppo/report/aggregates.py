"""Statistics across environments, after Agarwal et al. (2021), for unequal numbers of seeds.

Each takes one array of seed scores per environment. Environments weigh the same, and intervals
resample the seeds within each.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from ecppo.core.intervals import Interval, bootstrap_interval


def interquartile_mean(scores: Sequence[np.ndarray]) -> Interval:
    """The mean of the middle half of the weight. A score on a quartile counts in part."""
    weights = np.concatenate([np.full(len(env), 1 / (len(env) * len(scores))) for env in scores])

    def statistic(*samples: np.ndarray, axis: int) -> np.ndarray:
        pooled = np.concatenate(samples, axis)
        order = np.argsort(pooled, axis)
        upper = np.cumsum(weights[order], axis)
        inside = np.clip(upper, 0.25, 0.75) - np.clip(upper - weights[order], 0.25, 0.75)
        return 2 * np.sum(np.take_along_axis(pooled, order, axis) * inside, axis)

    return bootstrap_interval(scores, statistic)


def probability_of_improvement(
    scores: Sequence[np.ndarray], baseline: Sequence[np.ndarray]
) -> Interval:
    """The chance that a seed beats one of the baseline's on a random environment. Ties are half."""

    def wins(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        n, m = own.shape[-1], other.shape[-1]
        ranks = stats.rankdata(np.concatenate([own, other], -1), axis=-1)
        return (ranks[..., :n].sum(-1) - n * (n + 1) / 2) / (n * m)

    def statistic(*samples: np.ndarray, axis: int) -> np.ndarray:
        pairs = zip(samples[: len(scores)], samples[len(scores) :], strict=True)
        return np.mean([wins(own, other) for own, other in pairs], axis=0)

    return bootstrap_interval([*scores, *baseline], statistic)

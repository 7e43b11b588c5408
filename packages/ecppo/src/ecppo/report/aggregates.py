"""Statistics across environments, after Agarwal et al. (2021), for unequal numbers of seeds.

Each takes one array of seed scores per environment. Environments weigh the same, and the 95%
intervals are over seeds. They have NaN bounds if an environment has a single seed.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, stats

from ecppo.core.intervals import Interval
from ecppo.report.student import UPPER_LEVEL, half_width


def interquartile_mean(scores: Sequence[np.ndarray]) -> Interval:
    """Return the mean of the middle half of the weight, for scores from 0 to 1.

    A score on a quartile counts in part. As in Yuen's test, the variance is that of the scores
    clipped to the quartiles, and only the middle half gives degrees of freedom.
    """
    sizes, pooled = np.array([len(env) for env in scores]), np.concatenate(scores)
    order = np.argsort(pooled)
    weights = np.repeat(1 / (sizes * len(scores)), sizes)[order]
    upper = np.cumsum(weights)
    inside = np.clip(upper, 0.25, 0.75) - np.clip(upper - weights, 0.25, 0.75)
    estimate = float(2 * pooled[order] @ inside)
    if sizes.min() == 1:
        return Interval(estimate, np.nan, np.nan)
    counted = inside > 1e-12
    quartiles = pooled[order][counted][[0, -1]]
    variances = np.array([np.clip(env, *quartiles).var(ddof=1) for env in scores]) / sizes
    freedoms = np.maximum(weights[counted].sum() * sizes - 1, 1)
    width = half_width(variances * (2 / len(scores)) ** 2, freedoms)
    return Interval(estimate, max(estimate - width, 0), min(estimate + width, 1))


def probability_of_improvement(
    scores: Sequence[np.ndarray], baseline: Sequence[np.ndarray]
) -> Interval:
    """Return the chance that a seed beats a baseline's on a random environment. Ties count half.

    The interval is Newcombe's: each chance that lies near the estimate by its own variance, as
    Hanley and McNeil give it. So a few seeds that all win still leave a slack.
    """
    pairs = [(own[:, None], other) for own, other in zip(scores, baseline, strict=True)]
    estimate = float(np.mean([((a > b) + (a == b) / 2).mean() for a, b in pairs]))
    n, m = np.array([(len(own), len(other)) for own, other in pairs]).T
    if min(*n, *m) == 1:
        return Interval(estimate, np.nan, np.nan)

    half_a_pair = 0.5 / np.max(n * m) / len(pairs)  # The estimate moves in whole pairs.

    def slack(chance: float) -> float:
        shared = ((n + m) / 2 - 1) * ((1 - chance) / (2 - chance) + chance / (1 + chance))
        variance = chance * (1 - chance) * np.sum((1 + shared) / (n * m)) / len(pairs) ** 2
        reach = stats.norm.ppf(UPPER_LEVEL) * np.sqrt(variance) + half_a_pair
        return reach - abs(chance - estimate)

    low, high = (
        end if slack(end) >= 0 else optimize.brentq(slack, estimate, end) for end in (0, 1)
    )
    return Interval(estimate, low, high)

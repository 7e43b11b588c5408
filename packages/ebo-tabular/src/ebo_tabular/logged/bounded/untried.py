"""What is assumed of the pairs that a log never tried, and when an interval rests on them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# With this discounted chance of meeting an untried pair, a value depends on what that is worth.
_NOTABLE_REACH = 0.05


class Untried(NamedTuple):
    """This is what the user knows of an untried pair's Q-value. At most one field is given."""

    prior: tuple[float, float] | None = None  # the mean and deviation of a normal distribution
    limits: tuple[float, float] | None = None

    @property
    def is_unknown(self) -> bool:
        return self.prior is None and self.limits is None


def bounds(lows: NDArray, highs: NDArray, spread: float, level: float) -> tuple[NDArray, NDArray]:
    """Bound an untried pair's value by those of the tried ones, [pairs, ...].

    Few pairs show little of the range, so it is widened by two of the mean gaps between them.
    """
    tail = (1 - level) / 5
    low, high = np.quantile(lows, tail, axis=0), np.quantile(highs, 1 - tail, axis=0)
    margin = 2 * np.maximum(np.ptp((lows + highs) / 2, axis=0), spread) / len(lows)
    return low - margin, high + margin


def rests_on_untried(reach: NDArray, width: float, error: NDArray) -> NDArray[np.bool_]:
    """Tell where untried pairs are met often, or move a value by more than its standard error.

    `reach` is the discounted chance of meeting one, and `width` the distance between `bounds`.
    """
    return (reach >= _NOTABLE_REACH) | (reach * width > error + 1e-9 * width)

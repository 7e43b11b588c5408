"""The averages of the pairs that a log tried, and how far each may be from the truth."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ebo_tabular.logged.horizon import value_range
from ebo_tabular.logged.reading.transitions import ENDED, Transitions

# The rows' worth of pooled variance that each pair gets, if the residuals are normal.
_PRIOR_ROWS = 2
# Errors are propagated to first order and without skew, which alone covers a little too rarely.
_MARGIN = 1.08
_ROUNDING = 1e-9


class Noise(NamedTuple):
    """Noise is the error in each pair's backup of given values."""

    std: NDArray
    degrees: float  # of freedom, of the pooled variance
    spread: float  # of all rows' targets
    residuals: NDArray  # of the rows, in units of the spread
    pooled: float  # their variance


class LoggedPairs:
    def __init__(self, log: Transitions, gamma: float) -> None:
        self.log, self.gamma = log, gamma
        self.shape = num_states, num_actions = len(log.states), len(log.actions)
        keys, self.of_row, self.visits = np.unique(
            log.state * num_actions + log.action, return_inverse=True, return_counts=True
        )
        self.state, self.action = np.divmod(keys, num_actions)
        self.rewards = self._total(log.reward) / self.visits
        self.ends = self._total(log.next_state == ENDED) > 0
        going_on = log.next_state != ENDED
        pair = self.of_row[going_on]
        # γ·T, without the probability that the episode ends.
        self.successors = sparse.csr_array(
            (gamma / self.visits[pair], (pair, log.next_state[going_on])), (len(keys), num_states)
        )
        self.value_range = value_range(log, gamma)

    def table(self, values: NDArray, untried: NDArray | float = 0) -> NDArray:
        """Make a table [S, A] from a value for each tried pair."""
        table = np.full(self.shape, untried, values.dtype)
        table[self.state, self.action] = values
        return table

    def by_state(self, weights: NDArray) -> sparse.csr_array:
        """Make the matrix [S, pairs] that takes a weighted sum of each state's pairs."""
        pairs = np.arange(len(weights))
        return sparse.csr_array((weights, (self.state, pairs)), (self.shape[0], len(pairs)))

    def backup(self, values: NDArray) -> NDArray:
        return self.rewards + self.successors @ values

    def targets(self, values: NDArray) -> NDArray:
        return self.log.reward + self.gamma * np.append(values, 0)[self.log.next_state]

    def backup_error(self, values: NDArray, rows: NDArray[np.bool_]) -> NDArray:
        """Measure how far each pair's mean target in some of its rows lies above that in all."""
        return self._total(rows * self.targets(values)) / self._total(rows) - self.backup(values)

    def noise(self, values: NDArray) -> Noise:
        """Estimate standard errors from each pair's residuals, moderated by those of all pairs."""
        targets = self.targets(values)
        spread = spread_of(targets)
        residuals = (targets - self.backup(values)[self.of_row]) / spread
        squares, n = self._total(residuals**2), self.visits
        # One imagined residual as large as the spread, so that repeats never prove certainty.
        degrees = (n - 1).sum() + 1
        pooled = (squares.sum() + 1) / degrees
        fourth = self._total(residuals**4) @ (n / np.maximum(n - 1, 1))
        kurtosis = (fourth + 1) / degrees / pooled**2
        # Where large residuals are rare, as clicks are, a pair needs many rows to show it has none.
        prior_rows = max(_PRIOR_ROWS, kurtosis - 1)
        # Rare pairs may be the noisier ones, and would hardly count in an average over rows.
        pooled = max(pooled, (squares / (n + 1)).sum() / (((n - 1) / (n + 1)).sum() or 1))
        variance = np.maximum(
            *((squares + rows * pooled) / (n - 1 + rows) for rows in (_PRIOR_ROWS, prior_rows))
        )
        std = _MARGIN * spread * np.sqrt(variance / n)
        return Noise(std, 2 + 2 * degrees / prior_rows, spread, residuals, pooled)

    def correlation(self, first: Noise, second: Noise) -> NDArray:
        """Correlate each pair's errors in two backups, which share their rows."""

        def moderated(a: Noise, b: Noise) -> NDArray:
            products = self._total(a.residuals * b.residuals)
            return products + _PRIOR_ROWS * (products.sum() + 1) / ((self.visits - 1).sum() + 1)

        scale = np.sqrt(moderated(first, first) * moderated(second, second))
        return moderated(first, second) / scale

    def _total(self, of_rows: NDArray) -> NDArray:
        return np.bincount(self.of_row, of_rows, len(self.visits))


def spread_of(targets: NDArray) -> float:
    """Identical targets show no scale, so their size stands in for one, or else 1."""
    spread, size = float(targets.std()), float(np.abs(targets).max())
    return spread if spread > _ROUNDING * size else size or 1.0

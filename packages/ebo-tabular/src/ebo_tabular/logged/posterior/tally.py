"""All that the posterior needs to know of a log, in a size that does not grow with it."""

import numpy as np
from numpy.typing import NDArray


class Tally:
    """Counts of outcomes and moments of rewards. Pair (s, a) has the index a·S + s.

    The arrays of rewards are [2, pairs]: first the rows that continue, then those that end.
    """

    def __init__(self, num_states: int, num_actions: int) -> None:
        self.shape = num_actions, num_states
        self.outcomes = np.zeros((num_actions * num_states, num_states + 1), np.int32)
        # The last two are the sums of squared and cubed deviations from the mean.
        self.rows, self.mean, self.squares, self.cubes = np.zeros((4, 2, len(self.outcomes)))
        self.lowest, self.highest = np.full(2, np.inf), np.full(2, -np.inf)

    @property
    def visits(self) -> NDArray[np.float64]:
        return self.rows[0] + self.rows[1]

    def add(self, state: NDArray, action: NDArray, reward: NDArray, next_state: NDArray) -> None:
        """Count more rows. A `next_state` of -1 ends the episode, and indexes the last outcome."""
        pair, ended = action * self.shape[1] + state, (next_state < 0).astype(np.intp)
        np.add.at(self.outcomes, (pair, next_state), 1)
        np.minimum.at(self.lowest, ended, reward)
        np.maximum.at(self.highest, ended, reward)
        cell = ended * len(self.outcomes) + pair

        def total(values: NDArray | None) -> NDArray:
            return np.bincount(cell, values, self.rows.size).reshape(self.rows.shape)

        rows = self.rows + total(None)
        shift = total(reward - self.mean.ravel()[cell]) / np.maximum(rows, 1)
        self.mean += shift
        # Centre the earlier rows' sums on the new mean, and then add the new rows.
        deviation = reward - self.mean.ravel()[cell]
        self.cubes += total(deviation**3) - shift * (3 * self.squares + self.rows * shift**2)
        self.squares += total(deviation**2) + self.rows * shift**2
        self.rows = rows

"""The fixed point of the projected Bellman operator, and its law when each row's noise is frozen.

With features Φ of the rows and Φ' of what follows them, the weights solve `A·θ = Φᵀ(r + ε)`, where
`A = Φᵀ(Φ - γΦ')`. That is LSTD.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Block(NamedTuple):
    """A block holds some of the rows."""

    features: NDArray  # Φ, [n, d]
    differences: NDArray  # Φ - γΦ', with no Φ' where the episode ends
    rewards: NDArray


class Solution(NamedTuple):
    weights: NDArray
    response: NDArray  # of the weights to Φᵀr
    unknown: NDArray  # the part of any true weights that the rows do not recover
    inflation: float  # of the residuals, which the fit has made too small

    def projected_noise(self, block: Block, signs: NDArray) -> NDArray:
        """Compute Φᵀε [draw, d], where a row's noise is its residual times its signs [draw, n]."""
        residuals = self.inflation * (block.rewards - block.differences @ self.weights)
        unit = abs(residuals).max() or 1  # keeps any rewards within float32
        noise = signs * (residuals / unit).astype(np.float32)
        return unit * (noise @ block.features.astype(np.float32)).astype(np.float64)


class Moments:
    def __init__(self, blocks: Iterable[Block], size: int) -> None:
        self.gram, self._system = np.zeros((2, size, size))
        self._rewards, self._rows = np.zeros(size), 0
        for features, differences, rewards in blocks:
            self.gram += features.T @ features
            self._system += features.T @ differences
            self._rewards += features.T @ rewards
            self._rows += len(rewards)

    def fixed_point(self, ridge: NDArray) -> Solution:
        """Off the logged policy the operator need not contract, and this can then be far off."""
        return self._solution(np.linalg.inv(self._system + np.diag(ridge)))

    def least_residual(self, ridge: NDArray, penalty: NDArray) -> Solution:
        """Minimise the projected residual plus a penalty. This is stable, but shrinks more."""
        projected = np.linalg.solve(self.gram + np.diag(ridge), self._system).T
        return self._solution(
            np.linalg.solve(projected @ self._system + np.diag(penalty), projected)
        )

    def _solution(self, response: NDArray) -> Solution:
        recovered = response @ self._system
        inflation = np.sqrt(self._rows / np.clip(self._rows - recovered.trace(), 1, self._rows))
        unknown = np.eye(len(response)) - recovered
        return Solution(response @ self._rewards, response, unknown, inflation)

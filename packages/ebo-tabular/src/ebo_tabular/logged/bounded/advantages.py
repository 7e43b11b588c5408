"""How far the actions of one state differ, which says how much of a lead is noise.

A pair's Q-value is its state's unknown level, plus a slope times the logarithm of its visits, plus
an effect of its action in all states, plus one of its own. Both effects are N(0, τ²). The slope is
there because loggers prefer good actions. Nothing is assumed of the levels, so no state is drawn
towards another.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ebo_tabular.logged.bounded.pairs import LoggedPairs

_GRID_SIZE = 40
_BATCH_ENTRIES = 2**17
# The regression's cost grows with the square of their number.
_MOST_ACTION_EFFECTS = 100
# Some pooling gives every policy a way out of every loop, which γ = 1 needs.
LEAST_POOLING = 1e-9


class Shrinkage(NamedTuple):
    """In these draws Q is (1 - pooling)·own backup + pooling·the state's mean backup + shift."""

    pooling: NDArray  # [pairs, draw]
    shift: NDArray  # [pairs, draw]
    untried_mean: NDArray  # the shift of a state's untried pairs, [S, draw]
    untried_std: NDArray  # their spread around it


class Advantages:
    """Inside, the unit is the targets' spread, and a last axis runs over τ or over draws."""

    def __init__(self, pairs: LoggedPairs, values: NDArray, has_slope: bool = True) -> None:
        self._state, self.noise = pairs.state, pairs.noise(values)
        backups = pairs.backup(values)[:, None] / self.noise.spread
        # A pair's own variance often rises with its mean, so weights by it would favour low means.
        self._variance = self.noise.pooled / pairs.visits[:, None]
        self._own_variance = (self.noise.std[:, None] / self.noise.spread) ** 2
        self._taus = np.geomspace(np.sqrt(self._variance.min()) / 10, 10, _GRID_SIZE)
        self._precision = 1 / (self._variance + self._taus**2)
        self._total = pairs.by_state(np.ones(len(backups)))
        self._is_left = self._total.sum(axis=1) > 0
        self._level_precision = np.where(self._is_left[:, None], self._total @ self._precision, 1)

        effects = pairs.shape[1] if pairs.shape[1] <= _MOST_ACTION_EFFECTS else 0
        log_visits = has_slope * np.log(2 * pairs.visits + 1)
        self._design = np.c_[log_visits, pairs.action[:, None] == range(effects)]
        batches = np.clip(_GRID_SIZE * self._design.size // _BATCH_ENTRIES, 1, _GRID_SIZE)
        fits = (self._regress(backups, at) for at in np.array_split(range(_GRID_SIZE), batches))
        self._coefficients, self._factors, deviance = map(np.concatenate, zip(*fits, strict=True))
        # The prior of τ is half-Cauchy.
        self._chances = softmax(np.log(self._taus / (1 + self._taus**2)) - deviance / 2)
        self._median = median = self._chances.cumsum().searchsorted([0.5])

        residuals = self._centred(backups - self._design @ self._coefficients[median].T, median)
        self._gaps = residuals**2 / pairs.visits[:, None]
        shares = self._precision[:, median] / self._level_precision[:, median][self._state]
        self.averaging = pairs.by_state(shares[:, 0])
        self._level_shift = self._means(backups, np.arange(_GRID_SIZE)) - self.averaging @ backups

    def _means(self, values: NDArray, at: NDArray) -> NDArray:
        """Average values [pairs, ...] over each state, weighted as the τ at those indices asks."""
        return self._total @ (self._precision[:, at] * values) / self._level_precision[:, at]

    def _centred(self, values: NDArray, at: NDArray) -> NDArray:
        return values - self._means(values, at)[self._state]

    def _regress(self, backups: NDArray, at: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Give each τ's coefficients, a root of their covariance, and -2 log of its likelihood."""
        columns = np.hstack([backups, self._design])[:, None]
        weights = self._precision[:, at, None]
        totals = self._total @ (weights * columns).reshape(len(columns), -1)
        means = totals.reshape(len(totals), len(at), -1) / self._level_precision[:, at, None]
        centred = (np.sqrt(weights) * (columns - means[self._state])).swapaxes(0, 1)
        products = centred.mT @ centred
        size = self._design.shape[1]
        prior = np.where(np.arange(size) == 0, 1, self._taus[at, None] ** -2)
        roots = np.linalg.cholesky(products[:, 1:, 1:] + prior[..., None] * np.eye(size))
        factors = np.linalg.inv(roots).mT
        whitened = products[:, :1, 1:] @ factors
        deviance = (
            products[:, 0, 0]
            - (whitened**2).sum(axis=(1, 2))
            + np.log(roots.diagonal(axis1=1, axis2=2) ** 2 / prior).sum(axis=1)
            + np.log(self._level_precision[:, at]).sum(axis=0)
            - np.log(self._precision[:, at]).sum(axis=0)
        )
        return (factors @ whitened.mT)[..., 0], factors, deviance

    def typical(self) -> Shrinkage:
        return self._shrinkage(self._median, np.zeros)

    def draw(self, rng: np.random.Generator, size: int, inflation: float = 1) -> Shrinkage:
        scale = inflation * np.sqrt(self.noise.degrees / rng.chisquare(self.noise.degrees, size))
        chosen = rng.choice(_GRID_SIZE, size, p=self._chances)
        return self._shrinkage(chosen, lambda shape: scale * rng.standard_normal(shape))

    def _shrinkage(self, chosen: NDArray, normal: Callable[[tuple], NDArray]) -> Shrinkage:
        tau, unit = self._taus[chosen], self.noise.spread
        coefficients = self._coefficients[chosen].T
        coefficients += np.einsum("dij,jd->id", self._factors[chosen], normal(coefficients.shape))
        level = self._level_shift[:, chosen]
        level += normal(level.shape) / np.sqrt(self._level_precision[:, chosen])
        pooling = np.maximum(self._variance / (self._variance + tau**2), LEAST_POOLING)
        shift = pooling * (level[self._state] + self._centred(self._design @ coefficients, chosen))
        # That of a mixture of the pair's own rows and the others', so a far outlier stays in doubt.
        variance = self._own_variance + pooling * (self._variance - self._own_variance + self._gaps)
        shift += np.sqrt((1 - pooling) * variance) * normal(shift.shape)
        # That the logger never chose a pair may count against it, but never in its favour.
        untried = level - coefficients[0].clip(0) * self._means(self._design[:, :1], chosen)
        # The level of a state that the log never leaves already spans all the targets.
        return Shrinkage(pooling, unit * shift, unit * untried, unit * np.outer(self._is_left, tau))

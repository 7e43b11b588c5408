"""The posterior over each pair's mean reward, which borrows from the other pairs.

A pair with n rows has the law (1-λ)·F + λ·G, where F is that of its own rewards, G that of all
pairs' rewards, and λ = κ/(n + κ). The pooling strength κ is learned: it is large where the pairs'
means differ by no more than noise. Without that shrinkage the luckiest action would look best.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ebo_tabular.logged.posterior.tally import Tally

STRENGTHS = np.geomspace(0.01, 1e4, 40)
_SKEW_RANGE = 0.01, 20


class RewardPosterior:
    """Rows that end an episode often pay differently, so they are pooled apart from the rest."""

    def __init__(self, tally: Tally) -> None:
        kinds = [kind for kind in (0, 1) if tally.rows[kind].any()]
        self._parts: list[_Normal | _Pooled]
        if not kinds or tally.lowest.min() == tally.highest.max():
            # Identical rewards show no scale, so their size stands in for one, or else 1.
            reward = tally.lowest.min() if kinds else 0.0
            self._parts = [_Normal(reward, (abs(reward) or 1) / (tally.visits + 1))]
        else:
            self._parts = [
                _Normal(tally.lowest[kind], np.zeros(len(tally.outcomes)))
                if tally.lowest[kind] == tally.highest[kind]
                else _Pooled(tally, kind)
                for kind in kinds
            ]

    def mean(self, ending: NDArray) -> NDArray:
        """The mean rewards, given each pair's probability of ending the episode, [1, pairs]."""
        return _mix([part.mean() for part in self._parts], ending)

    def draw(self, rng: np.random.Generator, ending: NDArray) -> NDArray:
        """One draw for each row of `ending`, [batch, pairs]."""
        return _mix([part.draw(rng, len(ending)) for part in self._parts], ending)


def _mix(parts: list[NDArray], ending: NDArray) -> NDArray:
    return parts[0] + ending * (parts[-1] - parts[0])


class _Normal:
    def __init__(self, centre: float, spread: NDArray) -> None:
        self._centre, self._spread = centre, spread

    def mean(self) -> NDArray:
        return np.full(len(self._spread), self._centre)

    def draw(self, rng: np.random.Generator, size: int) -> NDArray:
        return self._centre + self._spread * rng.standard_normal((size, len(self._spread)))


class _Pooled:
    def __init__(self, tally: Tally, kind: int) -> None:
        # In units of the rewards' range, their third powers neither overflow nor vanish.
        self._origin, self._unit = tally.lowest[kind], tally.highest[kind] - tally.lowest[kind]
        self._rows = rows = tally.rows[kind]
        self._own = np.where(rows > 0, tally.mean[kind] - self._origin, 0) / self._unit
        squares = tally.squares[kind] / self._unit / self._unit
        cubes = tally.cubes[kind] / self._unit / self._unit / self._unit
        self._second, self._third = squares / np.maximum(rows, 1), cubes / np.maximum(rows, 1)

        # The marginal likelihood of each κ under a normal model, with the prior κ^(-1/2).
        seen, own = rows[rows > 0], self._own[rows > 0]
        shrink = STRENGTHS[:, None] / (seen + STRENGTHS[:, None])
        self._total = shrink @ seen
        self._centre = shrink @ (seen * own) / self._total
        scatter = squares.sum() + (shrink * (own - self._centre[:, None]) ** 2) @ seen
        self._weights = softmax(
            (np.log(shrink).sum(axis=1) - np.log(STRENGTHS * self._total)) / 2
            - (seen.sum() - 1) / 2 * np.log(scatter)
        )

    def mean(self) -> NDArray:
        shrink = STRENGTHS[:, None] / (self._rows + STRENGTHS[:, None])
        means = self._own + shrink * (self._centre[:, None] - self._own)
        return self._origin + self._unit * (self._weights @ means)

    def draw(self, rng: np.random.Generator, size: int) -> NDArray:
        """A shifted gamma law with the three moments that a Bayesian bootstrap's mean has."""
        chosen = rng.choice(len(STRENGTHS), size, p=self._weights)
        distinct, index = np.unique(chosen, return_inverse=True)
        mean, spread, skew, shared = (table[index] for table in self._moments(distinct))
        shape = 4 / np.clip(abs(skew), *_SKEW_RANGE) ** 2
        own = (rng.standard_gamma(shape) - shape) / np.copysign(np.sqrt(shape), skew)
        draws = mean + spread * own + shared * rng.standard_normal((size, 1))
        return self._origin + self._unit * draws

    def _moments(self, chosen: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Mean, deviation and skew for each κ, and the deviation that G's own mean adds."""
        kappa, total, centre = (x[chosen, None] for x in (STRENGTHS, self._total, self._centre))
        count = self._rows + kappa
        shrink = kappa / count
        gap, share = self._own - centre, self._rows * shrink / total
        own_second, own_third = _about(self._second, self._third, gap)
        all_second = (share * own_second).sum(axis=1, keepdims=True)
        all_third = (share * own_third).sum(axis=1, keepdims=True)

        own = _about(self._second, self._third, shrink * gap)
        pooled = _about(all_second, all_third, (shrink - 1) * gap)
        second, third = (a + shrink * (b - a) for a, b in zip(own, pooled, strict=True))
        spread = np.sqrt(second / (count + 1))
        skew = 2 * third / ((count + 1) * (count + 2)) / np.maximum(spread**3, 1e-300)
        shared = shrink * np.sqrt(kappa * all_second / ((kappa + 1) * total))
        return self._own - shrink * gap, spread, skew, shared


def _about(second: NDArray, third: NDArray, offset: NDArray) -> tuple[NDArray, NDArray]:
    """A law's second and third moments about the point `offset` below its mean."""
    return second + offset**2, third + offset * (3 * second + offset**2)

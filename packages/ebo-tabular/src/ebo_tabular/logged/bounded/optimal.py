"""Optimal Q-values, and each action's chance of being the best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ebo_tabular.logged.bounded.advantages import Advantages, Shrinkage
from ebo_tabular.logged.bounded.pairs import LoggedPairs, bounds
from ebo_tabular.logged.bounded.planning import Backups, Planner

_REFITS = 3
_PILOT_DRAWS = 32
# Values in one table of a batch of draws, so that a sweep stays in the cache.
_BATCH_ENTRIES = 2**17
# The residual that a solve may leave, as a share of the error in the log's mean backup.
_TOLERANCE = 0.02


class QValues(NamedTuple):
    """Tables [S, A]."""

    mean: NDArray
    std: NDArray
    lower: NDArray
    upper: NDArray
    probability_best: NDArray


class Model:
    """The backups, with errors as large as they are at given values.

    With `prior`, a mean and a deviation, each untried pair's Q-value has that normal law.
    """

    def __init__(
        self,
        pairs: LoggedPairs,
        values: NDArray,
        untried: NDArray,
        prior: tuple[float, float] | None,
        has_slope: bool = True,
    ) -> None:
        self._pairs, self._untried, self._prior, self.values = pairs, untried, prior, values
        self._advantages = Advantages(pairs, values, has_slope)
        self.noise = self._advantages.noise
        self._tolerance = _TOLERANCE / np.hypot.reduce(1 / self.noise.std)
        self.every = self.planner(np.arange(len(pairs.state) + len(untried)))

    def planner(self, options: NDArray) -> Planner:
        return Planner(self._pairs, self._advantages.averaging, options, self._tolerance)

    def typical(self) -> Backups:
        return self._backups(self._advantages.typical(), 0)

    def draw(self, rng: np.random.Generator, size: int, inflation: float = 1) -> list[Backups]:
        """With any one of each state's untried pairs, and with the luckiest of them."""
        shrinkage = self._advantages.draw(rng, size, inflation)
        shares = rng.random((len(self._untried), size)).clip(1e-9, 1 - 1e-9)
        both = shares, shares ** (1 / self._untried.clip(1)[:, None])
        return [
            self._backups(shrinkage, (1 if self._prior else inflation) * ndtri(x)) for x in both
        ]

    def _backups(self, shrinkage: Shrinkage, deviations: NDArray | float) -> Backups:
        """`deviations` [S, draw] place each state's untried option within its law."""
        pooling, shift, mean, std = shrinkage
        ones, (lowest, highest) = np.ones_like(mean), self._pairs.value_range
        untried = mean + std * deviations
        if self._prior is not None:
            untried = ones * (self._prior[0] + self._prior[1] * deviations)
            lowest, highest = min(lowest, untried.min()), max(highest, untried.max())
        return Backups(
            own=np.vstack([1 - pooling, 0 * ones]),
            pooled=np.vstack([pooling, ones * (self._prior is None)]),
            shift=np.vstack([shift, untried]),
            floor=lowest * ones,
            ceiling=highest * ones,
        )


class OptimalValues:
    def __init__(
        self,
        pairs: LoggedPairs,
        available: NDArray[np.bool_],
        prior: tuple[float, float] | None,
        level: float,
        seed: int,
    ) -> None:
        self._pairs, self._available, self._prior, self._level = pairs, available, prior, level
        self._rng = np.random.default_rng(seed)
        self._untried = (available & (pairs.table(pairs.visits) == 0)).sum(axis=1)
        tried = available[pairs.state, pairs.action]
        self._is_blind = np.bincount(pairs.state, tried, len(available)) == 0
        offered = np.flatnonzero(np.append(tried, self._untried))
        # Without a prior, a plan takes an untried pair only where there is no other.
        planned = offered if prior else np.flatnonzero(np.append(tried, self._is_blind))
        # The luckiest of this many errors is about so many of their deviations.
        self._luck = np.sqrt(2 * np.log(len(tried)))

        # The backups' errors depend on the values, and the values on how far errors are shrunk.
        self.values = np.zeros(len(available))
        for _ in range(_REFITS):
            self._model = model = Model(pairs, self.values, self._untried, prior)
            planner, typical = model.planner(planned), model.typical()
            wary = self._penalised(typical, self._luck)
            choice = planner.choices(wary, planner.solve(wary, self.values))
            self._recommended = model.planner(choice[:, 0])
            self.values = self._recommended.solve(typical, self.values)[:, 0]
        self._centre = model.every.q_values(typical, self.values[:, None])

        # Errors can grow with the values, as an episode's end costs more the more it forgoes.
        pilot = model.planner(offered).solve(model.draw(self._rng, _PILOT_DRAWS)[1], self.values)
        high = np.quantile(pilot, (1 + level) / 2, axis=1)
        self._hopeful = Model(pairs, high, self._untried, prior)
        self._hopeful_offered = self._hopeful.planner(offered)

        # A slope would rank the actions of all states by how often they were logged, rare ones too.
        self._ranking = Model(pairs, self.values, self._untried, prior, has_slope=False)
        self._planned, self._offered = map(self._ranking.planner, (planned, offered))
        # A ranking also picks up the luck of the states that follow, which nothing shrinks.
        self._inflation = 1 + np.average(pairs.successors.sum(axis=1), weights=pairs.visits)

    def _penalised(self, backups: Backups, deviations: NDArray | float) -> Backups:
        noise = self._model.noise
        blind = noise.spread * self._is_blind * (self._prior is None)
        return backups._replace(
            shift=backups.shift - deviations * np.append(noise.std, blind)[:, None]
        )

    def _draw_ends(self, size: int) -> tuple[NDArray, NDArray]:
        """Low and high Q-values [options, draw]."""
        (wary, _), (any_one, hopeful) = (
            x.draw(self._rng, size) for x in (self._model, self._hopeful)
        )
        # The low end comes from one fixed policy, whose Q-values are never above the optimal ones.
        low = self._recommended.solve(wary, self.values)
        if self._prior is None and self._untried.any():
            q = self._model.every.q_values(wary, low)[: len(self._pairs.state)]
            worst, best = bounds(q, q, self._model.noise.spread, self._level)
            floor = np.where(self._untried[:, None] > 0, best, hopeful.floor)
            hopeful = hopeful._replace(floor=floor, ceiling=np.maximum(hopeful.ceiling, best))
            if self._is_blind.any():
                floor, ceiling = (np.where(self._is_blind[:, None], worst, x) for x in wary[3:])
                low = self._recommended.solve(wary._replace(floor=floor, ceiling=ceiling), low)
        high = self._hopeful_offered.solve(hopeful, self._hopeful.values)
        return self._model.every.q_values(wary, low), self._hopeful.every.q_values(any_one, high)

    def _draw_winners(self, size: int) -> NDArray:
        """Each state's best option [S, draw]."""
        backups = self._ranking.draw(self._rng, size, self._inflation)[1]
        # A plan heads for the states that were lucky in the log. How much of their lead is luck is
        # not known, so each draw takes off its own share.
        wary = self._penalised(backups, self._luck * self._rng.random(size))
        return self._offered.choices(backups, self._planned.solve(wary, self.values))

    def summarise(self, count: int, on_progress: Callable[[int], object]) -> QValues:
        level, unit = self._level, self._model.noise.spread
        options, tried, centre = len(self._centre), len(self._pairs.state), self._centre[:, 0]
        (lows, highs), wins = np.empty((2, options, count), np.float32), np.zeros(options)
        batch = max(16, _BATCH_ENTRIES // options)
        for first in range(0, count, batch):
            size = min(batch, count - first)
            at, draws = slice(first, first + size), self._draw_ends(size)
            lows[:, at], highs[:, at] = ((q - self._centre) / unit for q in draws)
            wins += np.bincount(self._draw_winners(size).ravel(), minlength=options)
            on_progress(size)
        wins[tried:] /= self._untried.clip(1)
        # As if the value lay anywhere between a draw's two ends.
        gaps = highs.mean(axis=1) - lows.mean(axis=1)
        std = unit * np.hypot(lows.std(axis=1), gaps / np.sqrt(12)).astype(float)
        lower, upper = (
            centre + unit * np.quantile(draws, share, 1, overwrite_input=True).astype(float)
            for draws, share in ((lows, (1 - level) / 2), (highs, (1 + level) / 2))
        )
        if self._prior is None:
            lower, upper = np.clip([lower, upper], *self._pairs.value_range)
            worst, best = bounds(lower[:tried], upper[:tried], unit, level)
            lower[tried:], upper[tried:] = lower[tried:].clip(max=worst), upper[tried:].clip(best)
        tables = [self._table(x, np.nan) for x in (centre.clip(lower, upper), std, lower, upper)]
        return QValues._make([*tables, self._table(wins / count, 0)])

    def _table(self, of_options: NDArray, ruled_out: float) -> NDArray:
        tried = len(self._pairs.state)
        table = self._pairs.table(of_options[:tried], of_options[tried:, None])
        return np.where(self._available, table, ruled_out)

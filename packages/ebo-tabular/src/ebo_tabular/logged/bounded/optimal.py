"""Optimal Q-values, and each action's chance of being the best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.bounded.greedy import Model, PessimisticPlan
from ebo_tabular.logged.bounded.pairs import LoggedPairs
from ebo_tabular.logged.bounded.planning import Backups
from ebo_tabular.logged.bounded.untried import Untried, bounds, rests_on_untried

_PILOT_DRAWS = 32
# Values in one table of a batch of draws, so that a sweep stays in the cache.
_BATCH_ENTRIES = 2**17
_REACH_TOLERANCE = 1e-6
# Rare events that a short log missed skew the backups' errors, and shrinkage hides small leads.
_MARGIN = 1.2


class QValues(NamedTuple):
    """Each field is a table [S, A]."""

    mean: NDArray
    std: NDArray
    lower: NDArray
    upper: NDArray
    probability_best: NDArray


class OptimalValues:
    def __init__(
        self,
        pairs: LoggedPairs,
        available: NDArray[np.bool_],
        assumed: Untried,
        level: float,
        seed: int,
    ) -> None:
        self._pairs, self._available, self._assumed, self._level = pairs, available, assumed, level
        self._prior, self._rng = assumed.prior, np.random.default_rng(seed)
        self.plan = plan = PessimisticPlan(pairs, available, assumed.prior)
        self._model, self._recommended = plan.model, plan.model.planner(plan.choice)

        # Errors can grow with the values, as an episode's end costs more the more it forgoes.
        pilot = self._model.draw(self._rng, _PILOT_DRAWS)[1]
        values = self._model.planner(plan.offered).solve(pilot, plan.values)
        high = np.quantile(values, (1 + level) / 2, axis=1)
        self._optimistic = Model(pairs, high, plan.untried, assumed.prior)
        self._maximiser = self._optimistic.planner(plan.offered)

        self._ranking = plan.without_slope
        self._planned, self._offered = map(self._ranking.planner, (plan.planned, plan.offered))
        # A ranking also picks up the errors of the states that follow, which nothing shrinks.
        self._inflation = 1 + np.average(pairs.successors.sum(axis=1), weights=pairs.visits)

    def _with_untried(self, backups: Backups, untried_value: NDArray | float) -> Backups:
        """Set every untried option to a given Q-value."""
        tried = len(self._pairs.state)
        own, pooled, shift, floor, ceiling = backups
        pooled, shift = pooled.copy(), shift.copy()
        pooled[tried:], shift[tried:] = 0, untried_value
        return Backups(
            own, pooled, shift, np.minimum(floor, untried_value), np.maximum(ceiling, untried_value)
        )

    def _draw_ends(self, size: int) -> tuple[NDArray, NDArray]:
        """Draw low and high Q-values [options, draw]."""
        backups, _ = self._model.draw(self._rng, size, _MARGIN)
        any_one, best_one = self._optimistic.draw(self._rng, size, _MARGIN)
        # The low end comes from one fixed policy, whose Q-values are never above the optimal ones.
        low = self._recommended.solve(backups, self.plan.values)
        if self._prior is None and self.plan.untried.any():
            q = self._model.every.q_values(backups, low)[: len(self._pairs.state)]
            worst, best = self._assumed.limits or bounds(
                q, q, self._model.noise.spread, self._level
            )
            best_one = self._with_untried(best_one, best)
            if self.plan.is_unlogged.any():
                low = self._recommended.solve(self._with_untried(backups, worst), low)
        high = self._maximiser.solve(best_one, self._optimistic.values)
        return self._model.every.q_values(backups, low), self._optimistic.every.q_values(
            any_one, high
        )

    def _reach(self, options: NDArray) -> NDArray:
        """Find each option's highest discounted chance to meet an untried pair by `options`."""
        pairs, size = self._pairs, len(self.plan.values)
        state = np.append(pairs.state, np.arange(size))[options]
        of_states, gain = np.zeros(size), 1.0
        while gain > _REACH_TOLERANCE:
            reach = np.append(pairs.successors @ of_states, np.ones(size))
            previous = of_states.copy()
            np.maximum.at(of_states, state, reach[options])
            gain = (of_states - previous).max()
        return reach

    def _draw_winners(self, size: int) -> NDArray:
        """Draw each state's best option [S, draw]."""
        backups = self._ranking.draw(self._rng, size, self._inflation)[1]
        # A plan heads for the states that were overestimated. How much of their lead is noise is
        # not known, so each draw takes off its own share.
        lowered = self.plan.penalised(backups, self.plan.penalty * self._rng.random(size))
        values = self._planned.solve(lowered, self.plan.values)
        if self._assumed.limits:
            untried = self._ranking.every.q_values(backups, values)[len(self._pairs.state) :]
            backups = self._with_untried(backups, untried.clip(*self._assumed.limits))
        return self._offered.choices(backups, values)

    def summarise(self, count: int, on_progress: Callable[[int], object]) -> QValues:
        level, unit = self._level, self._model.noise.spread
        options, tried, centre = len(self.plan.q), len(self._pairs.state), self.plan.q
        (lows, highs), wins = np.empty((2, options, count), np.float32), np.zeros(options)
        batch = max(16, _BATCH_ENTRIES // options)
        for first in range(0, count, batch):
            size = min(batch, count - first)
            at, draws = slice(first, first + size), self._draw_ends(size)
            lows[:, at], highs[:, at] = ((q - centre[:, None]) / unit for q in draws)
            wins += np.bincount(self._draw_winners(size).ravel(), minlength=options)
            on_progress(size)
        wins[tried:] /= self.plan.untried.clip(1)
        # As if the value lay anywhere between a draw's two ends.
        gaps = highs.mean(axis=1) - lows.mean(axis=1)
        error = unit * lows.std(axis=1).astype(float)
        std = np.hypot(error, unit * gaps.astype(float) / np.sqrt(12))
        lower, upper = (
            centre + unit * np.quantile(draws, share, 1, overwrite_input=True).astype(float)
            for draws, share in ((lows, (1 - level) / 2), (highs, (1 + level) / 2))
        )
        if self._prior is None:
            possible = *self._pairs.value_range, *(self._assumed.limits or ())
            lower, upper = np.clip([lower, upper], min(possible), max(possible))
        if self._assumed.limits:
            lower[tried:], upper[tried:] = self._assumed.limits
        elif self._prior is None and self.plan.untried.any():
            worst, best = bounds(centre[:tried], centre[:tried], unit, level)
            for end, followed, side in (
                (lower, self.plan.choice, -1),
                (upper, self.plan.offered, 1),
            ):
                is_open = rests_on_untried(self._reach(followed), float(best - worst), error)
                end[is_open] = side * np.inf
        tables = [self._table(x, np.nan) for x in (centre.clip(lower, upper), std, lower, upper)]
        return QValues._make([*tables, self._table(wins / count, 0)])

    def _table(self, of_options: NDArray, ruled_out: float) -> NDArray:
        tried = len(self._pairs.state)
        table = self._pairs.table(of_options[:tried], of_options[tried:, None])
        return np.where(self._available, table, ruled_out)

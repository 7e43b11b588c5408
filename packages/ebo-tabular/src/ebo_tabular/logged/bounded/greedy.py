"""The best policy that a log supports, found without drawing any errors."""

from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ebo_tabular.logged.bounded.advantages import LEAST_POOLING, Advantages, Shrinkage
from ebo_tabular.logged.bounded.pairs import LoggedPairs
from ebo_tabular.logged.bounded.planning import Backups, Planner

_REFITS = 3
# The residual that a solve may leave, as a share of the error in the log's mean backup.
_TOLERANCE = 0.02

# Actions are ranked as in the results' columns of the first two names, or by the raw averages.
Ranking = Literal["mean", "probability_best", "averages"]


class Model:
    """A model holds the backups, with errors as large as they are at given values.

    With `prior`, a mean and a deviation, each untried pair's Q-value has that normal distribution.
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
        """Draw backups with any one of each state's untried pairs, and with the best of them."""
        shrinkage = self._advantages.draw(rng, size, inflation)
        shares = rng.random((len(self._untried), size)).clip(1e-9, 1 - 1e-9)
        both = shares, shares ** (1 / self._untried.clip(1)[:, None])
        return [
            self._backups(shrinkage, (1 if self._prior else inflation) * ndtri(x)) for x in both
        ]

    def _backups(self, shrinkage: Shrinkage, deviations: NDArray | float) -> Backups:
        """`deviations` [S, draw] place each state's untried option within its distribution."""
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


class PessimisticPlan:
    """This plan lowers each backup by a multiple of its standard error."""

    def __init__(
        self, pairs: LoggedPairs, available: NDArray[np.bool_], prior: tuple[float, float] | None
    ) -> None:
        self._pairs, self._prior = pairs, prior
        self.untried = (available & (pairs.table(pairs.visits) == 0)).sum(axis=1)
        self._tried = tried = available[pairs.state, pairs.action]
        self.is_unlogged = np.bincount(pairs.state, tried, len(available)) == 0
        self.offered = np.flatnonzero(np.append(tried, self.untried))
        # Without a prior, a plan takes an untried pair only where there is no other.
        self.planned = self.offered if prior else np.flatnonzero(np.append(tried, self.is_unlogged))
        # The largest of this many normal errors is about so many standard deviations.
        self.penalty = np.sqrt(2 * np.log(len(tried)))

        # The backups' errors depend on the values, and the values on how far errors are shrunk.
        self.values = np.zeros(len(available))
        for _ in range(_REFITS):
            self.model = model = Model(pairs, self.values, self.untried, prior)
            planner, typical = model.planner(self.planned), model.typical()
            lowered = self.penalised(typical, self.penalty)
            self.choice = planner.choices(lowered, planner.solve(lowered, self.values))[:, 0]
            self.values = model.planner(self.choice).solve(typical, self.values)[:, 0]
        self.q = model.every.q_values(typical, self.values[:, None])[:, 0]

    @cached_property
    def without_slope(self) -> Model:
        """A slope would rank the actions of all states by how often they were logged."""
        return Model(self._pairs, self.values, self.untried, self._prior, has_slope=False)

    def penalised(self, backups: Backups, deviations: NDArray | float) -> Backups:
        noise = self.model.noise
        unlogged = noise.spread * self.is_unlogged * (self._prior is None)
        return backups._replace(
            shift=backups.shift - deviations * np.append(noise.std, unlogged)[:, None]
        )

    def scores(self, ranking: Ranking) -> NDArray:
        """Rank the pairs by their Q-values [S, A]. Untried and ruled-out ones get -inf."""
        q, tried = self.q, len(self._tried)
        if ranking != "mean":
            model = self.without_slope if ranking == "probability_best" else self.model
            backups = planned = model.typical()
            if ranking == "averages":
                backups.own[:tried], backups.shift[:tried] = 1 - LEAST_POOLING, 0
                backups.pooled[:tried] = LEAST_POOLING
            else:
                planned = self.penalised(backups, self.penalty / 2)
            values = model.planner(self.planned).solve(planned, self.values)
            q = model.every.q_values(backups, values)[:, 0]
        return self._pairs.table(np.where(self._tried, q[:tried], -np.inf), -np.inf)

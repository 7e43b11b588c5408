"""The selection bias in the value of a policy that was chosen on the same log."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.bounded.greedy import PessimisticPlan, Ranking
from ebo_tabular.logged.bounded.pairs import LoggedPairs
from ebo_tabular.logged.crossfitting import LEAST_AGREEMENT, agrees, halves, with_choices
from ebo_tabular.samplers.limits import MAX_GAMMA

# With more than two folds, an action that was lucky in the whole log wins in most of them too.
_SPLITS = 3


class Fold(NamedTuple):
    rows: NDArray[np.bool_]  # held out
    noise: NDArray  # to add to each pair's held-out mean
    policy: NDArray  # as it would have been chosen without those rows


class Selection:
    """This recognises the log's own choice of actions, and makes it again without each fold."""

    def __init__(
        self,
        pairs: LoggedPairs,
        available: NDArray[np.bool_],
        prior: tuple[float, float] | None,
        plan: PessimisticPlan,
        probability_best: NDArray,
        draws: int,
        seed: int,
    ) -> None:
        self._pairs, self._available, self._prior, self._seed = pairs, available, prior, seed
        self._noise = plan.model.noise.std
        self._visits = pairs.table(pairs.visits) * available
        self._scores = {
            "mean": (plan.scores("mean"), 0.0),
            # Another seed moves the difference of two probabilities by about this much.
            "probability_best": (probability_best, 0.015 + 1 / np.sqrt(draws)),
            "averages": (plan.scores("averages"), 0.0),
        }

    def folds(self, policy: NDArray) -> Iterator[Fold]:
        """Yield the folds, or none if the policy is not the log's own choice."""
        pairs = self._pairs
        weights = self._visits.sum(axis=1) * (np.count_nonzero(self._visits, axis=1) > 1)
        chosen = {
            name: agrees(policy, *entry) & (weights > 0) for name, entry in self._scores.items()
        }
        ranking = max(get_args(Ranking), key=lambda name: weights @ chosen[name])
        if not weights.any() or weights @ chosen[ranking] < LEAST_AGREEMENT * weights.sum():
            return
        rng, is_lone = np.random.default_rng(self._seed), pairs.visits == 1
        for _ in range(_SPLITS):
            # A lone row is split by data fission: y + ε and y - ε are independent, if ε is as
            # noisy as y.
            noise = is_lone * rng.normal(0, self._noise)
            for rows, sign in zip(halves(pairs.of_row, rng), (1, -1), strict=True):
                log = replace(pairs.log, reward=pairs.log.reward + sign * noise[pairs.of_row])
                # Without a discount, half of the rows may show no way out of a loop.
                half = LoggedPairs(
                    log.take(~rows | is_lone[pairs.of_row]), min(pairs.gamma, MAX_GAMMA)
                )
                scores = PessimisticPlan(half, self._available, self._prior).scores(ranking)
                yield Fold(rows, -sign * noise, with_choices(policy, chosen[ranking], scores))

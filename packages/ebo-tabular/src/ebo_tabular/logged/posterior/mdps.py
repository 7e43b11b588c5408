"""The posterior over whole MDPs."""

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.posterior.models import DenseLaws, Models, SparseLaws
from ebo_tabular.logged.posterior.outcomes import OutcomePosterior
from ebo_tabular.logged.posterior.rewards import RewardPosterior
from ebo_tabular.logged.posterior.tally import Tally


class Posterior:
    """With `prior`, a mean and a deviation, each unvisited pair's Q-value has that normal law."""

    def __init__(
        self, tally: Tally, gamma: float, prior: tuple[float, float] | None = None
    ) -> None:
        self._shape, self._gamma, self._prior = tally.shape, gamma, prior
        self._unvisited = (tally.visits == 0).reshape(tally.shape)
        self._outcomes, self._rewards = OutcomePosterior(tally.outcomes), RewardPosterior(tally)

    def mean(self) -> Models:
        laws = self._outcomes.mean()
        return self._models(laws, self._rewards.mean(self._ending(laws, 1)), None)

    def draw(self, rng: np.random.Generator, size: int) -> Models:
        laws = self._outcomes.draw(rng, size)
        return self._models(laws, self._rewards.draw(rng, self._ending(laws, size)), rng)

    def _ending(self, laws: DenseLaws | SparseLaws, size: int) -> NDArray:
        is_end = np.zeros((size, self._shape[1] + 1))
        is_end[:, -1] = 1
        return laws.expect(is_end)

    def _models(
        self, laws: DenseLaws | SparseLaws, rewards: NDArray, rng: np.random.Generator | None
    ) -> Models:
        rewards = rewards.reshape(-1, *self._shape)
        if self._prior is None:
            return Models(laws, rewards, self._gamma)
        # Such a pair pays its whole value at once, and nothing follows.
        prior = self._prior[0] if rng is None else rng.normal(*self._prior, rewards.shape)
        discount = np.where(self._unvisited, 0, self._gamma)
        return Models(laws, np.where(self._unvisited, prior, rewards), discount)

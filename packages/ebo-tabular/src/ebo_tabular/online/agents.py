"""Each agent turns what it has seen into one Q-table, to act on for an episode.

All share one prior: each pair has had one imagined visit, with a uniformly random outcome and a
reward of 0. The models of `fit` would not do here. They learn the rewards' scale from those seen,
so an agent that has met only small rewards would never look for a large one.
"""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ebo_tabular.logged.posterior.models import DenseLaws, Models, SparseLaws
from ebo_tabular.logged.posterior.outcomes import Dirichlet, possible
from ebo_tabular.logged.posterior.tally import Tally

AgentName = Literal["posterior", "frozen", "ebo", "double-ebo", "epsilon-greedy"]
AGENTS: tuple[AgentName, ...] = get_args(AgentName)
"""The names of the agents that `learn` can run."""

_NOISE_BLOCK = 128
_MOST_DENSE_ENTRIES = 40_000
_TIE_TOLERANCE = 1e-12


class Agent:
    def __init__(
        self,
        name: AgentName,
        shape: tuple[int, int],
        rng: np.random.Generator,
        *,
        gamma: float,
        noise: float,
        epsilon: float,
    ) -> None:
        self.tally = Tally(*reversed(shape))
        self._name, self._rng, self._gamma, self._noise = name, rng, gamma, noise
        self._epsilon = epsilon if name == "epsilon-greedy" else 0
        self._tables = np.zeros((2 if name == "double-ebo" else 1, *shape))

    def policy(self) -> NDArray:
        """Action probabilities [A, S] for the next episode: greedy on a new draw, ties split."""
        table = self.draw()
        highest = table.max(axis=0)
        best = table >= highest - _TIE_TOLERANCE * np.abs(highest)
        return (1 - self._epsilon) * best / best.sum(axis=0) + self._epsilon / len(table)

    def draw(self) -> NDArray:
        """A Q-table [A, S]."""
        rows = self.tally.visits + 1
        rewards = (self.tally.rows * self.tally.mean).sum(axis=0) / rows
        sigma = self._noise / np.sqrt(rows)
        if self._name in ("ebo", "double-ebo"):
            self._push_forward(rewards, sigma)
            return self._tables[0]
        if self._name != "epsilon-greedy":
            rewards += sigma * self._rng.standard_normal(len(sigma))
        model = Models(self._laws(), rewards.reshape(self._tables.shape), self._gamma)
        self._tables = model.optimal_q(guess=self._tables.max(axis=1))
        return self._tables[0]

    def _laws(self) -> DenseLaws | SparseLaws:
        counts = self.tally.outcomes
        if self._name == "posterior":
            return Dirichlet(counts, possible(counts)).draw(self._rng, alpha=np.ones((1, 1)))
        return DenseLaws(_mean_outcomes(self.tally)[None])

    def _push_forward(self, rewards: NDArray, sigma: NDArray) -> None:
        """Algorithm 1 on one table, or Algorithm 2 on two.

        The chain runs on from episode to episode, for 1/(1-γ) steps between draws.
        """
        tables, shape = self._tables, self._tables.shape
        own, states = np.arange(len(tables))[:, None], np.arange(shape[-1])
        discounted_next = _discounted_next(self.tally, self._gamma)
        steps = round(1 / (1 - self._gamma))
        for done in range(0, steps, _NOISE_BLOCK):
            size = min(_NOISE_BLOCK, steps - done), len(tables), len(sigma)
            for noisy_rewards in rewards + sigma * self._rng.standard_normal(size):
                if len(tables) == 1:
                    values = np.maximum.reduce(tables, axis=1)
                else:
                    values = tables[own, tables[::-1].argmax(axis=1), states]
                tables = (noisy_rewards + discounted_next(values)).reshape(shape)
        self._tables = tables


def _mean_outcomes(tally: Tally) -> NDArray:
    imagined = possible(tally.outcomes)
    return (tally.outcomes + imagined / imagined.sum()) / (tally.visits + 1)[:, None]


def _discounted_next(tally: Tally, gamma: float) -> Callable[[NDArray], NDArray]:
    """From values [table, S] to γ·T·V [table, pairs], with T as in `_mean_outcomes`."""
    if tally.outcomes.size <= _MOST_DENSE_ENTRIES:
        matrix = np.ascontiguousarray(gamma * _mean_outcomes(tally)[:, :-1].T)
        return lambda values: values.dot(matrix)
    seen = sparse.csr_array(tally.outcomes[:, :-1], dtype=np.float64)
    share, scale = 1 / possible(tally.outcomes).sum(), gamma / (tally.visits + 1)
    return lambda values: scale * ((seen @ values.T).T + share * values.sum(axis=1, keepdims=True))

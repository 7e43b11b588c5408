"""Each agent turns what it has seen into one Q-table, to act on for an episode."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ebo_tabular.online.planning import policy_iteration
from ebo_tabular.online.posterior import Posterior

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
        self.posterior = Posterior(*reversed(shape))
        self._name, self._rng, self._gamma, self._noise = name, rng, gamma, noise
        self._epsilon = epsilon if name == "epsilon-greedy" else 0
        self._tables = np.zeros((2 if name == "double-ebo" else 1, *shape))

    def policy(self) -> NDArray:
        """Act greedily on a new draw, with ties split, and give the probabilities [A, S]."""
        table = self.draw()
        highest = table.max(axis=0)
        best = table >= highest - _TIE_TOLERANCE * np.abs(highest)
        return (1 - self._epsilon) * best / best.sum(axis=0) + self._epsilon / len(table)

    def draw(self) -> NDArray:
        """Draw a Q-table [A, S]."""
        posterior = self.posterior
        rewards, sigma = posterior.mean_rewards(), self._noise / np.sqrt(posterior.visits)
        if self._name in ("ebo", "double-ebo"):
            self._push_forward(rewards, sigma)
            return self._tables[0]
        if self._name != "epsilon-greedy":
            rewards += sigma * self._rng.standard_normal(len(sigma))
        is_drawn = self._name == "posterior"
        transitions = (
            posterior.draw_transitions(self._rng) if is_drawn else posterior.mean_transitions()
        )
        last = self._tables[0]
        q = policy_iteration(
            self._gamma * transitions, rewards.reshape(last.shape), last.max(axis=0)
        )
        self._tables = q[None]
        return q

    def _push_forward(self, rewards: NDArray, sigma: NDArray) -> None:
        """Run Algorithm 1 on one table, or Algorithm 2 on two.

        The chain runs on from episode to episode, for 1/(1-γ) steps between draws.
        """
        tables, shape = self._tables, self._tables.shape
        own, states = np.arange(len(tables))[:, None], np.arange(shape[-1])
        discounted_next = _discounted_next(self.posterior, self._gamma)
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


def _discounted_next(posterior: Posterior, gamma: float) -> Callable[[NDArray], NDArray]:
    """Make a function from values [table, S] to γ·T·V [table, pairs], for the mean T."""
    if posterior.counts.size <= _MOST_DENSE_ENTRIES:
        matrix = np.ascontiguousarray(gamma * posterior.mean_transitions().T)
        return lambda values: values.dot(matrix)
    seen = sparse.csr_array(posterior.counts[:, :-1], dtype=np.float64)
    share, scale = 1 / posterior.num_outcomes, gamma / posterior.visits
    return lambda values: scale * ((seen @ values.T).T + share * values.sum(axis=1, keepdims=True))

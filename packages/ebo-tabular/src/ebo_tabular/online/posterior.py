"""What an agent has seen, and the Dirichlet posterior over where each pair leads.

Pair (s, a) has the index a·S + s. An outcome is a next state or, as the last, the episode's end.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

# Stick-breaking stops where 1% of the prior's mass is expected to remain, and gives that to one
# outcome. Means stay exact, and variances err by about its square.
_STICKS = 1 + math.ceil(math.log2(100))
# Smaller probabilities change no result, and solves are faster without them.
_NEGLIGIBLE = 1e-13
# Up to this many probabilities, building sparse matrices costs more than it saves.
_ALWAYS_DENSE = 50_000


class Posterior:
    """The prior is one imagined visit to each pair, with a uniform outcome and a reward of 0."""

    def __init__(self, num_states: int, num_actions: int) -> None:
        self.counts = np.zeros((num_actions * num_states, num_states + 1), np.int32)
        self.visits = np.ones(len(self.counts))
        self._reward_sums = np.zeros(len(self.counts))

    def add(self, state: NDArray, action: NDArray, reward: NDArray, next_state: NDArray) -> None:
        """Count more transitions. A `next_state` of -1 ends the episode."""
        pair = action * (self.counts.shape[1] - 1) + state
        np.add.at(self.counts, (pair, next_state), 1)
        np.add.at(self.visits, pair, 1)
        np.add.at(self._reward_sums, pair, reward)

    @property
    def num_outcomes(self) -> int:
        """The end of an episode counts only once one was seen."""
        return self.counts.shape[1] - 1 + int(self.counts[:, -1].any())

    def mean_rewards(self) -> NDArray:
        return self._reward_sums / self.visits

    def mean_transitions(self) -> NDArray:
        """Give the mean probabilities [pairs, S] of the next states."""
        return (self.counts[:, :-1] + 1 / self.num_outcomes) / self.visits[:, None]

    def draw_transitions(self, rng: np.random.Generator) -> NDArray | sparse.csr_array:
        """Draw the probabilities [pairs, S] of the next states."""
        size, entries = len(self.counts), int(np.count_nonzero(self.counts))
        if self.counts.size > max(3 * (entries + _STICKS * size), _ALWAYS_DENSE):
            return self._draw_sparse(rng)
        prior = (np.arange(self.counts.shape[1]) < self.num_outcomes) / self.num_outcomes
        mass = rng.standard_gamma(prior + self.counts)
        mass /= mass.sum(axis=1, keepdims=True)
        return np.where(mass < _NEGLIGIBLE, 0, mass)[:, :-1]

    def _draw_sparse(self, rng: np.random.Generator) -> sparse.csr_array:
        """Add to the seen outcomes a Gamma(1) mass, which stick-breaking spreads over a few."""
        size = len(self.counts)
        pair, outcome = np.divmod(np.flatnonzero(self.counts), self.counts.shape[1])
        left = np.zeros((_STICKS + 1, size))
        left[0] = rng.standard_gamma(1, size)
        left[1:-1] = left[0] * np.exp(-rng.standard_exponential((_STICKS - 1, size)).cumsum(axis=0))
        mass = np.append(rng.standard_gamma(self.counts[pair, outcome]), -np.diff(left, axis=0))
        outcome = np.append(outcome, rng.integers(self.num_outcomes, size=_STICKS * size))
        pair = np.append(pair, np.tile(np.arange(size), _STICKS))
        mass /= np.bincount(pair, mass)[pair]
        return sparse.csr_array((mass, (pair, outcome)), self.counts.shape)[:, :-1]

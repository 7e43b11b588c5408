"""Batches of MDPs of one shape, and their exact Q-values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

# A gain below this share of the values is rounding.
_ROUNDING = 1e-11
_MOST_SWEEPS = 30
# With more, a sparse factorisation fills in, and a dense one is faster.
_MOST_SPARSE_ENTRIES_PER_STATE = 4


class DenseLaws:
    """Laws of the outcome, from probabilities [batch, pairs, outcomes]."""

    def __init__(self, probabilities: NDArray) -> None:
        self._probabilities = probabilities
        self.entries = probabilities[0].size

    def expect(self, values: NDArray) -> NDArray:
        """Each pair's mean of values [batch, outcomes]."""
        return (self._probabilities @ values[..., None])[..., 0]

    def system(self, weights: NDArray, wanted: NDArray) -> NDArray:
        """I - γ·P_π [wanted, S, S], from weights γ·π [batch, A, S]."""
        laws = self._probabilities.reshape(*weights.shape, -1)
        if not wanted.all():
            laws, weights = laws[wanted], weights[wanted]
        return np.eye(weights.shape[-1]) - np.einsum("bas,baso->bso", weights, laws)[..., :-1]

    def solve(self, weights: NDArray, rewards: NDArray, wanted: NDArray) -> NDArray:
        """The solutions [wanted, S] of those systems, for rewards [batch, S]."""
        return np.linalg.solve(self.system(weights, wanted), rewards[wanted, :, None])[..., 0]


class SparseLaws:
    """The same from entries: ascending pairs [E], with outcomes and probabilities [batch, E]."""

    def __init__(
        self, pair: NDArray, outcome: NDArray, probabilities: NDArray, shape: tuple[int, int]
    ) -> None:
        size, (num_pairs, num_outcomes) = len(outcome), shape
        self._pair, self._outcome, self._probabilities = pair, outcome, probabilities
        self.entries = len(pair)
        ends = np.tile(np.bincount(pair, minlength=num_pairs), size).cumsum()
        columns = outcome + num_outcomes * np.arange(size)[:, None]
        self._blocks = sparse.csr_array(
            (probabilities.ravel(), columns.ravel(), np.append(0, ends)),
            shape=(size * num_pairs, size * num_outcomes),
        )

    def expect(self, values: NDArray) -> NDArray:
        return (self._blocks @ values.ravel()).reshape(len(values), -1)

    def solve(self, weights: NDArray, rewards: NDArray, wanted: NDArray) -> NDArray:
        draws = np.flatnonzero(wanted).tolist()
        return np.array([self._solve_one(draw, weights[draw], rewards[draw]) for draw in draws])

    def _solve_one(self, draw: int, weights: NDArray, rewards: NDArray) -> NDArray:
        size, states = len(rewards), np.arange(len(rewards))
        links = self._probabilities[draw] * weights.ravel()[self._pair]
        kept = np.flatnonzero((links > 0) & (self._outcome[draw] < size))
        rows = np.append(states, self._pair[kept] % size)
        columns = np.append(states, self._outcome[draw, kept])
        system = sparse.csc_array((np.append(np.ones(size), -links[kept]), (rows, columns)))
        if system.nnz <= _MOST_SPARSE_ENTRIES_PER_STATE * size:
            return spsolve(system, rewards)
        return np.linalg.solve(system.toarray(), rewards)


class Models(NamedTuple):
    """MDPs with rewards [batch, A, S]. `discount` is γ, or a table [A, S] with 0 at final pairs."""

    laws: DenseLaws | SparseLaws
    rewards: NDArray
    discount: NDArray | float

    def backup(self, values: NDArray) -> NDArray:
        """R + γ·T·V, for values [batch, S]."""
        padded = np.zeros((len(values), values.shape[1] + 1))
        padded[:, :-1] = values
        return self.rewards + self.discount * self.laws.expect(padded).reshape(self.rewards.shape)

    def values(self, policy: NDArray, wanted: NDArray | None = None) -> NDArray:
        """V^π [wanted, S], for one policy [A, S] or one for each MDP."""
        weights = np.broadcast_to(self.discount * policy, self.rewards.shape)
        wanted = np.ones(len(weights), bool) if wanted is None else wanted
        return self.laws.solve(weights, (policy * self.rewards).sum(axis=1), wanted)

    def occupancy(self, policy: NDArray, start: NDArray) -> NDArray:
        """The discounted visits [S] to each state, in one MDP with dense laws."""
        assert isinstance(self.laws, DenseLaws)
        system = self.laws.system((self.discount * policy)[None], np.ones(1, bool))[0]
        return np.linalg.solve(system.T, start).clip(0)

    def optimal_q(self, guess: NDArray, barred: NDArray | float = 0.0) -> NDArray:
        """Q* by policy iteration from values [batch, S]. `barred` is -inf at ruled-out pairs."""
        values, unsolved = guess.copy(), np.ones(len(guess), bool)
        num_actions, num_states = self.rewards.shape[1:]
        # Where a solve costs many backups, a few of them first save most of the solves.
        sweeps = min(_MOST_SWEEPS, num_states**3 // (10 * max(self.laws.entries, 1)))
        q = self.backup(values)
        # Only rounding between tied policies could use up this many rounds.
        for _ in range(100 + num_actions * num_states):
            for _ in range(sweeps):
                q = self.backup((q + barred).max(axis=1))
            values[unsolved] = self.values(greedy(q + barred), unsolved)
            q = self.backup(values)
            gain = ((q + barred).max(axis=1) - values).max(axis=1)
            unsolved = gain > _ROUNDING * np.abs(values).max(axis=1)
            if not unsolved.any():
                break
        return q


def greedy(q: NDArray) -> NDArray[np.float64]:
    """The policy [..., A, S] that takes each state's first best action."""
    return (q.argmax(axis=-2, keepdims=True) == np.arange(q.shape[-2])[:, None]).astype(np.float64)

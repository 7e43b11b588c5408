"""Optimal values for a batch of perturbed backups that share one log.

An *option* is a tried pair or, after all of those, a state's best untried pair.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ebo_tabular.logged.bounded.pairs import LoggedPairs

_MOST_ROUNDS = 40
_MOST_SWEEPS = 500
_MOST_MATRIX_ENTRIES = 2**22


class Backups(NamedTuple):
    """Q = own·its logged backup + pooled·its state's mean backup + shift, all [options, draw].

    A state's value is that of its best option, kept from `floor` to `ceiling` [S, draw].
    """

    own: NDArray
    pooled: NDArray
    shift: NDArray
    floor: NDArray
    ceiling: NDArray


class Planner:
    """A planner chooses among some of the options. Every state must have one."""

    def __init__(
        self, pairs: LoggedPairs, averaging: sparse.csr_array, options: NDArray, tolerance: float
    ) -> None:
        self._tolerance = tolerance
        size = pairs.shape[0]
        self._options, self.state = options, np.append(pairs.state, np.arange(size))[options]
        padded = sparse.vstack([pairs.successors, sparse.csr_array((size, size))], format="csr")
        self._successors = padded[options]
        self._rewards = np.append(pairs.rewards, np.zeros(size))[options, None]
        # A state that the log never leaves behaves like a random row.
        never_left, of_rows = averaging.sum(axis=1) == 0, pairs.visits / pairs.visits.sum()
        self._never_left, self._row_successors = never_left, of_rows @ pairs.successors
        self._mean_rewards = np.where(
            never_left, of_rows @ pairs.rewards, averaging @ pairs.rewards
        )
        self._mean_successors = averaging @ pairs.successors
        # Layer k holds each state's kth option, so that a maximum takes a few whole-array steps.
        order = np.argsort(self.state, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(self.state[order], self.state[order])
        self._layers = [order[rank == k] for k in range(rank.max() + 1)]
        sweep_cost = self._successors.nnz + self._mean_successors.nnz + 10 * len(options)
        self._sweeps = int(np.clip(size**3 // (15 * sweep_cost), 2, _MOST_SWEEPS))

    def _select(self, backups: Backups) -> Backups:
        own, pooled, shift = (table[self._options] for table in backups[:3])
        return backups._replace(own=own, pooled=pooled, shift=shift)

    def q_values(self, backups: Backups, values: NDArray) -> NDArray:
        """Compute the Q-values of this planner's options, for backups that hold just those."""
        means = self._mean_successors @ values + self._mean_rewards[:, None]
        means[self._never_left] += self._row_successors @ values
        q = self._successors @ values
        q += self._rewards
        q *= backups.own
        q += backups.shift
        q += backups.pooled * means[self.state]
        return q

    def _highest(self, q: NDArray) -> NDArray:
        best = q[self._layers[0]]
        for layer in self._layers[1:]:
            states = self.state[layer]
            best[states] = np.maximum(best[states], q[layer])
        return best

    def choices(self, backups: Backups, values: NDArray) -> NDArray:
        """Find each state's best option [S, draw]."""
        q = self.q_values(self._select(backups), values)
        return self._options[self._positions_of_best(q)]

    def _positions_of_best(self, q: NDArray) -> NDArray:
        is_best = q == self._highest(q)[self.state]
        return self._highest(is_best * np.arange(len(q))[:, None])

    def solve(self, backups: Backups, guess: NDArray) -> NDArray:
        """Find values [S, draw] that a backup moves by at most the tolerance.

        Sweeps of value iteration alternate with steps of policy iteration that cost about as much.
        """
        backups = self._select(backups)
        solved = np.array(np.broadcast_to(guess.reshape(len(guess), -1), backups.floor.shape))
        values, unsolved = solved.copy(), np.arange(solved.shape[1])
        for sweep in range(1, _MOST_ROUNDS * self._sweeps):
            q = self.q_values(backups, values)
            previous, values = values, np.clip(self._highest(q), backups.floor, backups.ceiling)
            solved[:, unsolved] = values
            moving = abs(values - previous).max(axis=0) > self._tolerance
            if not moving.any():
                break
            is_last = sweep % self._sweeps == 0
            if not moving.all() and (is_last or moving.mean() < 0.5):
                unsolved, values, q = unsolved[moving], values[:, moving], q[:, moving]
                backups = Backups(*(table[:, moving] for table in backups))
            if is_last:
                values = self._policy_values(backups, self._positions_of_best(q), values)
        return solved

    def _policy_values(self, backups: Backups, choice: NDArray, values: NDArray) -> NDArray:
        """Evaluate the choices exactly. A state at its floor or ceiling stays there."""
        size = len(values)
        free = (backups.floor < values) & (values < backups.ceiling)
        own, pooled, shift = (free * np.take_along_axis(x, choice, 0) for x in backups[:3])
        rewards = own * self._rewards[choice, 0] + pooled * self._mean_rewards[:, None] + shift
        rewards = np.where(free, rewards, values)
        means = self._mean_successors.toarray() + np.outer(self._never_left, self._row_successors)
        step = max(1, _MOST_MATRIX_ENTRIES // size**2)
        for first in range(0, values.shape[1], step):
            at = slice(first, first + step)
            systems = self._successors[choice.T[at].ravel()].toarray().reshape(-1, size, size)
            systems *= -own.T[at, :, None]
            systems -= pooled.T[at, :, None] * means
            systems[:, range(size), range(size)] += 1
            rewards[:, at] = np.linalg.solve(systems, rewards.T[at, :, None])[..., 0].T
        return np.clip(rewards, backups.floor, backups.ceiling)

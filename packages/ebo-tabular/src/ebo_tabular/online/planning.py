"""Optimal Q-values by policy iteration, for dense or sparse transitions."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

# A gain below this share of the values is rounding.
_ROUNDING = 1e-11
_MOST_SWEEPS = 30


def policy_iteration(
    successors: NDArray | sparse.csr_array, rewards: NDArray, guess: NDArray
) -> NDArray:
    """Solve for Q* [A, S], given γ·T [A·S, S], rewards [A, S] and a guess of the values [S]."""

    def backup(values: NDArray) -> NDArray:
        return rewards + (successors @ values).reshape(rewards.shape)

    q, states = backup(guess), np.arange(len(guess))
    # Where a solve costs many backups, a few of them first save most of the solves.
    sweeps = min(_MOST_SWEEPS, len(states) ** 3 // (10 * max(successors.size, 1)))
    # Only rounding between tied policies could use up this many rounds.
    for _ in range(100 + rewards.size):
        for _ in range(sweeps):
            q = backup(q.max(axis=0))
        pairs = q.argmax(axis=0) * len(states) + states
        values = np.linalg.solve(np.eye(len(states)) - successors[pairs], rewards.ravel()[pairs])
        q = backup(values)
        if (q.max(axis=0) - values).max() <= _ROUNDING * abs(values).max():
            break
    return q

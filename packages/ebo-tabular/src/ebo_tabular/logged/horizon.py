"""How long a log's episodes last, and so which values its rewards allow."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from ebo_tabular.logged.reading.transitions import ENDED, Transitions
from ebo_theory import InputError

_LONG_EPISODE = 10


def long_episode(log: Transitions, gamma: float) -> float:
    """Count a long episode's discounted steps. At γ = 1 it is many times a logged one's length."""
    if gamma < 1:
        return 1 / (1 - gamma)
    return _LONG_EPISODE * len(log.reward) / np.count_nonzero(log.next_state == ENDED)


def value_range(
    log: Transitions, gamma: float, longest: float | None = None
) -> tuple[float, float]:
    """Bound the returns by the worst and best logged rewards, with a margin for unseen ones.

    With no discount, an episode has at most the `longest` steps, by default the whole log's.
    """
    ended = log.next_state == ENDED
    steps = 1 / (1 - gamma) if gamma < 1 else longest or len(ended)
    last, earlier = (
        np.array([rewards.min(), rewards.max()] if len(rewards) else [])
        for rewards in (log.reward[ended], log.reward[~ended])
    )
    if gamma < 1:
        returns = np.append(last, steps * earlier)
    else:
        returns = np.add.outer(last, np.append(0, steps * earlier))
    unit = np.ptp(log.reward) or abs(log.reward[0]) or 1
    margin = 3 * unit * min(steps / len(ended), 1 / max(ended.sum(), 1))
    return float(returns.min() - margin), float(returns.max() + margin)


def trapped(links: sparse.csr_array, exits: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find the states from which the positive links [S, S] lead to no exit."""
    backwards = (links > 0).T
    return np.isinf(dijkstra(backwards, indices=np.flatnonzero(exits), min_only=True))


def check_episodes_end(log: Transitions) -> None:
    """Without a discount, values are finite only if every state leads to an end."""
    ended, size = log.next_state == ENDED, len(log.states)
    if not ended.any():
        raise InputError(
            "gamma is 1, but no row of the log is done; mark the rows that end an episode in a "
            "done column, or give a discount below 1"
        )
    steps = log.state[~ended], log.next_state[~ended]
    links = sparse.csr_array((np.ones(len(steps[0])), steps), (size, size))
    # Where the log stops, nothing shows that the episode would not have ended.
    exits = np.bincount(log.state, minlength=size) == 0
    exits[log.state[ended]] = True
    if (stuck := trapped(links, exits)).any():
        raise InputError(
            f"gamma is 1, but no logged episode ends after the state {log.states[stuck.argmax()]!r}"
            "; mark the rows that end one as done, or give a discount below 1"
        )

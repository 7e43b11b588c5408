"""What cross-fitting needs in any model: folds, and telling a policy that was chosen on the log."""

import numpy as np
from numpy.typing import NDArray

# A policy counts as the log's own choice if it agrees with it in this share of the rows' states.
LEAST_AGREEMENT = 0.8


def halves(groups: NDArray, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Split each group's rows at random into two folds, [2, row]. A lone row is in both."""
    order = np.lexsort((rng.random(len(groups)), groups))
    is_odd = np.argsort(order) % 2 == 1
    return np.array([is_odd, ~is_odd]) | (np.bincount(groups)[groups] == 1)


def agrees(policy: NDArray, scores: NDArray, tolerance: float = 0) -> NDArray[np.bool_]:
    """Find the states in which the policy's likeliest action has the highest score [S, A]."""
    chosen = scores[np.arange(len(policy)), policy.argmax(axis=1)]
    return (chosen >= scores.max(axis=1) - tolerance) & (np.ptp(policy, axis=1) > 0)


def with_choices(policy: NDArray, states: NDArray[np.bool_], scores: NDArray) -> NDArray:
    """In the given states, swap the probabilities of the likeliest and the top-scoring action."""
    at, changed = np.flatnonzero(states), policy.copy()
    old, new = policy[at].argmax(axis=1), scores[at].argmax(axis=1)
    changed[at, old], changed[at, new] = policy[at, new], policy[at, old]
    return changed


def greedy(scores: NDArray) -> NDArray:
    """Take each state's top-scoring action, or none where all scores are -inf."""
    is_best = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    return 1.0 * (is_best & (scores > -np.inf))

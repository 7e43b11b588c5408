"""A bandit's best policy from features, and the selection bias in its value."""

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.crossfitting import LEAST_AGREEMENT, agrees, halves, with_choices
from ebo_tabular.logged.features.ensemble import LENGTHS, Inputs, PolicyFit, Rows, in_blocks


def mean_rewards(rows: Rows, inputs: Inputs, available: NDArray[np.bool_], seed: int) -> NDArray:
    """Average the Q-values [S, A] of the bases that `draw_values` makes from this seed."""
    total, states = np.zeros(available.shape), np.arange(len(available))
    for basis in inputs.bases(seed):
        policy_fit = PolicyFit(rows, basis, 0 * total)
        weights = np.mean([solution.weights for solution in policy_fit.solutions], axis=0)[None]
        total += np.vstack([policy_fit.q_values(part, weights)[0] for part in in_blocks(states)])
    return total / len(LENGTHS)


def selection_bias(
    rows: Rows,
    inputs: Inputs,
    available: NDArray[np.bool_],
    policy: NDArray,
    q: NDArray,
    seed: int,
) -> NDArray | None:
    """Choose on each half of the rows and value on the other, if the policy is greedy for `q`.

    The result [S] is how far the policy's value by `q` lies above that.
    """
    chosen = agrees(policy, np.where(available, q, -np.inf))
    folds = halves(rows.log.action[rows.kept], np.random.default_rng(seed))
    if chosen[rows.log.state].mean() < LEAST_AGREEMENT:
        return None
    tables = [
        mean_rewards(rows._replace(kept=rows.kept[h]), inputs, available, seed) for h in folds
    ]
    honest = [
        with_choices(policy, chosen, np.where(available, choosing, -np.inf)) * valuing
        for choosing, valuing in (tables, tables[::-1])
    ]
    return (policy * q - np.mean(honest, axis=0)).sum(axis=1)

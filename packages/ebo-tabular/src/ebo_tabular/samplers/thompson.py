"""Thompson sampling: the policy that draws of Q imply, and how far they misjudge its value."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebo_theory import MDP, InputError, evaluate_policy
from ebo_theory.mdp import require_mdp

# Values that differ only by the rounding of a linear solve are tied.
_TIE_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class ThompsonPolicy:
    """This policy acts greedily on a random draw of Q.

    Attributes:
        policy: [S, A], the share of draws in which each action is greedy, with ties split.
        value: [S], that policy's exact value.
        gap: The mean over states of `Σ_a π(a|s)·mean Q(s,a) - value(s)`. Positive is optimistic.
    """

    policy: NDArray[np.float64]
    value: NDArray[np.float64]
    gap: float


def greedy_shares(draws: NDArray) -> NDArray[np.float64]:
    """Count how often each action is best in draws [N, S, A], with ties split."""
    highest = draws.max(axis=-1, keepdims=True)
    best = draws >= highest - _TIE_TOLERANCE * np.abs(highest)
    return np.einsum("nsa,ns->sa", best, 1 / best.sum(axis=-1)) / len(draws)


def thompson_policy(mdp: MDP, draws: ArrayLike) -> ThompsonPolicy:
    """Evaluate Thompson sampling exactly, as the paper's tabular experiment does.

    Args:
        mdp: The true MDP.
        draws: [..., S, A], draws of its Q-values.

    Returns:
        The policy that acts greedily on a random draw, its value, and the value gap.

    Raises:
        InputError: If the draws have another shape than the MDP, or are not finite.

    Examples:
        >>> bandit = MDP([[[1], [1]]], [[1, 0]], gamma=0)
        >>> thompson = thompson_policy(bandit, [[[2, 0]], [[1, 3]]])
        >>> thompson.policy, thompson.value, thompson.gap
        (array([[0.5, 0.5]]), array([0.5]), 1.0)
    """
    require_mdp(mdp)
    tables = np.asarray(draws, dtype=np.float64)
    shape = mdp.rewards.shape
    if tables.shape[-2:] != shape or tables.size == 0:
        raise InputError(f"draws have shape {tables.shape}; give one or more tables of {shape}")
    if not np.isfinite(tables).all():
        raise InputError("draws hold NaN or infinity; give finite Q-values")
    tables = tables.reshape(-1, *shape)
    policy = greedy_shares(tables)
    value = (policy * evaluate_policy(mdp, policy)).sum(axis=1)
    believed = (policy * tables.mean(axis=0)).sum(axis=1)
    return ThompsonPolicy(policy, value, float((believed - value).mean()))

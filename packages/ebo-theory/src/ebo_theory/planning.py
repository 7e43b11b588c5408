"""Exact Q-values of an MDP, and how many noisy iterations come close to them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.inputs import Array, InputError, as_count, as_discount, as_number
from ebo_theory.mdp import MDP, policy_for, require_mdp


def state_transitions(mdp: MDP, policy: Array) -> Array:
    """Return the [S, S] transition matrix of the chain that `policy` induces."""
    return np.einsum("sa,sat->st", policy, mdp.transitions)


def evaluate_policy(mdp: MDP, policy: ArrayLike | None = None) -> Array:
    """Compute a policy's exact Q-values, by one S×S linear solve.

    Args:
        mdp: The MDP.
        policy: [S, A] action probabilities. By default the MDP's own, or else uniform.

    Returns:
        Q^π, [S, A]. By Theorem 2 it is also the mean of the evaluation EBO's fixed point.

    Raises:
        InputError: If the policy has the wrong shape, or a row of it does not sum to 1.
    """
    policy = policy_for(mdp, policy)
    system = np.eye(mdp.num_states) - mdp.gamma * state_transitions(mdp, policy)
    values = np.linalg.solve(system, (policy * mdp.rewards).sum(axis=1))
    return mdp.rewards + mdp.gamma * (mdp.transitions @ values)


def optimal_q(mdp: MDP) -> Array:
    """Compute the exact optimal Q-values, by policy iteration.

    Args:
        mdp: The MDP.

    Returns:
        Q*, [S, A].

    Raises:
        InputError: If `mdp` is no `MDP`.

    Examples:
        >>> optimal_q(MDP([[[1], [1]]], [[1, 0]], gamma=0.5))
        array([[2., 1.]])
    """
    require_mdp(mdp)
    actions = mdp.rewards.argmax(axis=1)
    visited = set()
    while True:
        visited.add(actions.tobytes())
        policy = np.zeros_like(mdp.rewards)
        policy[np.arange(mdp.num_states), actions] = 1
        q = evaluate_policy(mdp, policy)
        actions = q.argmax(axis=1)
        # Rounding can make tied actions take turns, so any repeat ends the search.
        if actions.tobytes() in visited:
            return q


def iterations_for_tolerance(
    *, gamma: float, reward_bound: float, sigma: float, num_pairs: int, tolerance: float
) -> int:
    """Count the steps from Q = 0 that bring an EBO near its fixed point, by Theorem 1.

    Successive noisy iterates never come close to each other, so this count replaces a stopping
    rule. It guarantees nothing for the Double-Q EBO, which is no contraction.

    Args:
        gamma: The operator's contraction rate.
        reward_bound: The largest |R|.
        sigma: The standard deviation of the independent Gaussian noise on each Q-value.
        num_pairs: S·A.
        tolerance: The distance to reach, in W_p over the sup norm, for p <= 2.

    Returns:
        The number of steps.

    Raises:
        InputError: If an argument is out of range.

    Examples:
        >>> iterations_for_tolerance(
        ...     gamma=0.9, reward_bound=0.23445, sigma=1, num_pairs=150, tolerance=1e-3
        ... )
        100
    """
    gamma = as_discount(gamma)
    reward_bound = as_number("reward_bound", reward_bound, minimum=0)
    sigma = as_number("sigma", sigma, minimum=0)
    if as_number("tolerance", tolerance) <= 0:
        raise InputError(f"tolerance is {tolerance}; give a positive number, such as 1e-3")
    noise_bound = sigma * math.sqrt(2 * math.log(as_count("num_pairs", num_pairs)) + 2)
    initial_distance = as_number("the initial distance", (reward_bound + noise_bound) / (1 - gamma))
    if initial_distance <= tolerance:
        return 0
    if gamma == 0:
        return 1
    return math.ceil((math.log(initial_distance) - math.log(tolerance)) / -math.log(gamma))

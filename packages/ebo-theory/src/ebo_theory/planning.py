"""Exact Q-values of an MDP, and how many noisy iterations come close to them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.inputs import Array, InputError, as_count, as_discount, as_number
from ebo_theory.mdp import MDP, policy_for


def state_transitions(mdp: MDP, policy: Array) -> Array:
    """The [S, S] transition matrix of the chain that `policy` induces."""
    return np.einsum("sa,sat->st", policy, mdp.transitions)


def evaluate_policy(mdp: MDP, policy: ArrayLike | None = None) -> Array:
    """Return Q^π [S, A] by one S×S solve. π defaults to the MDP's policy, or else uniform."""
    policy = policy_for(mdp, policy)
    system = np.eye(mdp.num_states) - mdp.gamma * state_transitions(mdp, policy)
    values = np.linalg.solve(system, (policy * mdp.rewards).sum(axis=1))
    return mdp.rewards + mdp.gamma * (mdp.transitions @ values)


def optimal_q(mdp: MDP) -> Array:
    """Return Q* [S, A] by policy iteration."""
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
    """Steps from Q = 0 that bring an EBO within `tolerance` of its fixed point.

    The distance is W_p over the sup norm for p <= 2, the noise is N(0, sigma² I) on `num_pairs`
    = S·A entries, and `reward_bound` is the largest |R|. It guarantees nothing for Double-Q.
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

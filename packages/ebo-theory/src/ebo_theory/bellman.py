"""The Bellman operators of an MDP. Theorem 1 covers all four, and Theorem 2 the affine ones."""

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.inputs import Array, InputError, as_count, as_number
from ebo_theory.mdp import MDP, policy_for, require_mdp
from ebo_theory.operators import AffineOperator, Operator
from ebo_theory.planning import state_transitions


def evaluation_operator(mdp: MDP, policy: ArrayLike | None = None) -> AffineOperator:
    """Build one-step policy evaluation: B(Q) = R + γ·T·Σ_a π(a|s')·Q(s', a).

    Args:
        mdp: The MDP.
        policy: [S, A] action probabilities. By default the MDP's own, or else uniform.

    Returns:
        The operator, with rate γ. It is affine, so Theorems 1 and 2 both apply.

    Raises:
        InputError: If the policy has the wrong shape, or a row of it does not sum to 1.
    """
    policy = policy_for(mdp, policy)
    return AffineOperator(
        mdp.rewards,
        _discounted_transitions(mdp),
        _policy_matrix(policy),
        rate=mdp.gamma,
        name="one-step evaluation",
    )


def n_step_operator(mdp: MDP, n: int, policy: ArrayLike | None = None) -> AffineOperator:
    """Build the n-step return, which is one-step evaluation applied n times.

    Args:
        mdp: The MDP.
        n: The number of steps, at least 1.
        policy: [S, A] action probabilities. By default the MDP's own, or else uniform.

    Returns:
        The operator, with rate γⁿ. It is affine, so Theorems 1 and 2 both apply.

    Raises:
        InputError: If `n` or the policy is invalid.
    """
    n = as_count("n", n, maximum=10**9)
    policy = policy_for(mdp, policy)
    chain, identity = mdp.gamma * state_transitions(mdp, policy), np.eye(mdp.num_states)
    tail = np.linalg.matrix_power(chain, n - 1)
    collected = np.linalg.solve(identity - chain, (identity - tail) @ _state_rewards(mdp, policy))
    return _multi_step(mdp, policy, collected, tail, mdp.gamma**n, f"{n}-step return")


def lambda_operator(mdp: MDP, lam: float, policy: ArrayLike | None = None) -> AffineOperator:
    """Build the λ-return that PPO uses: (1-λ)·Σ λⁿ⁻¹·Bⁿ, with B one-step evaluation.

    Args:
        mdp: The MDP.
        lam: λ, from 0 to 1.
        policy: [S, A] action probabilities. By default the MDP's own, or else uniform.

    Returns:
        The operator, with rate γ(1-λ)/(1-γλ). It is affine, so Theorems 1 and 2 both apply.

    Raises:
        InputError: If `lam` or the policy is invalid.
    """
    lam = as_number("lam", lam, minimum=0)
    if lam > 1:
        raise InputError(f"lam is {lam}; give a number from 0 to 1")
    policy = policy_for(mdp, policy)
    chain = mdp.gamma * state_transitions(mdp, policy)
    resolvent = np.linalg.inv(np.eye(mdp.num_states) - lam * chain)
    collected = lam * resolvent @ _state_rewards(mdp, policy)
    rate = mdp.gamma * (1 - lam) / (1 - mdp.gamma * lam)
    name = f"lambda-return ({lam:g})"
    return _multi_step(mdp, policy, collected, (1 - lam) * resolvent, rate, name)


def optimality_operator(mdp: MDP) -> Operator:
    """Build the greedy backup of Algorithm 1: B(Q) = R + γ·T·max_a Q(s', a).

    Args:
        mdp: The MDP.

    Returns:
        The operator, with rate γ. Theorem 1 applies, but not Theorem 2, since it is not affine.

    Raises:
        InputError: If `mdp` is no `MDP`.
    """
    require_mdp(mdp)
    return Operator(
        lambda tables: backup(mdp, tables.max(axis=-1)),
        mdp.rewards.shape,
        rate=mdp.gamma,
        name="optimality",
        batched=True,
    )


def backup(mdp: MDP, values: Array) -> Array:
    """Compute R + γ·T·V, from state values [..., S] to tables [..., S, A]."""
    return mdp.rewards + mdp.gamma * np.tensordot(values, mdp.transitions, axes=(-1, -1))


def _multi_step(
    mdp: MDP, policy: Array, collected: Array, tail: Array, rate: float, name: str
) -> AffineOperator:
    """Build B(Q) = R + γ·T·(collected + tail·Π·Q), whose later steps act on states alone."""
    left = _discounted_transitions(mdp) @ tail
    return AffineOperator(
        backup(mdp, collected), left, _policy_matrix(policy), rate=rate, name=name
    )


def _discounted_transitions(mdp: MDP) -> Array:
    return mdp.gamma * mdp.transitions.reshape(-1, mdp.num_states)


def _policy_matrix(policy: Array) -> Array:
    """Return Π [S, SA], which averages a flattened table over each state's actions."""
    return (np.eye(len(policy))[:, :, None] * policy).reshape(len(policy), -1)


def _state_rewards(mdp: MDP, policy: Array) -> Array:
    return (policy * mdp.rewards).sum(axis=1)

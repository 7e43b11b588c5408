"""The finite MDP, and ways to make one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.inputs import (
    Array,
    InputError,
    Seed,
    as_array,
    as_count,
    as_discount,
    as_distributions,
    as_generator,
    as_number,
    read_only,
)

MAX_TRANSITION_ENTRIES = 50_000_000
# Squares of Q-values must stay finite for any discount.
MAX_REWARD = 1e100
PAPER_NOISE_VARIANCE = 0.2


@dataclass(frozen=True, eq=False, init=False, repr=False)
class MDP:
    """A finite discounted MDP, held as read-only float64 copies of its arguments.

    Attributes:
        transitions: [S, A, S]; `transitions[s, a]` is the law of the next state.
        rewards: [S, A], the expected rewards.
        gamma: the discount, with 0 <= gamma < 1.
        policy: [S, A] action probabilities to evaluate, or None.
    """

    transitions: Array
    rewards: Array
    gamma: float
    policy: Array | None

    def __init__(
        self,
        transitions: ArrayLike,
        rewards: ArrayLike,
        gamma: float,
        policy: ArrayLike | None = None,
    ) -> None:
        object.__setattr__(self, "gamma", as_discount(gamma))
        object.__setattr__(self, "rewards", _as_rewards(rewards))
        object.__setattr__(self, "transitions", _as_transitions(transitions, self.rewards.shape))
        object.__setattr__(self, "policy", None if policy is None else policy_for(self, policy))

    @property
    def num_states(self) -> int:
        return self.rewards.shape[0]

    @property
    def num_actions(self) -> int:
        return self.rewards.shape[1]

    def __repr__(self) -> str:
        return f"<MDP: {self.num_states} states, {self.num_actions} actions, gamma {self.gamma}>"


def policy_for(mdp: MDP, policy: ArrayLike | None) -> Array:
    """Return `policy` validated; without one, the MDP's own, or else the uniform policy."""
    if policy is None:
        uniform = np.full(mdp.rewards.shape, 1 / mdp.num_actions)
        return uniform if mdp.policy is None else mdp.policy
    array = as_array("policy", policy)
    if array.shape != mdp.rewards.shape:
        raise InputError(
            f"policy has shape {array.shape}; expected [S, A] = {mdp.rewards.shape}, "
            "a row of action probabilities for each state"
        )
    return read_only(as_distributions("policy", array))


def random_mdp(
    num_states: int,
    num_actions: int,
    *,
    gamma: float = 0.9,
    reward_std: float = 0.1,
    seed: Seed = 0,
) -> MDP:
    """Draw an MDP as the paper does: uniform Dirichlet rows and N(0, reward_std²) rewards."""
    shape = (as_count("num_states", num_states), as_count("num_actions", num_actions))
    _check_size(*shape)
    reward_std = as_number("reward_std", reward_std, minimum=0)
    rng = as_generator(seed)
    return MDP(rng.dirichlet(np.ones(num_states), shape), rng.normal(0, reward_std, shape), gamma)


def paper_mdp() -> MDP:
    """The paper's example: one state, two actions and a fixed policy."""
    return MDP([[[1.0], [1.0]]], [[0.05192758, -0.7084503]], 0.9, [[0.4352794, 0.5647206]])


def _check_size(num_states: int, num_actions: int) -> None:
    if num_states**2 * num_actions > MAX_TRANSITION_ENTRIES:
        raise InputError(
            f"{num_states:,} states and {num_actions:,} actions exceed the limit of "
            f"{MAX_TRANSITION_ENTRIES:,} transition entries (S*A*S); use a smaller MDP"
        )


def _as_rewards(value: Any) -> Array:
    rewards = as_array("rewards", value)
    if rewards.ndim != 2 or rewards.size == 0:
        hint = "; average them over next states first" if rewards.ndim == 3 else ""
        raise InputError(
            f"rewards has shape {rewards.shape}; expected [S, A], a row for each state{hint}"
        )
    state, action = np.unravel_index(np.abs(rewards).argmax(), rewards.shape)
    if abs(rewards[state, action]) > MAX_REWARD:
        raise InputError(
            f"rewards[{state}][{action}] is {rewards[state, action]:g}; "
            f"rescale the rewards to at most {MAX_REWARD:g} in size"
        )
    return read_only(rewards.copy())


def _as_transitions(value: Any, table_shape: tuple[int, ...]) -> Array:
    num_states, num_actions = table_shape
    _check_size(num_states, num_actions)
    transitions = as_array("transitions", value)
    expected = (num_states, num_actions, num_states)
    if transitions.shape != expected:
        hint = ""
        if transitions.shape == (num_actions, num_states, num_states):
            hint = "; it looks like [A, S, S], so swap its first two axes"
        raise InputError(
            f"transitions has shape {transitions.shape}; expected [S, A, S] = {expected} "
            f"to match rewards of shape {table_shape}{hint}"
        )
    return read_only(as_distributions("transitions", transitions))

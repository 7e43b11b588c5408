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
    """A finite discounted MDP with S states and A actions.

    Each argument becomes an attribute of the same name, as a read-only float64 copy.

    Args:
        transitions: [S, A, S]; `transitions[s, a]` is the law of the next state. Give a terminal
            state a self-loop with reward 0.
        rewards: [S, A], the expected rewards.
        gamma: The discount, with 0 <= gamma < 1.
        policy: [S, A], action probabilities for the functions that evaluate a policy.
        start: [S], the law of an episode's first state, for agents that act in the MDP.

    Raises:
        InputError: If a shape is wrong, an entry is not finite, or a law does not sum to 1.

    Examples:
        >>> MDP([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [[0, 1], [2, 0]], gamma=0.9)
        <MDP: 2 states, 2 actions, gamma 0.9>
    """

    transitions: Array
    rewards: Array
    gamma: float
    policy: Array | None
    start: Array | None

    def __init__(
        self,
        transitions: ArrayLike,
        rewards: ArrayLike,
        gamma: float,
        policy: ArrayLike | None = None,
        *,
        start: ArrayLike | None = None,
    ) -> None:
        object.__setattr__(self, "gamma", as_discount(gamma))
        object.__setattr__(self, "rewards", _as_rewards(rewards))
        object.__setattr__(self, "transitions", _as_transitions(transitions, self.rewards.shape))
        object.__setattr__(self, "policy", None if policy is None else policy_for(self, policy))
        object.__setattr__(self, "start", None if start is None else _as_start(start, self))

    @property
    def num_states(self) -> int:
        """S, the number of states."""
        return self.rewards.shape[0]

    @property
    def num_actions(self) -> int:
        """A, the number of actions."""
        return self.rewards.shape[1]

    def __repr__(self) -> str:
        return f"<MDP: {self.num_states} states, {self.num_actions} actions, gamma {self.gamma}>"


def require_mdp(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        remedy = "build one with MDP(transitions, rewards, gamma), or read one with load_mdp"
        if hasattr(mdp, "unwrapped"):
            remedy = "an environment states no discount, so pass gymnasium_mdp(env, gamma)"
        raise InputError(f"expected an MDP, not {type(mdp).__name__}; {remedy}")


def policy_for(mdp: MDP, policy: ArrayLike | None) -> Array:
    """Return `policy` validated; without one, the MDP's own, or else the uniform policy."""
    require_mdp(mdp)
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
    """Draw an MDP as the paper's tabular experiment does.

    Args:
        num_states: S. Each law of the next state is uniform Dirichlet over the states.
        num_actions: A.
        gamma: The discount.
        reward_std: The expected rewards are drawn from N(0, reward_std²).
        seed: A whole number, or a NumPy generator to draw from.

    Returns:
        The MDP, without a policy.

    Raises:
        InputError: If an argument is out of range, or S·A·S exceeds 50 million.
    """
    shape = (as_count("num_states", num_states), as_count("num_actions", num_actions))
    check_mdp_size(*shape)
    reward_std = as_number("reward_std", reward_std, minimum=0)
    rng = as_generator(seed)
    return MDP(rng.dirichlet(np.ones(num_states), shape), rng.normal(0, reward_std, shape), gamma)


def paper_mdp() -> MDP:
    """Return the example that the paper's theory figures use.

    Returns:
        An MDP with one state, two actions, γ = 0.9 and a fixed policy.
    """
    return MDP([[[1.0], [1.0]]], [[0.05192758, -0.7084503]], 0.9, [[0.4352794, 0.5647206]])


def check_mdp_size(num_states: int, num_actions: int) -> None:
    if num_states**2 * num_actions > MAX_TRANSITION_ENTRIES:
        raise InputError(
            f"{num_states:,} states and {num_actions:,} actions exceed the limit of "
            f"{MAX_TRANSITION_ENTRIES:,} transition entries (S*A*S); use a smaller MDP"
        )


def _as_start(value: Any, mdp: MDP) -> Array:
    start = as_array("start", value)
    if start.shape != (mdp.num_states,):
        raise InputError(
            f"start has shape {start.shape}; expected [S] = ({mdp.num_states},), "
            "the probability of starting in each state"
        )
    return read_only(as_distributions("start", start))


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
    check_mdp_size(num_states, num_actions)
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

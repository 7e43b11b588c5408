"""Gymnasium's toy-text environments as MDPs."""

from typing import Any

import numpy as np

from ebo_theory.inputs import InputError
from ebo_theory.mdp import MDP, check_mdp_size

PREFIX = "gymnasium:"
# These change neither states, actions nor rewards, so the table underneath still holds.
_TRANSPARENT_WRAPPERS = (
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
)


def gymnasium_mdp(env: Any, gamma: float) -> MDP:
    """Read the transition table `P` that Gymnasium's toy-text environments publish.

    States keep their numbers. One more, the last, stands for the end of an episode: it leads to
    itself and pays nothing. A time limit is no part of an MDP, and is ignored.

    Args:
        env: An environment, such as FrozenLake, CliffWalking or Taxi, or its id.
        gamma: The discount, which environments do not state.

    Returns:
        The MDP, with the environment's law of first states as `start` if it publishes one.

    Raises:
        InputError: If the environment has no table, or a wrapper or option overrides it.

    Examples:
        >>> from ebo_theory import optimal_q
        >>> lake = gymnasium_mdp("FrozenLake-v1", gamma=0.99)
        >>> print(f"{lake.start @ optimal_q(lake).max(axis=1):.4f}")
        0.5420
    """
    if isinstance(env, str):
        with make_environment(env) as made:
            return gymnasium_mdp(made, gamma)
    if reason := why_no_table(env):
        raise InputError(reason)
    table = env.unwrapped.P
    end, num_actions = int(env.observation_space.n), int(env.action_space.n)
    check_mdp_size(end + 1, num_actions)
    transitions = np.zeros((end + 1, num_actions, end + 1))
    rewards = np.zeros((end + 1, num_actions))
    transitions[end, :, end] = 1
    for state, action in np.ndindex(end, num_actions):
        try:
            for probability, next_state, reward, terminated in table[state][action]:
                column = end if terminated else range(end).index(next_state)
                transitions[state, action, column] += probability
                rewards[state, action] += probability * reward
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"the environment's P[{state}][{action}] cannot be read; give a list of "
                f"(probability, next state from 0 to {end - 1}, reward, terminated)"
            ) from None
    start = getattr(env.unwrapped, "initial_state_distrib", None)
    return MDP(transitions, rewards, gamma, start=None if start is None else np.append(start, 0))


def why_no_table(env: Any) -> str | None:
    """Say why no transition table describes `env`, with the remedy, or return None if one does."""
    inner = getattr(env, "unwrapped", None)
    spaces = (getattr(inner, name, None) for name in ("observation_space", "action_space"))
    if not hasattr(inner, "P") or not all(hasattr(space, "n") for space in spaces):
        return (
            f"{type(inner or env).__name__} has no transition table P; give a toy-text "
            "environment such as FrozenLake-v1, or build an MDP from arrays"
        )
    while env is not inner:
        if type(env).__name__ not in _TRANSPARENT_WRAPPERS:
            return (
                f"the wrapper {type(env).__name__} may change what the transition table says; "
                "pass env.unwrapped to leave it out"
            )
        env = env.env
    if getattr(inner, "fickle_passenger", False):
        return "Taxi's table does not describe a fickle passenger; set fickle_passenger=False"
    return None


def make_environment(name: str) -> Any:
    """Call `gymnasium.make` with an id, which may have the prefix."""
    name = name.removeprefix(PREFIX)
    try:
        import gymnasium
    except ImportError:
        raise InputError(f"{name} needs Gymnasium; run: pip install gymnasium") from None
    try:
        return gymnasium.make(name)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"Gymnasium cannot make {name!r}: {error}") from None

"""The tasks that agents learn: two benchmarks, any MDP, and Gymnasium environments."""

import difflib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ebo_tabular.online.environments import Environment, Model, Numbered, Simulator
from ebo_tabular.samplers.limits import MAX_STATES, check_size
from ebo_theory import MDP, InputError, gymnasium_mdp, load_mdp
from ebo_theory.environments import PREFIX, make_environment, why_no_table

# A DeepSea of size N has N(N+1)/2 states.
MAX_DEEP_SEA = int((np.sqrt(8 * MAX_STATES + 1) - 1) / 2)
_GYMNASIUM_GAMMA = 0.99
_RELATIVE_NOISE = 0.3


class Task(NamedTuple):
    """A task is an environment, with the defaults that suit it."""

    name: str
    environment: Environment
    shape: tuple[int, int]  # A, S
    model: Model | None
    gamma: float
    horizon: int | None
    noise: float
    goal: float | None = None  # a return above this is a success


@contextmanager
def open_task(source: Any) -> Iterator[Task]:
    """Open a task. Only an environment that was made here is closed afterwards."""
    if isinstance(source, str) and source.startswith(PREFIX):
        with make_environment(source) as env:
            yield _from_gymnasium(source, env)
    elif hasattr(source, "observation_space"):
        name = getattr(getattr(source, "spec", None), "id", type(source).__name__)
        yield _from_gymnasium(name, source)
    elif isinstance(source, MDP):
        yield _from_mdp("MDP", source)
    elif isinstance(source, str | os.PathLike):
        yield _by_name(os.fspath(source))
    else:
        raise InputError(
            f"task is a {type(source).__name__}; give a name, an MDP or an environment"
        )


def _by_name(name: str) -> Task:
    if name == "river-swim":
        return _river_swim()
    if match := re.fullmatch(r"deep-sea:(\d{1,9})", name):
        return _deep_sea(int(match[1]))
    if os.path.lexists(name):
        return _from_mdp(name, load_mdp(name))
    kinds = ["deep-sea:N", "river-swim", "gymnasium:ID"]
    close = difflib.get_close_matches(name.lower(), kinds, n=1)
    remedy = f"did you mean {close[0]}?" if close else f"give an MDP file, {', '.join(kinds)}"
    raise InputError(f"{name!r} is neither a task nor a file; {remedy}")


def _deep_sea(size: int) -> Task:
    """Build DeepSea. Each step goes down a row, and only N rights reach the treasure."""
    if not 2 <= size <= MAX_DEEP_SEA:
        raise InputError(f"deep-sea:{size} is out of range; give a size from 2 to {MAX_DEEP_SEA}")
    row, column = np.tril_indices(size)
    states = np.arange(len(row))
    # Which action moves right differs between states, so that no one action is always best.
    right = np.random.default_rng(size).integers(2, size=len(states))
    transitions, rewards = np.zeros((2, len(states), len(states))), np.zeros((2, len(states)))
    next_row, above = (row + 1) * (row + 2) // 2, row < size - 1
    for action, next_column in ((right, column + 1), (1 - right, np.maximum(column - 1, 0))):
        transitions[action[above], states[above], (next_row + next_column)[above]] = 1
    rewards[right, states] = -0.01 / size
    rewards[right[-1], -1] += 1
    model = Model(transitions, rewards, 1.0 * (states == 0))
    return _simulated(f"deep-sea:{size}", model, 0.99)._replace(horizon=size, goal=0.5)


def _river_swim() -> Task:
    """Build RiverSwim. Left is sure and pays 0.005 at its end; right often fails and pays 1."""
    left = np.eye(6)[[0, 0, 1, 2, 3, 4]]
    right = 0.05 * np.eye(6, k=-1) + 0.6 * np.eye(6) + 0.35 * np.eye(6, k=1)
    right[0, :2], right[-1, -2:] = (0.4, 0.6), (0.4, 0.6)
    rewards = np.zeros((2, 6))
    rewards[0, 0], rewards[1, -1] = 0.005, 1
    return _simulated("river-swim", Model(np.stack([left, right]), rewards, np.eye(6)[0]), 0.95)


def _from_mdp(name: str, mdp: MDP) -> Task:
    check_size(mdp.num_states, mdp.num_actions)
    transitions, states = mdp.transitions.swapaxes(0, 1), np.arange(mdp.num_states)
    # A state that only leads to itself and pays nothing is how an MDP ends an episode.
    final = (transitions[:, states, states] == 1).all(axis=0) & ~mdp.rewards.any(axis=1)
    start = 1.0 * (states == 0) if mdp.start is None else mdp.start
    if not start[~final].any():
        raise InputError(
            f"{name} starts in state {start.argmax()}, which it can never leave and which pays "
            "nothing; give the MDP a start, with one probability for each state"
        )
    return _simulated(name, Model(transitions * ~final, mdp.rewards.T, start), mdp.gamma)


def _simulated(name: str, model: Model, gamma: float) -> Task:
    return Task(name, Simulator(model), model.rewards.shape, model, gamma, None, _noise(model))


def _from_gymnasium(name: str, env: Any) -> Task:
    if hasattr(env, "num_envs") or not hasattr(env, "unwrapped"):
        raise InputError(f"{name} is not a single Gymnasium environment; pass gymnasium.make(ID)")
    numbered, model = Numbered(env), None
    check_size(*reversed(numbered.shape))
    if why_no_table(env) is None and (mdp := gymnasium_mdp(env, 0)).start is not None:
        model = Model(
            mdp.transitions[:-1, :, :-1].swapaxes(0, 1), mdp.rewards[:-1].T, mdp.start[:-1]
        )
    return Task(name, numbered, numbered.shape, model, _GYMNASIUM_GAMMA, _limit(env), _noise(model))


def _limit(env: Any) -> int | None:
    """Find the tightest time limit of the wrappers. `env.spec` misses unregistered ones."""
    limits = []
    while env is not env.unwrapped:
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    return min(filter(None, limits), default=None)


def _noise(model: Model | None) -> float:
    """Noise must be of the size of the rewards that the agent should hope for."""
    return _RELATIVE_NOISE * (1 if model is None else abs(float(model.rewards.max())) or 1)

"""What an agent acts in: a known table, or a Gymnasium environment with numbered states."""

import math
from bisect import bisect
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ebo_tabular.logged.reading.transitions import ENDED
from ebo_tabular.samplers.limits import MAX_MAGNITUDE
from ebo_theory import InputError

# A sparse product pays once a matrix has this many times more entries than non-zero ones.
_SPARSE_ABOVE = 20


class Model(NamedTuple):
    """This is a known MDP. A row of `transitions` lacks the probability that the episode ends."""

    transitions: NDArray  # [A, S, S]
    rewards: NDArray  # [A, S]
    start: NDArray  # [S]

    def best_return(self, horizon: int) -> float:
        """Compute the highest expected sum of rewards over that many steps."""
        values = np.zeros(len(self.start))
        for _ in range(horizon):
            values = (self.rewards + self.transitions @ values).max(axis=0)
        return float(self.start @ values)

    def expected_return(self, policy: NDArray, horizon: int) -> float:
        """Compute the expected sum of rewards of a policy [A, S]."""
        flow = np.einsum("as,ast->st", policy, self.transitions).T
        if flow.size > _SPARSE_ABOVE * max(int(np.count_nonzero(flow)), 1000):
            flow = sparse.csr_array(flow)
        occupancy = present = self.start
        for _ in range(horizon - 1):
            present = flow @ present
            occupancy = occupancy + present
        return float(occupancy @ (policy * self.rewards).sum(axis=0))


class Environment(Protocol):
    def reset(self, seed: int | None) -> int:
        """Return an episode's first state. A seed comes with the first episode of each run."""

    def step(self, action: int) -> tuple[int, float, bool]:
        """Return the next state or `ENDED`, the reward, and whether the episode was truncated."""


class Simulator:
    """A simulator samples a model's transitions, and pays its expected rewards."""

    def __init__(self, model: Model) -> None:
        self._rewards = model.rewards
        self._cumulative, self._first = model.transitions.cumsum(axis=-1), model.start.cumsum()
        # Rounding must not end an episode that the model continues.
        self._cumulative[self._cumulative > 1 - 1e-12] = 1
        self._rng, self._state = np.random.default_rng(0), 0

    def reset(self, seed: int | None) -> int:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._state = bisect(self._first, self._rng.random() * self._first[-1])
        return self._state

    def step(self, action: int) -> tuple[int, float, bool]:
        reward = self._rewards[action, self._state]
        self._state = bisect(self._cumulative[action, self._state], self._rng.random())
        return self._state if self._state < len(self._first) else ENDED, reward, False


class Numbered:
    """This wraps a Gymnasium environment, and numbers its observations and actions from 0."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._states = _Space(env.observation_space, "observation")
        self._actions = _Space(env.action_space, "action")
        self.shape = self._actions.size, self._states.size

    def reset(self, seed: int | None) -> int:
        return self._states.number(self._env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[int, float, bool]:
        observation, reward, terminated, truncated, _ = self._env.step(self._actions.value(action))
        if not abs(reward) <= MAX_MAGNITUDE:
            raise InputError(
                f"the environment paid {reward}; return rewards up to {MAX_MAGNITUDE:g}"
            )
        return ENDED if terminated else self._states.number(observation), float(reward), truncated


class _Space:
    """This numbers the elements of Discrete, MultiDiscrete, or a Tuple of Discrete."""

    def __init__(self, space: Any, what: str) -> None:
        from gymnasium import spaces

        self._space, self._what = space, what
        parts: Any = space.spaces if isinstance(space, spaces.Tuple) else [space]
        if isinstance(space, spaces.MultiDiscrete):
            sizes, firsts = space.nvec.ravel(), space.start.ravel()
        elif all(isinstance(part, spaces.Discrete) for part in parts):
            sizes, firsts = np.transpose([(part.n, part.start) for part in parts])
        else:
            raise InputError(
                f"the {what} space is a {type(space).__name__}; a table needs Discrete, "
                "MultiDiscrete or a Tuple of Discrete, so discretise it, or train with ecppo"
            )
        self._sizes, self._firsts = sizes.tolist(), firsts
        self.size = math.prod(self._sizes)

    def number(self, value: Any) -> int:
        try:
            return int(np.ravel_multi_index(np.ravel(value) - self._firsts, self._sizes))
        except (TypeError, ValueError):
            raise InputError(
                f"the {self._what} {value!r} is outside {self._space}; correct the space"
            ) from None

    def value(self, number: int) -> Any:
        parts = np.unravel_index(number, self._sizes) + self._firsts
        if hasattr(self._space, "spaces"):
            return tuple(parts.tolist())
        return parts.reshape(self._space.shape) if self._space.shape else int(parts[0])

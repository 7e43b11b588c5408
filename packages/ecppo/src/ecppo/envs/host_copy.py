"""One Gymnasium environment, held to its contract."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from ecppo.errors import UsageError


class Copy:
    """It keeps the seed and the actions of its episode. Observations must be shaped as `like`."""

    def __init__(self, env: gymnasium.Env, seed: int, like: Any = None) -> None:
        self.env, self.observation = env, like
        self.reset(seed)

    def reset(self, seed: int) -> None:
        self.seed = int(seed)
        self.actions: list[np.ndarray] = []
        result = self.env.reset(seed=self.seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError("a Gymnasium environment's reset must return (observation, info).")
        self._observe(result[0])

    def step(self, action: np.ndarray) -> tuple[float, bool, bool]:
        self.actions.append(action)
        space: Any = self.env.action_space
        if isinstance(space, spaces.Discrete):
            result = self.env.step(int(action))
        else:
            # A failed seed acts NaN, and must not raise errors that would stop the other seeds.
            legal = np.clip(np.nan_to_num(action), space.low, space.high)
            result = self.env.step(legal.astype(space.dtype))
        if not isinstance(result, tuple) or len(result) != 5:
            raise UsageError(
                "a Gymnasium environment's step must return "
                "(observation, reward, terminated, truncated, info)."
            )
        self._observe(result[0])
        return float(np.asarray(result[1]).item()), bool(result[2]), bool(result[3])

    def _observe(self, observation: Any) -> None:
        new = _encode(self.env.observation_space, observation)
        if self.observation is not None and _shapes(new) != _shapes(self.observation):
            raise UsageError(
                f"the environment's observation changed shape from {_shapes(self.observation)} to "
                f"{_shapes(new)}; it must keep one."
            )
        self.observation = new


def _encode(space: gymnasium.Space, observation: Any) -> Any:
    """A copy as plain arrays, since environments may reuse their buffers."""
    if isinstance(space, spaces.Dict):
        return {name: _encode(part, observation[name]) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_encode, space, observation))
    return np.array(observation, np.float32)


def _shapes(observation: Any) -> list[tuple[int, ...]]:
    return [part.shape for part in jax.tree.leaves(observation)]

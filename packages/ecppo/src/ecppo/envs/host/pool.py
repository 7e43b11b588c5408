"""A pool is a batch of environments on the host, in NumPy. Each host adapter provides one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from ecppo.core.spaces import MASK
from ecppo.envs.base import EnvOptions, Score
from ecppo.envs.copying import layers_of
from ecppo.envs.masks import require_size
from ecppo.errors import UsageError, shown, suggest
from ecppo.plugins import blame

MASK_METHOD = "action_masks"


class View(NamedTuple):
    """The observations of N environments, each part as [N, ...], and their action masks."""

    parts: list[np.ndarray]
    masks: np.ndarray | None


class Outcome(NamedTuple):
    """A `Step` on the host. `scalars` is [N, names]."""

    view: View
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    finals: list[np.ndarray]
    idle: np.ndarray
    scalars: np.ndarray
    game: Score | None
    final_masks: np.ndarray | None
    """A pool fills in only the rows that a time limit cut off, and only if it can tell."""


Stages = Sequence[tuple[int, Mapping[str, Any]]]
"""The attributes that a curriculum has set, each with the number of steps since. Oldest first."""


class Pool(ABC):
    @abstractmethod
    def reset(self, seeds: np.ndarray) -> View: ...

    @abstractmethod
    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        """`seeds` are for the episodes that this step begins."""

    @abstractmethod
    def snapshot(self) -> dict[str, np.ndarray]:
        """Return "seeds", and whatever else `replay` needs."""

    def replay(self, snapshot: dict[str, np.ndarray], stages: Stages) -> View | None:
        """Play the episodes of a snapshot again; None if that fails, or the pool cannot."""
        return None

    @abstractmethod
    def set_attributes(self, values: Mapping[str, Any]) -> None:
        """Set attributes in every environment, or raise a UsageError."""

    @abstractmethod
    def render(self) -> Any:
        """Draw the first environment, or return None if it has no picture."""

    @abstractmethod
    def members(self) -> list[Any]:
        """List the objects in this process that it steps, which no other pool may share."""

    @abstractmethod
    def close(self) -> None: ...


class Reader:
    """Reads the observations, masks and scalars of one kind of Gymnasium environment.

    Args:
        observation_space: One environment's observation space.
        action_space: One environment's action space.
        observation: An example from one environment. All others must be shaped like it.
        info: The info that came with it.
        has_mask_method: Whether the environment has `action_masks()`.
        options: The run's settings for the environment.

    Raises:
        UsageError: If a space is not supported, or a mask is asked for and there is none.
    """

    reads_scores = False
    """Whether its pools fill in an outcome's `game`."""

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        observation: Any,
        info: Mapping[str, Any],
        has_mask_method: bool,
        options: EnvOptions,
    ) -> None:
        self._observation_space, self._action_space = observation_space, action_space
        self.log_info = options.log_info
        require_numbers(observation_space, observation)
        parts = (parts_of(observation_space, whole) for whole in (observation, observation_space))
        self._example = [
            np.array(part, "u1" if np.asarray(part).dtype == space.dtype == "u1" else "f4")
            for part, space in zip(*parts, strict=True)
        ]
        self.spaces = options.describe(self.nest(self._example), observation_space, action_space)
        sources = {
            "observation": isinstance(observation_space, spaces.Dict) and MASK in observation,
            "info": MASK in info,
            "method": has_mask_method,
        }
        self._mask_source = next((name for name, found in sources.items() if found), None)
        if self.spaces.masked and self._mask_source is None:
            raise UsageError(
                f"action_mask is set, but the environment gives no mask. It needs "
                f"observation[{MASK!r}], info[{MASK!r}] from reset and step, or {MASK_METHOD}()."
            )

    def nest(self, parts: list[Any]) -> Any:
        """Put the parts of observations back into the dicts and tuples that they came in."""
        return _nest(self._observation_space, iter(parts))

    def blank_view(self, count: int) -> View:
        parts = [np.zeros((count, *part.shape), part.dtype) for part in self._example]
        size = self.spaces.actions.size
        return View(parts, np.ones((count, size), bool) if self.spaces.masked else None)

    def blank_outcome(self, count: int) -> Outcome:
        terminated, truncated, idle = np.zeros((3, count), bool)
        view, finals = self.blank_view(count), self.blank_view(count).parts
        scalars = np.full((count, len(self.log_info)), np.nan, np.float32)
        game = Score(np.zeros(count, "f4"), np.zeros(count, bool)) if self.reads_scores else None
        rewards = np.zeros(count, "f4")
        barred = None if view.masks is None else ~view.masks
        return Outcome(view, rewards, terminated, truncated, finals, idle, scalars, game, barred)

    def write(self, parts: list[np.ndarray], rows: Any, observations: Any) -> None:
        """Copy observations into `rows` of `parts`, since environments may reuse their buffers."""
        for whole, part in zip(parts, parts_of(self._observation_space, observations), strict=True):
            if np.shape(part) != (expected := whole[rows].shape):
                raise UsageError(
                    f"the environment's observation changed shape from {expected} to "
                    f"{np.shape(part)}; it must keep one."
                )
            whole[rows] = part

    def find_mask(self, observation: Any, info: Mapping[str, Any], method: Any) -> Any:
        """Return the mask as the environment gives it. `method` stands for its `action_masks`."""
        if self._mask_source == "method":
            return method()
        holder = info if self._mask_source == "info" else observation
        if MASK not in holder:
            raise UsageError(f"the environment's info had {MASK!r} at first, but not at each step.")
        return holder[MASK]

    def find_final_mask(self, observation: Any, info: Mapping[str, Any], method: Any) -> Any:
        """Find the mask at an episode's end, where it may be missing. `method` may be None too."""
        if self._mask_source == "method":
            return method and method()
        return (info if self._mask_source == "info" else observation).get(MASK)

    def flat_mask(self, mask: Any) -> np.ndarray:
        """Flatten one environment's mask, which may come as one array for each choice."""
        is_nested = isinstance(mask, tuple | list)
        flat = np.concatenate([np.ravel(part) for part in mask]) if is_nested else np.ravel(mask)
        require_size(len(flat), self.spaces.actions.size)
        return flat != 0

    def legal(self, actions: np.ndarray) -> np.ndarray:
        """Return a new array of actions, clipped and cast to the action space."""
        space: Any = self._action_space
        if isinstance(space, spaces.Box):
            # A failed seed acts NaN, and must not raise errors that would stop the other seeds.
            actions = np.clip(np.nan_to_num(actions), space.low, space.high)
        return actions.astype(space.dtype)


def set_attributes(env: Any, values: Mapping[str, Any]) -> None:
    """Set each attribute in the outermost wrapper that has it. A new one would change nothing."""
    layers = list(layers_of(env))
    for name, value in values.items():
        owner = next((layer for layer in layers if name in dir(layer)), None)
        if owner is None:
            known = [other for other in vars(env.unwrapped) if not other.startswith("_")]
            raise UsageError(
                f"the curriculum names {name!r}, which the environment lacks. "
                f"{suggest(name, known)}"
            )
        with blame(f"setting the environment's {name}"):
            setattr(owner, name, copy.deepcopy(value))


def parts_of(space: gymnasium.Space, observation: Any) -> list[Any]:
    """List the arrays in an observation, or in a batch of them, in the order of its space."""
    if isinstance(space, spaces.Box):
        return [observation]
    if isinstance(space, spaces.Dict):
        return [part for name in space for part in parts_of(space[name], observation[name])]
    if isinstance(space, spaces.Tuple):
        return [part for pair in zip(space, observation, strict=True) for part in parts_of(*pair)]
    return [observation]


def require_numbers(space: gymnasium.Space, observation: Any, path: str = "") -> None:
    """Raise a UsageError that names a part which is no array, such as text, in one or a batch."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            require_numbers(inner, observation[name], f"{path}/{name}")
    elif not _holds_numbers(space, observation):
        raise UsageError(
            f"the observation space {type(space).__name__} is not supported"
            f"{path and f' (the part {path})'}, since networks need numbers of one shape. Use a "
            "Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them; "
            "gymnasium.wrappers.FilterObservation drops a part."
        )


def _holds_numbers(space: gymnasium.Space, observation: Any) -> bool:
    if isinstance(space, spaces.Text | spaces.Graph | spaces.Sequence | spaces.OneOf):
        return False
    if isinstance(space, spaces.Box):  # What is wrong then is the observation.
        return True
    try:
        return np.asarray(observation).dtype.kind in "biuf"
    except ValueError:
        return False


def find_in_info(info: Any, name: str) -> tuple[Any, Any]:
    """Return the value called `name`, or None, and the rows that a vector marks as having it.

    Dots lead into inner dicts, as in "episode.r".
    """
    if not isinstance(info, Mapping):
        return None, True
    if name in info or "." not in name:
        return info.get(name), info.get(f"_{name}", True)
    outer, _, inner = name.partition(".")
    value, present = find_in_info(info.get(outer), inner)
    # The vectors' RecordEpisodeStatistics marks only the outer name, and fills other rows with 0.
    return value, present & info.get(f"_{outer}", True)


def as_scalars(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Convert a value of `info` to float32 of `shape`, or raise a UsageError."""
    try:
        return np.asarray(value, np.float32).reshape(shape)
    except (TypeError, ValueError):
        raise UsageError(f"log_info needs scalars, but {name} is {shown(value)}.") from None


def checked_reward_or_flag(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Convert a reward or a flag to an array of `shape`, or raise a UsageError."""
    try:
        if value is None and name == "reward":  # NumPy would read it as NaN.
            raise TypeError
        return np.asarray(value, np.float32 if name == "reward" else bool).reshape(shape)
    except (TypeError, ValueError):
        each = f" for each of its {shape[0]} environments" if shape else ""
        raise UsageError(
            f"the environment's {name} must be one number{each}, not {shown(value)}."
        ) from None


def unpack(result: Any, method: str) -> Any:
    """Return the result of `reset` or `step`, after checking it against Gymnasium's contract."""
    size, middle = (2, "") if method == "reset" else (5, "reward, terminated, truncated, ")
    fits = isinstance(result, tuple) and len(result) == size
    if not fits or (method == "reset" and not isinstance(result[1], dict)):
        raise UsageError(
            f"a Gymnasium environment's {method} must return (observation, {middle}info)."
        )
    return result


def _nest(space: gymnasium.Space, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _nest(inner, parts) for name, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(inner, parts) for inner in space)
    return next(parts)

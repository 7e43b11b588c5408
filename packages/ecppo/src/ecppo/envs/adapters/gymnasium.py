"""Single Gymnasium environments, of which ecppo makes and resets the copies.

A Python environment cannot be saved without pickle. Instead each episode starts from a recorded
seed, and a checkpoint holds that seed and the actions since, which `replay` plays again.
"""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from ecppo.envs.base import EnvOptions
from ecppo.envs.host.environment import HostEnvironment
from ecppo.envs.host.pool import (
    MASK_METHOD,
    Outcome,
    Pool,
    Reader,
    Stages,
    View,
    as_scalars,
    find_in_info,
    set_attributes,
    unpack,
)
from ecppo.envs.host.processes import SpreadPool
from ecppo.envs.names import import_library
from ecppo.errors import UsageError
from ecppo.plugins import blame

_PROCESSES_PER_CORE = 4


def factory(name: str) -> Callable[..., Any]:
    """What constructs the environment that Gymnasium registers as `name`."""
    # Importing ale_py registers its games, some of them outside its namespace.
    is_new = name not in gymnasium.registry and ":" not in name
    if name.startswith("ALE/") or (is_new and importlib.util.find_spec("ale_py")):
        import_library("ale_py", extra="atari")
    # The entry itself, since another process would not know what this one has registered.
    return functools.partial(_make, name, gymnasium.registry.get(name))


def _make(name: str, entry: Any, /, **args: Any) -> gymnasium.Env:
    if entry is not None:
        gymnasium.registry.setdefault(name, entry)
    return gymnasium.make(name, **args)


class Gymnasium(HostEnvironment):
    """`construct` makes every copy."""

    def __init__(
        self, construct: Callable[[], gymnasium.Env], reader: Reader, options: EnvOptions
    ) -> None:
        super().__init__(reader)
        self._construct, self._options = construct, options

    @staticmethod
    def like(
        example: gymnasium.Env, construct: Callable[[], gymnasium.Env], options: EnvOptions
    ) -> "Gymnasium":
        """The environment whose copies `construct` makes. It reads `example` and closes it."""
        with contextlib.closing(example), blame("the environment's reset(seed=0)"):
            options.refuse_params("a Gymnasium")
            most = _PROCESSES_PER_CORE * (os.cpu_count() or 1)
            if not 1 <= options.processes <= most:
                raise UsageError(
                    f"env_processes must be from 1 to {most} on this machine, not "
                    f"{options.processes}."
                )
            observation, info = unpack(example.reset(seed=0), "reset")
            spaces = example.observation_space, example.action_space
            reader = Reader(
                *spaces, observation, info, example.has_wrapper_attr(MASK_METHOD), options
            )
        return Gymnasium(construct, reader, options)

    def open_pool(self, seeds: np.ndarray) -> Pool:
        open_share = functools.partial(Copies, self._construct, self.reader)
        if self._options.processes == 1:
            return open_share(len(seeds))
        return SpreadPool(open_share, len(seeds), self._options.processes)

    def twin(self) -> HostEnvironment:
        # In this process alone, since starting others would take longer than most evaluations.
        twin = Gymnasium(self._construct, self.reader, EnvOptions())
        twin.warn_if_stateful()
        return twin


class Copies(Pool):
    """Steps its copies in turn, and resets each within the step that ends its episode."""

    def __init__(self, construct: Callable[[], gymnasium.Env], reader: Reader, count: int) -> None:
        self._reader = reader
        with contextlib.ExitStack() as closing:
            self._envs = [
                closing.enter_context(contextlib.closing(construct())) for _ in range(count)
            ]
            self._closing = closing.pop_all()
        self._takes_int = isinstance(self._envs[0].action_space, gymnasium.spaces.Discrete)
        self._seeds = [0] * count
        self._actions: list[list[np.ndarray]] = [[] for _ in range(count)]

    def reset(self, seeds: np.ndarray) -> View:
        view = self._reader.blank_view(len(seeds))
        for row, seed in enumerate(seeds):
            self._begin(view, row, seed)
        return view

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        reader, outcome = self._reader, self._reader.blank_outcome(len(actions))
        ended = []
        for row, (env, action) in enumerate(zip(self._envs, self._legal(actions), strict=True)):
            self._actions[row].append(actions[row])
            observation, reward, terminated, truncated, info = unpack(env.step(action), "step")
            reader.write(outcome.finals, row, observation)
            outcome.rewards[row] = (
                reward if isinstance(reward, float) else np.asarray(reward).item()
            )
            for column, name in enumerate(reader.log_info):
                if (value := find_in_info(info, name)[0]) is not None:
                    outcome.scalars[row, column] = as_scalars(name, value, ())
            if terminated or truncated:
                outcome.terminated[row], outcome.truncated[row] = bool(terminated), bool(truncated)
                ended.append(row)
            else:
                self._write_mask(outcome.view, row, observation, info)
        for part, final in zip(outcome.view.parts, outcome.finals, strict=True):
            part[...] = final
        for row in ended:
            self._begin(outcome.view, row, seeds[row])
        return outcome

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            "seeds": np.array(self._seeds),
            "lengths": np.array([len(episode) for episode in self._actions]),
            "actions": np.array([action for episode in self._actions for action in episode]),
        }

    def replay(self, snapshot: dict[str, np.ndarray], stages: Stages) -> View | None:
        view, by_age = self._reader.blank_view(len(self._envs)), dict(stages)
        episodes = np.split(snapshot["actions"], np.cumsum(snapshot["lengths"])[:-1])
        for row, (env, actions) in enumerate(zip(self._envs, episodes, strict=True)):
            # The reset was part of the step before the episode's first, or else came before all.
            earlier = [values for age, values in stages if age > len(actions)]
            if stages:
                set_attributes(env, earlier[-1] if earlier else stages[0][1])
            self._begin(view, row, snapshot["seeds"][row])
            self._actions[row] = list(actions)
            for done, action in enumerate(self._legal(actions) if len(actions) else ()):
                if (age := len(actions) - done) in by_age:
                    set_attributes(env, by_age[age])
                observation, _, *ends, _ = unpack(env.step(action), "step")
                self._reader.write(view.parts, row, observation)
                if any(ends):  # The first time it went on.
                    return None
        return view

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        for env in self._envs:
            set_attributes(env, values)

    def render(self) -> Any:
        return draw(self._envs[0])

    def members(self) -> list[Any]:
        return [env.unwrapped for env in self._envs]

    def close(self) -> None:
        self._closing.close()

    def _legal(self, actions: np.ndarray) -> Any:
        return actions.tolist() if self._takes_int else self._reader.legal(actions)

    def _begin(self, view: View, row: int, seed: int) -> None:
        self._seeds[row], self._actions[row] = int(seed), []
        observation, info = unpack(self._envs[row].reset(seed=int(seed)), "reset")
        self._reader.write(view.parts, row, observation)
        self._write_mask(view, row, observation, info)

    def _write_mask(self, view: View, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        if view.masks is not None:
            env = self._envs[row]
            mask = self._reader.find_mask(
                observation, info, lambda: env.get_wrapper_attr(MASK_METHOD)()
            )
            view.masks[row] = self._reader.flat_mask(mask)


def draw(env: gymnasium.Env) -> Any:
    """A picture of `env`, whatever mode it was made with, or None if it offers none."""
    core = env.unwrapped
    if core.render_mode != "rgb_array" and "rgb_array" not in core.metadata.get("render_modes", ()):
        return None
    mode, core.render_mode = core.render_mode, "rgb_array"
    try:
        return core.render()
    finally:
        core.render_mode = mode

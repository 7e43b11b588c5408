"""Single Gymnasium environments, which ecppo batches and resets itself.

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

from ecppo.envs.adapters import atari
from ecppo.envs.base import EnvOptions
from ecppo.envs.host.environment import HostEnvironment
from ecppo.envs.host.gymnax_finals import is_gymnax, showing_finals
from ecppo.envs.host.pool import (
    MASK_METHOD,
    Outcome,
    Pool,
    Reader,
    Stages,
    View,
    as_scalars,
    checked_reward_or_flag,
    find_in_info,
    set_attributes,
    unpack,
)
from ecppo.envs.host.processes import MultiprocessPool, RemotePool, pickled
from ecppo.envs.host.scores import warn_unless_scores
from ecppo.envs.host.sharing import USE_ONE, require_separate
from ecppo.envs.names import import_library
from ecppo.errors import UsageError
from ecppo.plugins import blame

_PROCESSES_PER_CORE = 4
_FLAGS = (bool, np.bool_)


def factory(name: str) -> Callable[..., Any]:
    """Return a factory of the environment that Gymnasium registers as `name`."""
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


def read(example: gymnasium.Env, options: EnvOptions) -> Reader:
    """Reset `example` to see what it gives."""
    options.refuse_params("a Gymnasium")
    most = _PROCESSES_PER_CORE * (os.cpu_count() or 1)
    if not 1 <= options.processes <= most:
        raise UsageError(
            f"env_processes must be from 1 to {most} on this machine, not {options.processes}."
        )
    with blame("the environment's reset(seed=0)"):
        reader = reader_of(example, options)
        warn_unless_scores(example)
    return reader


def reader_of(env: gymnasium.Env, options: EnvOptions) -> Reader:
    observation, info = unpack(env.reset(seed=0), "reset")
    spaces = env.observation_space, env.action_space
    return Reader(*spaces, observation, info, env.has_wrapper_attr(MASK_METHOD), options)


def require_separate_instances(reader: Reader, first: Any, second: Any) -> None:
    """Raise a UsageError if two environments drive one simulator. Both stay open."""
    if first.unwrapped is not second.unwrapped:  # Opening a pool has a better message for that.
        pools = SerialPool(lambda: first, reader, 1), SerialPool(lambda: second, reader, 1)
        require_separate(reader, *pools, (first, second))


class Gymnasium(HostEnvironment):
    """A batch of single environments, each of which `construct` makes."""

    def __init__(
        self, construct: Callable[[], gymnasium.Env], reader: Reader, options: EnvOptions
    ) -> None:
        super().__init__(reader)
        self._construct, self._options = construct, options

    @staticmethod
    def like(
        example: gymnasium.Env, construct: Callable[[], gymnasium.Env], options: EnvOptions
    ) -> "Gymnasium":
        """Read and close `example`, and return a batch of what `construct` makes."""
        with contextlib.closing(example):
            environment = Gymnasium(construct, read(example, options), options).of(example)
            if not environment._has_a_process_each():
                environment._require_separate_from(example)
                return environment
            reader = environment.reader
            with contextlib.closing(RemotePool()) as other:
                other.call(pickled(functools.partial(SerialPool, construct, reader)), 1)
                require_separate(reader, SerialPool(lambda: example, reader, 1), other)
        return environment

    def open_pool(self, seeds: np.ndarray) -> Pool:
        open_shard = functools.partial(SerialPool, self._construct, self.reader)
        if self._options.processes == 1:
            return open_shard(len(seeds))
        return MultiprocessPool(open_shard, len(seeds), self._options.processes)

    def twin(self) -> HostEnvironment:
        if self._has_a_process_each():
            with contextlib.closing(self._construct()) as example:
                self._require_separate_from(example)
        # In this process alone, since starting others would take longer than most evaluations.
        twin = Gymnasium(self._construct, self.reader, EnvOptions())
        if self.unsaved_state is None:
            twin.warn_if_stateful()
        return twin

    def _has_a_process_each(self) -> bool:
        """Say whether each environment has its own globals, and so may keep a simulator there."""
        return self._options.processes >= (self._options.instances or np.inf)

    def _require_separate_from(self, example: gymnasium.Env) -> None:
        try:
            with blame("constructing a second instance of the environment"):
                other = self._construct()
        except UsageError as error:
            raise UsageError(f"{error}\nIf there can be no second, {USE_ONE}.") from error
        with contextlib.closing(other):
            require_separate_instances(self.reader, example, other)


class SerialPool(Pool):
    """Steps its environments in turn, and resets each within the step that ends its episode."""

    def __init__(self, construct: Callable[[], gymnasium.Env], reader: Reader, count: int) -> None:
        self._reader = reader
        with contextlib.ExitStack() as closing:
            self._envs = [
                closing.enter_context(contextlib.closing(construct())) for _ in range(count)
            ]
            self._closing = closing.pop_all()
        self._takes_int = isinstance(self._envs[0].action_space, gymnasium.spaces.Discrete)
        self._is_gymnax = is_gymnax(self._envs[0])
        self._is_game = atari.is_game(self._envs[0])
        self._seeds, self._emulators = [0] * count, [b""] * count
        self._actions: list[list[np.ndarray]] = [[] for _ in range(count)]

    def reset(self, seeds: np.ndarray) -> View:
        view = self._reader.blank_view(len(seeds))
        for row, seed in enumerate(seeds):
            self._begin(view, row, seed)
        return view

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        with showing_finals(self._envs) if self._is_gymnax else contextlib.nullcontext():
            return self._step(actions, seeds)

    def _step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        reader, outcome = self._reader, self._reader.blank_outcome(len(actions))
        ended = []
        for row, (env, action) in enumerate(zip(self._envs, self._legal(actions), strict=True)):
            self._actions[row].append(actions[row])
            observation, reward, terminated, truncated, info = unpack(env.step(action), "step")
            reader.write(outcome.finals, row, observation)
            if not isinstance(reward, float | int):
                reward = checked_reward_or_flag("reward", reward, ())
            if not (isinstance(terminated, _FLAGS) and isinstance(truncated, _FLAGS)):
                terminated = checked_reward_or_flag("terminated", terminated, ())
                truncated = checked_reward_or_flag("truncated", truncated, ())
            outcome.rewards[row] = reward
            for column, name in enumerate(reader.log_info):
                if (value := find_in_info(info, name)[0]) is not None:
                    outcome.scalars[row, column] = as_scalars(name, value, ())
            if terminated or truncated:
                outcome.terminated[row], outcome.truncated[row] = bool(terminated), bool(truncated)
                ended.append(row)
                if outcome.final_masks is not None and not terminated:
                    self._write_final_mask(outcome.final_masks, row, observation, info)
            else:
                self._write_mask(outcome.view, row, observation, info)
        for part, final in zip(outcome.view.parts, outcome.finals, strict=True):
            part[...] = final
        for row in ended:
            emulator = atari.saved_emulator(self._envs[row]) if self._is_game else b""
            self._begin(outcome.view, row, seeds[row], emulator)
        return outcome

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            "seeds": np.array(self._seeds),
            "lengths": np.array([len(episode) for episode in self._actions]),
            "actions": np.array([action for episode in self._actions for action in episode]),
        } | (atari.as_arrays(self._emulators) if self._is_game else {})

    def replay(self, snapshot: dict[str, np.ndarray], stages: Stages) -> View | None:
        view, by_age = self._reader.blank_view(len(self._envs)), dict(stages)
        episodes = np.split(snapshot["actions"], np.cumsum(snapshot["lengths"])[:-1])
        emulators = atari.from_arrays(snapshot)
        for row, (env, actions) in enumerate(zip(self._envs, episodes, strict=True)):
            # The reset was part of the step before the episode's first, or else came before all.
            earlier = [values for age, values in stages if age > len(actions)]
            if stages:
                set_attributes(env, earlier[-1] if earlier else stages[0][1])
            if emulators[row]:
                atari.restore_emulator(env, emulators[row])
            self._begin(view, row, snapshot["seeds"][row], emulators[row])
            self._actions[row] = list(actions)
            for done, action in enumerate(self._legal(actions) if len(actions) else ()):
                if self._replay_diverged(view, done):
                    return None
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

    def _replay_diverged(self, view: View, steps: int) -> bool:
        """Say whether a replay is known to have left its episode after so many steps."""
        return False

    def _legal(self, actions: np.ndarray) -> Any:
        return actions.tolist() if self._takes_int else self._reader.legal(actions)

    def _begin(self, view: View, row: int, seed: int, emulator: bytes = b"") -> None:
        """Begin an episode.

        `emulator` is the state of an ALE game that need not be loaded again.
        """
        self._seeds[row], self._actions[row], self._emulators[row] = int(seed), [], emulator
        with atari.keeping_rom(self._envs[row]) if emulator else contextlib.nullcontext():
            observation, info = unpack(self._envs[row].reset(seed=int(seed)), "reset")
        self._reader.write(view.parts, row, observation)
        self._write_mask(view, row, observation, info)

    def _write_mask(self, view: View, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        if view.masks is not None:
            mask = self._reader.find_mask(observation, info, self._mask_method(row))
            view.masks[row] = self._reader.flat_mask(mask)

    def _write_final_mask(self, masks: np.ndarray, row: int, final: Any, info: Any) -> None:
        method = None if self._is_gymnax else self._mask_method(row)
        if (mask := self._reader.find_final_mask(final, info, method)) is not None:
            masks[row] = self._reader.flat_mask(mask)

    def _mask_method(self, row: int) -> Callable[[], Any]:
        return lambda: self._envs[row].get_wrapper_attr(MASK_METHOD)()


def draw(env: gymnasium.Env) -> Any:
    """Draw `env`, whatever mode it was made with, or return None if it offers no picture."""
    core = env.unwrapped
    if core.render_mode != "rgb_array" and "rgb_array" not in core.metadata.get("render_modes", ()):
        return None
    mode, core.render_mode = core.render_mode, "rgb_array"
    try:
        return core.render()
    except NotImplementedError:  # gymnax's wrapper writes its modes into the base class's metadata.
        return None
    finally:
        core.render_mode = mode

"""Ordinary Gymnasium environments, stepped from inside the compiled loop by callbacks.

A Python environment cannot be saved without pickle. Instead each episode starts from a recorded
seed, and a checkpoint holds that seed and the actions since, which `restore` replays.
"""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from jax.experimental import io_callback

from ecppo.envs.base import Environment, EnvOptions, Step
from ecppo.envs.host_copy import Copy
from ecppo.errors import UsageError


def _stack(observations: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *observations)


class HostEnvironment(Environment):
    """The state is only a handle: the bits of the first key that `reset` was given."""

    on_host = True

    def __init__(
        self, factory: Callable[[], gymnasium.Env], example: gymnasium.Env, options: EnvOptions
    ) -> None:
        self._factory = factory
        self._pools: dict[bytes, list[Copy]] = {}
        self._failure: Exception | None = None
        self._observation = Copy(example, 0).observation
        self.spaces = options.describe(
            self._observation, example.observation_space, example.action_space
        )
        example.close()

    def reset(self, keys: jax.Array) -> tuple[jax.Array, jax.Array, None]:
        handle = jax.random.key_data(keys[0])
        observations = self._call(self._start, self._blank(len(keys)), handle, _seeds(keys))
        return handle, self.spaces.flatten(observations), None

    def step(self, keys: jax.Array, state: jax.Array, actions: jax.Array) -> tuple[jax.Array, Step]:
        count = len(actions)
        ended = np.ones(count, bool)
        blank = self._blank(count), np.zeros(count, "f4"), ended, ended, self._blank(count)
        # Passing the handle through the callback orders the steps.
        state, (observations, rewards, terminated, truncated, finals) = self._call(
            self._advance, (np.zeros(state.shape, "u4"), blank), state, _seeds(keys), actions
        )
        flatten = self.spaces.flatten
        return state, Step(
            flatten(observations), rewards, terminated, truncated, flatten(finals), None, None, {}
        )

    def snapshot(self, state: Any) -> dict[str, np.ndarray]:
        pool = self._pools[np.asarray(state).tobytes()]
        return {
            "seeds": np.array([copy.seed for copy in pool]),
            "lengths": np.array([len(copy.actions) for copy in pool]),
            "actions": np.array([action for copy in pool for action in copy.actions]),
        }

    def restore(
        self, state: Any, snapshot: dict[str, np.ndarray], observations: np.ndarray
    ) -> None:
        handle = np.asarray(state)
        self._start(handle, snapshot["seeds"])
        pool = self._pools[handle.tobytes()]
        episodes = np.split(snapshot["actions"], np.cumsum(snapshot["lengths"])[:-1])
        for copy, actions in zip(pool, episodes, strict=True):
            for action in actions:
                copy.step(action)
        replayed = self.spaces.flatten(_stack([copy.observation for copy in pool]))
        if not np.array_equal(replayed, observations, equal_nan=True):
            warnings.warn(
                "Replaying the unfinished episodes led to other observations, so the environment "
                "does not depend on its seed and actions alone. Training goes on, but not exactly "
                "as an unbroken run would.",
                stacklevel=1,
            )

    def raise_pending(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def close(self, state: Any) -> None:
        for copy in self._pools.pop(np.asarray(state).tobytes(), []):
            copy.env.close()

    def shutdown(self) -> None:
        for handle in list(self._pools):
            self.close(np.frombuffer(handle, np.uint32))

    def _blank(self, count: int) -> Any:
        return _stack([self._observation] * count)

    def _call(self, function: Callable[..., Any], blank: Any, *arguments: jax.Array) -> Any:
        """XLA would bury an exception in its own, so keep it, and answer `blank` from then on."""

        def guarded(*values: jax.Array) -> Any:
            if self._failure is None:
                try:
                    return function(*map(np.array, values))
                except Exception as error:
                    self._failure = error
            return blank

        shapes = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), blank)
        return io_callback(guarded, shapes, *arguments)

    def _start(self, handle: np.ndarray, seeds: np.ndarray) -> Any:
        self.close(handle)
        pool = [Copy(self._factory(), seed, like=self._observation) for seed in seeds]
        self._pools[handle.tobytes()] = pool
        copies = [copy for others in self._pools.values() for copy in others]
        if len({id(copy.env.unwrapped) for copy in copies}) < len(copies):
            raise UsageError(
                "the factory returns the same Gymnasium environment each time. Construct a new one "
                "in it, or pass the environment itself, which is then copied."
            )
        return _stack([copy.observation for copy in pool])

    def _advance(self, handle: np.ndarray, seeds: np.ndarray, actions: np.ndarray) -> Any:
        pool = self._pools[handle.tobytes()]
        outcomes = [copy.step(action) for copy, action in zip(pool, actions, strict=True)]
        rewards, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        finals = _stack([copy.observation for copy in pool])
        # Reset within the step that ended the episode, so that no sample spans two.
        for number in np.flatnonzero(terminated | truncated):
            pool[number].reset(seeds[number])
        observations = _stack([copy.observation for copy in pool])
        return handle, (observations, rewards.astype("f4"), terminated, truncated, finals)


def _seeds(keys: jax.Array) -> jax.Array:
    return jax.random.key_data(keys)[:, 0]

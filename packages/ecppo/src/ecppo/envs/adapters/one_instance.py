"""A Gymnasium environment of which only one instance exists, such as a robot or its simulator.

Training and evaluation take turns on it. After an evaluation, training replays its unfinished
episode, or begins another if the environment does not repeat itself.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from ecppo.envs.adapters.gymnasium import SerialPool, read
from ecppo.envs.base import EnvOptions, Restart
from ecppo.envs.copying import attributes_of, changed_since, layers_of
from ecppo.envs.host.environment import HostEnvironment
from ecppo.envs.host.pool import Outcome, Pool, Reader, Stages, View, set_attributes


class Instance:
    """The one object, and whose turn it is.

    Args:
        env: The object.
        construct: Makes it anew once it is closed. It is None for the user's own, which stays open.
        origin: The name, factory or object that was passed, and the `env_args`.
    """

    def __init__(
        self, env: gymnasium.Env, construct: Callable[[], Any] | None, origin: tuple[Any, Any]
    ) -> None:
        self._env: gymnasium.Env | None = env
        self._construct, self.origin = construct, origin
        self.player: Pool | None = None
        self.configured: dict[str, Any] = {}
        """The values that the attributes had before a curriculum set them."""
        self.observation_hashes: list[int] = []
        """A hash of each observation of training's unfinished episode."""
        self.repeats = True
        """False once a replay has led elsewhere, after which none is tried."""
        self.owes_an_episode = False
        """Whether training has finished no episode since it had to give one up."""

    def take(self, player: Pool | None) -> gymnasium.Env:
        """Give the object, as it was configured, for the turn of `player`."""
        if self._env is None:
            assert self._construct is not None
            self._env = self._construct()
        configured, self.configured, self.player = self.configured, {}, player
        set_attributes(self._env, configured)
        return self._env

    def attributes(self) -> dict[tuple[int, str], Any]:
        return attributes_of(self._env)

    def release(self) -> None:
        self.observation_hashes, self.repeats, self.owes_an_episode = [], True, False
        if self._env is not None:
            env = self.take(None)
            if self._construct is not None:
                self._env = None
                env.close()


_on_loan: contextvars.ContextVar[Instance | None] = contextvars.ContextVar("on_loan", default=None)


def on_loan(source: Any, args: Mapping[str, Any]) -> Instance | None:
    """Give the instance of `source` that a run lends to the callback which is running, if any."""
    if (instance := _on_loan.get()) is None:
        return None
    own, own_args = instance.origin
    is_same = own is source or (isinstance(source, str) and own == source)
    return instance if is_same and repr(own_args) == repr(dict(args)) else None


class OneInstance(HostEnvironment):
    """`is_guest` says that another environment will release the instance."""

    fixed_size = 1

    def __init__(self, instance: Instance, reader: Reader, *, is_guest: bool) -> None:
        super().__init__(reader)
        self._instance, self._is_guest = instance, is_guest
        self._seen = instance.attributes()
        self._changed_by_steps: set[tuple[int, str]] = set()

    @staticmethod
    def like(instance: Instance, options: EnvOptions, *, is_guest: bool = False) -> "OneInstance":
        """Read `instance`, and give its environment."""
        with contextlib.ExitStack() as closing:
            if not is_guest:
                closing.callback(instance.release)
            env = instance.take(None)
            environment = OneInstance(instance, read(env, options), is_guest=is_guest).of(env)
            closing.pop_all()
        return environment

    def open_pool(self, seeds: np.ndarray) -> Pool:
        return _BorrowedPool(self._instance, self.reader, is_guest=self._is_guest)

    def twin(self) -> HostEnvironment:
        return OneInstance(self._instance, self.reader, is_guest=True)

    @property
    def can_pause(self) -> bool:
        return not self._instance.owes_an_episode

    @property
    def was_interrupted(self) -> bool:
        return all(opened.pool is not self._instance.player for opened in self._open.values())

    def reclaim(self, state: Any, observations: np.ndarray) -> Restart | None:
        fresh = self._replay_or_restart(state, self.snapshot(state), observations)
        if fresh is not None:
            self._instance.repeats, self._instance.owes_an_episode = False, True
        return fresh

    @contextlib.contextmanager
    def lending(self) -> Iterator[None]:
        instance = self._instance
        self._changed_by_steps |= changed_since(self._seen, before := instance.attributes())
        token = _on_loan.set(instance)
        try:
            yield
        finally:
            _on_loan.reset(token)
        self._seen = instance.attributes()
        # An edit just takes effect, but a change to what steps change means that it was played.
        if self._changed_by_steps & changed_since(before, self._seen):
            instance.player = None

    def shutdown(self) -> None:
        with contextlib.ExitStack() as closing:
            if not self._is_guest:
                closing.callback(self._instance.release)
            super().shutdown()


class _BorrowedPool(SerialPool):
    """A pool of the one instance, which it leaves open."""

    def __init__(self, instance: Instance, reader: Reader, *, is_guest: bool) -> None:
        super().__init__(lambda: instance.take(self), reader, 1)
        self._instance, self._is_guest = instance, is_guest

    def reset(self, seeds: np.ndarray) -> View:
        view = super().reset(seeds)
        if not self._is_guest:
            self._instance.observation_hashes = [_hash(view)]
        return view

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        outcome, instance = super().step(actions, seeds), self._instance
        if not self._is_guest:
            if outcome.terminated[0] or outcome.truncated[0]:
                instance.observation_hashes, instance.owes_an_episode = [], False
            instance.observation_hashes.append(_hash(outcome.view))
        return outcome

    def replay(self, snapshot: dict[str, np.ndarray], stages: Stages) -> View | None:
        for _, values in stages[:1]:
            self._note_configured(values)
        view = super().replay(snapshot, stages) if self._instance.repeats else None
        return None if view is None or self._replay_diverged(view, snapshot["lengths"][0]) else view

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._note_configured(values)
        super().set_attributes(values)

    def close(self) -> None:
        return

    def _replay_diverged(self, view: View, steps: int) -> bool:
        """Compare with the first run, since a machine must not get old actions in other states."""
        observation_hashes = self._instance.observation_hashes
        if steps == len(observation_hashes):  # A resumed run knows only the actions.
            observation_hashes.append(_hash(view))
        return observation_hashes[steps] != _hash(view)

    def _note_configured(self, values: Mapping[str, Any]) -> None:
        for name in values.keys() - self._instance.configured.keys():
            if owners := [layer for layer in layers_of(self._envs[0]) if name in dir(layer)]:
                self._instance.configured[name] = getattr(owners[0], name)


def _hash(view: View) -> int:
    return hash(tuple(part.tobytes() for part in view.parts))

"""The interface through which the host trains, stores and plays every agent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from ecppo.config.parts import Parts
from ecppo.config.settings import Config
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.kernels.backend import Choice

Metrics = dict[str, jax.Array]


class State(NamedTuple):
    """All that one seed carries from update to update. Only the agent looks inside the fields."""

    weights: Any
    """What acting and valuing need. A policy is this and nothing else."""
    env: Any
    """The environment's own state."""
    observations: jax.Array
    """What each copy of the environment last showed."""
    episodes: Any
    """What else the agent knows of the unfinished episodes."""
    learner: Any
    """What else learning needs, such as an optimiser's state."""
    key: jax.Array
    update: jax.Array
    """The number of updates done."""

    def stored_as(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "env": self.env,
            "observations": self.observations,
            "episodes": self.episodes,
            "learner": self.learner,
            "key": self.key,
            "update": self.update,
        }


class Estimates(NamedTuple):
    """The value of B observations."""

    mean: jax.Array
    """[B]."""
    draws: jax.Array
    """Samples of the value, [K, B]."""


class Feedforward(NamedTuple):
    """An actor as plain arrays: clip((features - shift) · scale, ±limit), then dense layers."""

    shift: np.ndarray
    scale: np.ndarray
    limit: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]
    activation: str


@dataclass(frozen=True)
class Agent(ABC):
    """One seed's learning, as pure functions that run under `jit`.

    An agent is cheap to construct and holds no arrays. The rates in its `config` may be traced.
    Observations are flat and raw, with one leading axis. A memory is what acting carries from step
    to step, with the same leading axis: None for an agent that needs none.
    """

    config: Config
    parts: Parts
    spaces: Spaces

    must_be_finite: ClassVar[tuple[str, ...]] = ("last_return",)
    """A seed has failed once one of these metrics is not finite."""

    @classmethod
    @abstractmethod
    def metric_names(cls, config: Config) -> tuple[str, ...]:
        """The keys of `update`'s metrics. Those of `episodes.EPISODE_METRICS` are among them."""

    @abstractmethod
    def init_weights(self, key: jax.Array) -> Any:
        """Untrained weights."""

    @abstractmethod
    def init(self, env: Environment, key: jax.Array) -> State:
        """The state before the first update."""

    @abstractmethod
    def update(self, env: Environment, state: State, budget: jax.Array) -> tuple[State, Metrics]:
        """Take `config.batch_size` steps and learn from them, as one of `budget` updates."""

    @abstractmethod
    def restart_episodes(self, state: State, observations: jax.Array, mask: Any) -> State:
        """Forget the unfinished episodes, since new ones have begun with `observations`."""

    @abstractmethod
    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        """Actions as the environment takes them, greedy without a key, and the next memory."""

    @abstractmethod
    def values(self, weights: Any, memory: Any, observations: jax.Array) -> Estimates:
        """The discounted return to expect. `memory` is the one from before `observations`."""

    def initial_memory(self, count: int) -> Any:
        """The memory at the start of `count` episodes."""
        return None

    def value_unit(self, weights: Any) -> jax.Array | float:
        """The reward that a value of 1 stands for, or NaN if the weights do not tell."""
        return 1.0

    def check(self) -> None:
        """Raise a UsageError if a user's own part is unfit. It compiles nothing large."""
        return

    def backends(self) -> dict[str, Choice]:
        """How each op that has a native kernel is computed, and why."""
        return {}

    def bytes_needed(self) -> dict[str, int]:
        """Roughly the memory that one seed takes in training, by the settings that ask for it."""
        return {}

    def advice(self, metrics: dict[str, np.ndarray]) -> list[str]:
        """Warnings about a run, from its metrics [seeds, updates]."""
        return []

    def feedforward(self, weights: Any) -> Feedforward:
        """The actor, for export."""
        raise UsageError(f"agent {self.config.agent} cannot be exported to ONNX; export to .npz.")

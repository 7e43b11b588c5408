"""The interface through which the host trains, stores and plays every agent."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.config.parts import Parts
from ecppo.config.settings import FilledConfig
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.learning.plan import Plan
from ecppo.learning.state import Metrics, State, must_be_finite

Layer = dict[str, np.ndarray]
Stack = list[Layer]
"""The layers of a stack of perceptrons, as `Perceptron.init` makes them."""


class Encoder(NamedTuple):
    """A `Convolutional` as plain arrays."""

    pixels: np.ndarray
    """The numbers of the features that are the image, [height, width, channels]."""
    others: np.ndarray
    shrinking: int
    reads_bytes: bool
    strides: list[int]
    layers: list[Layer]


class PlainPolicy(NamedTuple):
    """As plain arrays: clip((features - shift) · scale, ±limit), any torso, then perceptrons."""

    shift: np.ndarray
    scale: np.ndarray
    limit: np.ndarray
    encoder: Encoder | None
    gru: Layer | None
    activation: str
    actor: Stack | None
    """None if the heads value each action, and their mean chooses."""
    heads: list[Stack]
    """Each head is the sum of that member's outputs over these stacks. Empty unless needed."""
    draws: list[Stack]
    """Likewise; empty if the draws are the heads."""
    with_value: bool


Ending = Callable[[int], tuple[Any, np.ndarray]]
"""From a seed's position in its run, to its last weights and observations."""


@dataclass(frozen=True)
class Agent(ABC):
    """One seed's learning as pure functions under `jit`. The setting `agent` takes a subclass.

    ecppo constructs the agent, which holds no arrays. Observations are flat and raw, with one
    leading axis. A memory is what acting carries from step to step, with the same leading axis:
    None for an agent that needs none. `check_agent` says what is wrong with a subclass. For a
    variant of PPO, subclass `Ppo`.

    Attributes:
        config: The run's settings. Its rates may be traced.
        spaces: `features` is the width of an observation, and `actions.size` the number of choices
            or of continuous actions. `actions.to_env` makes choices that count from 0, or
            numbers in [-1, 1], into what the environment takes.
    """

    config: FilledConfig
    _parts: Parts
    spaces: Spaces
    _plan: Plan = field(default_factory=Plan)

    @abstractmethod
    def init_weights(self, key: jax.Array) -> Any:
        """Make untrained weights. Loading a policy takes their shapes from here.

        Args:
            key: A JAX key.

        Returns:
            A pytree of arrays: all that `act` needs.
        """

    @abstractmethod
    def init(self, env: Environment, key: jax.Array) -> State:
        """Begin one seed.

        Args:
            env: `env.reset(keys)` starts a copy for each key, and gives the environment's state,
                the observations and the mask.
            key: A JAX key.

        Returns:
            The state before the first update.
        """

    @abstractmethod
    def update(self, env: Environment, state: State, budget: jax.Array) -> tuple[State, Metrics]:
        """Take `config.rollout_steps` steps of `config.num_envs` copies, and learn from them.

        Args:
            env: `env.step(keys, env_state, actions)` gives its next state and a step, with
                `observation`, `reward`, `terminated`, `truncated`, `final_observation` and `mask`.
                Where an episode ended, `observation` already starts the next.
            state: From `init` or the previous update.
            budget: The number of updates in the run.

        Returns:
            The next state, and scalars by name: those that `Returns` gives, and any others. A seed
            has failed once one that is named `loss` or ends in `_loss` is not finite.
        """

    @abstractmethod
    def restart_episodes(self, state: State, observations: jax.Array, mask: Any) -> State:
        """Forget the unfinished episodes, which a resumed environment could not bring back.

        Args:
            state: From a checkpoint.
            observations: The first of the new episodes.
            mask: The actions that are allowed there, or None.

        Returns:
            The state to go on from.
        """

    @abstractmethod
    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        """Choose actions, each from its own observation alone.

        Args:
            weights: As in `State.weights`.
            memory: From before the observations.
            observations: [B, features].
            mask: The actions that are allowed, bool [B, actions.size], or None.
            key: A JAX key to sample with, or None for the greedy actions.

        Returns:
            Actions as the environment takes them, and the next memory.
        """

    def initial_memory(self, count: int) -> Any:
        """The memory at an episode's start.

        Args:
            count: The number of episodes.

        Returns:
            A pytree of arrays [count, ...], or None.
        """
        return None

    def values(
        self, weights: Any, memory: Any, observations: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The discounted return to expect, for `Policy.value`. By default it is NaN.

        Args:
            weights: As for `act`.
            memory: As for `act`.
            observations: As for `act`.

        Returns:
            The values [B], and K samples of each, [B, K].
        """
        unknown = jnp.full(len(observations), jnp.nan, jnp.float32)
        return unknown, unknown[:, None]

    def log_prob(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, actions: jax.Array
    ) -> jax.Array:
        """How likely `act` is to sample some actions, for `Policy.log_prob`.

        Args:
            weights: As for `act`.
            memory: As for `act`.
            observations: As for `act`.
            mask: As for `act`.
            actions: As the environment takes them, [B, ...].

        Returns:
            The log-probabilities, [B].

        Raises:
            UsageError: Unless a subclass defines it.
        """
        raise UsageError(f"agent {self.config.agent} does not define log_prob.")

    # The host reads what follows too, but it is no part of the public interface.

    _values_need_masks: ClassVar[bool] = False

    @functools.cached_property
    def _weight_shapes(self) -> Any:
        return jax.eval_shape(self.init_weights, jax.random.key(0))

    @property
    def _values_are_returns(self) -> bool:
        """Whether `values` foresee the environment's own rewards, in their units."""
        return True

    def _masked_values(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any
    ) -> tuple[jax.Array, jax.Array]:
        """`values`, where it is known which actions are allowed. A critic of states has no need."""
        return self.values(weights, memory, observations)

    def _network_inputs(self, weights: Any, observations: jax.Array) -> jax.Array:
        """Give the observations as the networks get them."""
        return observations

    def _keep_plastic(self, state: State, metrics: Metrics) -> State:
        """Follow an update of a loop with no known end, in which the task may yet change."""
        return state

    def _check(self) -> None:
        """Raise a UsageError if a user's own part is unfit. It compiles nothing large."""
        for name in ("extra_loss", "intrinsic_reward"):
            if getattr(self.config, name) is not None:
                raise UsageError(f"{name} needs an agent that is built on ecppo.Ppo.")

    def _make_plan(self) -> Plan:
        return Plan()

    def _bytes_needed(self) -> dict[str, int]:
        """Roughly the memory that one seed takes in training, by the settings that ask for it."""
        return {}

    def _blame(self, metrics: Mapping[str, Any]) -> str:
        """Say where a NaN or an infinity came from, by the metrics of the update that met it."""
        broken = {
            name for name, x in metrics.items() if must_be_finite(name) and not np.isfinite(x)
        }
        if broken and broken <= {"extra_loss", "intrinsic_reward"}:
            part = max(broken)  # An extra loss reads the rewards, so those come first.
            gradient = " or its gradient" if part == "extra_loss" else ""
            return f"It came from the {part} {getattr(self.config, part)}{gradient}."
        if "last_return" in broken:
            return "It was in the environment's rewards."
        return "ecppo.check_env tests the environment for them; otherwise lower the learning rate."

    def _advice(self, metrics: dict[str, np.ndarray], ending: Ending) -> list[str]:
        """Warnings about a run, from its metrics [seeds, updates]."""
        return []

    def _plain_policy(self, weights: Any, *, with_value: bool) -> PlainPolicy:
        raise UsageError(f"agent {self.config.agent} cannot be exported to ONNX; export to .npz.")

"""The host trains, stores and plays every agent through this interface."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.plain import Clone, PlainPolicy
from ecppo.config.parts import Parts
from ecppo.config.settings import Config, NetworkSettings
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.learning.episodes import Returns
from ecppo.learning.plan import Plan
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Moment, Ongoing, Transitions, roll_out

Ending = Callable[[int], tuple[Any, np.ndarray]]
"""This maps a seed's position in its run to its last weights and observations."""


@dataclass(frozen=True)
class Agent(ABC):
    """An agent trains one seed by pure functions under `jit`. The setting `agent` takes a subclass.

    Define `init_weights`, `act` and either `learn`, which any source of transitions can feed, or
    `update`, which steps the environment itself. All other methods are optional. For a variant of
    PPO, subclass `Ppo`. `check_agent` says what is wrong with a subclass.

    ecppo constructs the agent, which holds no arrays. Observations are flat and raw, with one
    leading axis. A memory is what acting carries from step to step, with the same leading axis.

    Attributes:
        Settings: The frozen dataclass of its settings, which subclasses `Config`. By default it
            adds `learning_rate`, `hidden` and `activation`.
        config: An instance of that. Its traced hyperparameters may be tracers.
        parts: Finds the code that a setting names, by `parts.get(config, name)`.
        spaces: `features` is the width of an observation, and `actions.size` the number of choices
            or of continuous actions. `actions.to_env` makes choices that count from 0, or
            numbers in [-1, 1], into what the environment takes.
        plan: What `make_plan` gave. It is empty in a policy.
    """

    Settings: ClassVar[type[Config]] = NetworkSettings

    config: Config
    parts: Parts
    spaces: Spaces
    plan: Plan = field(default_factory=Plan)

    @abstractmethod
    def init_weights(self, key: jax.Array) -> Any:
        """Make untrained weights. Loading a policy takes their shapes from here.

        Args:
            key: A JAX key.

        Returns:
            A pytree of arrays: all that `act` needs.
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

    def init_learner(self, weights: Any, key: jax.Array) -> Any:
        """Make what learning needs beside the weights, such as an optimiser's state.

        Args:
            weights: From `init_weights`.
            key: A JAX key.

        Returns:
            The first `State.learner`, which is None by default.
        """
        return None

    def learn(
        self, state: State, transitions: Transitions, budget: jax.Array
    ) -> tuple[State, Metrics]:
        """Learn from one rollout, which an environment or a `Learner` has supplied.

        Args:
            state: From `init` or the previous update.
            transitions: `config.rollout_steps` steps of `config.num_envs` environments.
            budget: The number of updates in the run.

        Returns:
            The next state, with a new `key` and its `update` raised by 1, and scalars by name. A
            seed has failed once one that is named `loss` or ends in `_loss` is not finite.
        """
        raise NotImplementedError

    def with_weights(self, state: State, weights: Any) -> State:
        """Put the weights of the setting `init` in the place of a new state's own.

        Args:
            state: From `init`.
            weights: Like those of `init_weights`.

        Returns:
            The state, in which anything that was derived from the weights must follow them.
        """
        return state._replace(weights=weights)

    def fit_to_log(self, state: State, log: Transitions) -> State:
        """Fit what a new agent takes straight from a log, such as the observations' statistics.

        This and the next two methods serve the built-in agents that take `data`.

        Args:
            state: From `init`.
            log: All its rows, as the steps of one environment.

        Returns:
            The state with its new `weights`. A run that has `init` skips this.
        """
        return state

    def remember_log(self, state: State, log: Transitions) -> State:
        """Keep a log's transitions before the first update, to learn from them later.

        Args:
            state: With the weights that training starts from.
            log: As for `fit_to_log`.

        Returns:
            The state to go on from.
        """
        raise NotImplementedError

    def learn_offline(self, state: State, budget: jax.Array) -> tuple[State, Metrics]:
        """Make one update from the remembered log alone.

        Args:
            state: From `remember_log` or the previous update.
            budget: The number of updates in the run.

        Returns:
            What `learn` does.
        """
        raise NotImplementedError

    def cloned_logger(self, weights: Any) -> Clone | None:
        """Return the clone of a log's policy that the weights hold, if they hold one.

        Args:
            weights: As for `act`.

        Returns:
            What another agent's `start_as` takes, or None.
        """
        return None

    def start_as(self, weights: Any, clone: Clone) -> Any:
        """Make new weights act as a clone does, for an `init` that was trained from a log.

        Args:
            weights: From `init_weights`.
            clone: From the other agent's `cloned_logger`.

        Returns:
            The first weights.

        Raises:
            UsageError: Unless a subclass defines it.
        """
        raise UsageError(f"agent {self.config.agent} cannot start from this policy; use ppo.")

    def explore(self, state: State, carry: Any, moment: Moment) -> tuple[jax.Array, Any, Any]:
        """Choose one step's actions in training. By default `act` samples them.

        Args:
            state: As the rollout began.
            carry: From `begin_rollout` or the previous step. By default it is the memory.
            moment: It has `observations`, `mask`, `is_first`, `key`, `time` and `budget`.

        Returns:
            Actions as the environment takes them, arrays [N, ...] for `Transitions.extras` or None,
            and the next carry.
        """

        def cleared(first: jax.Array, carried: jax.Array) -> jax.Array:
            return jnp.where(jnp.expand_dims(moment.is_first, range(1, first.ndim)), first, carried)

        memory = jax.tree.map(cleared, self.initial_memory(len(moment.is_first)), carry)
        actions, memory = self.act(
            state.weights, memory, moment.observations, moment.mask, moment.key
        )
        return actions, None, memory

    def begin_rollout(self, state: State, carry: Any) -> Any:
        """Return the carry that `explore` starts a rollout with.

        Args:
            state: From `init` or the previous update.
            carry: What the previous rollout ended with, or None if all episodes are new.

        Returns:
            A pytree of arrays, or None.
        """
        return self.initial_memory(self.config.num_envs) if carry is None else carry

    def init(self, env: Environment, key: jax.Array) -> State:
        """Begin one seed.

        Args:
            env: `env.reset(keys)` starts an episode for each key, and gives the environment's
                state, the observations and the mask.
            key: A JAX key.

        Returns:
            The state before the first update.
        """
        weights_key, learner_key, env_key, key = jax.random.split(key, 4)
        weights, count = self.init_weights(weights_key), self.config.num_envs
        env_state, observations, mask = env.reset(jax.random.split(env_key, count))
        episodes = Ongoing(None, mask, jnp.ones(count, bool), Returns.start(count))
        learner = self.init_learner(weights, learner_key)
        state = State(weights, env_state, observations, episodes, learner, key, jnp.int32(0))
        return state._replace(episodes=episodes._replace(carry=self.begin_rollout(state, None)))

    def update(self, env: Environment, state: State, budget: jax.Array) -> tuple[State, Metrics]:
        """Play `config.rollout_steps` steps of `config.num_envs` environments, and learn.

        By default `explore` plays them, and `learn` gets their transitions.

        Args:
            env: `env.step(keys, env_state, actions)` gives its next state and a step, with
                `observation`, `reward`, `terminated`, `truncated`, `final_observation` and `mask`.
                Where an episode ended, `observation` already starts the next.
            state: From `init` or the previous update.
            budget: The number of updates in the run.

        Returns:
            What `learn` does. The scalars must include those that `Returns` gives.
        """
        state, transitions, counted = roll_out(self, env, state, budget)
        state, metrics = self.learn(state, transitions, budget)
        return state, counted | metrics

    def restart_episodes(self, state: State, observations: jax.Array, mask: Any) -> State:
        """Forget the unfinished episodes, which a resumed environment could not bring back.

        An agent with an `init` of its own must define this too.

        Args:
            state: From a checkpoint.
            observations: The first of the new episodes.
            mask: The actions that are allowed there, or None.

        Returns:
            The state to go on from.
        """
        is_first, returns = jnp.ones(len(observations), bool), state.episodes.returns.restarted()
        episodes = Ongoing(self.begin_rollout(state, None), mask, is_first, returns)
        return state._replace(observations=observations, episodes=episodes)

    def initial_memory(self, count: int) -> Any:
        """Return the memory at an episode's start.

        Args:
            count: The number of episodes.

        Returns:
            A pytree of arrays [count, ...], or None.
        """
        return None

    def values(
        self, weights: Any, memory: Any, observations: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Predict the discounted return, for `Policy.value`. By default it is NaN.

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
        """Return the log-probability that `act` samples these actions, for `Policy.log_prob`.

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

    def masked_values(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any
    ) -> tuple[jax.Array, jax.Array]:
        """Return `values` under a mask. An agent that overrides this gets every next state's mask.

        Args:
            weights: As for `act`.
            memory: As for `act`.
            observations: As for `act`.
            mask: As for `act`.

        Returns:
            What `values` does.
        """
        return self.values(weights, memory, observations)

    def network_inputs(self, weights: Any, observations: jax.Array) -> jax.Array:
        """Return observations as the networks get them, for the distance in `Policy.familiarity`.

        Args:
            weights: As for `act`.
            observations: As for `act`.

        Returns:
            An array of the same shape.
        """
        return observations

    def keep_plastic(self, state: State, metrics: Metrics) -> State:
        """Restore plasticity after each update of an endless loop, whose task may yet change.

        Args:
            state: From that update.
            metrics: Likewise.

        Returns:
            The state to go on from.
        """
        return state

    def make_plan(self) -> Plan:
        """Check the parts that the settings name, and choose the kernels, before any training.

        Returns:
            The ops that are to run natively, which by default are none.
        """
        return Plan()

    def bytes_needed(self) -> dict[str, int]:
        """Estimate one seed's memory from below, so that a run that cannot fit is refused.

        Returns:
            Bytes by a phrase such as "a rollout (lower num_envs)".
        """
        return {}

    def explain_nan(self, metrics: Mapping[str, Any]) -> str:
        """Say where a NaN or an infinity came from.

        Args:
            metrics: Those of the update that met it.

        Returns:
            A sentence for the user.
        """
        if not np.isfinite(metrics["last_return"]):
            return "It was in the environment's rewards."
        return "ecppo.check_env tests the environment for them; otherwise lower the learning rate."

    def advice(self, metrics: dict[str, np.ndarray], ending: Ending) -> list[str]:
        """Look for what went wrong in a run that has ended.

        Args:
            metrics: Each is [seeds, updates].
            ending: It gives the last weights and observations of the seed at a position.

        Returns:
            Warnings for the user.
        """
        return []

    def export(self, weights: Any, *, with_value: bool) -> PlainPolicy:
        """Describe the greedy policy by built-in layers, for ONNX.

        Args:
            weights: As for `act`.
            with_value: Whether the values are wanted too.

        Returns:
            The layers as NumPy arrays.

        Raises:
            UsageError: Unless a subclass defines it.
        """
        raise UsageError(f"agent {self.config.agent} cannot be exported to ONNX; export to .npz.")

    @property
    def values_are_returns(self) -> bool:
        """Return whether `values` predict the environment's own rewards, in their units."""
        return True

    @functools.cached_property
    def weight_shapes(self) -> Any:
        """Return the shapes of what `init_weights` gives."""
        return jax.eval_shape(self.init_weights, jax.random.key(0))


def definer(kind: type, *methods: str) -> type:
    """Find the most derived class that defines any of these methods."""
    return next(base for base in kind.__mro__ if vars(base).keys() & set(methods))


def values_need_masks(agent: Agent) -> bool:
    return definer(type(agent), "masked_values") is not Agent

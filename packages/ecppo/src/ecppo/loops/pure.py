"""An agent as pure functions, for a user's own `jit`, `scan` and `vmap`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.base import Agent
from ecppo.agents.building import training_agent, with_traced
from ecppo.agents.configuration import agents_with, config_for, draft_config, parts_of
from ecppo.config.declaration import convert, declared, with_role
from ecppo.config.logs import refuse_log
from ecppo.config.reading import gather
from ecppo.config.settings import INCIDENTAL, Config
from ecppo.envs.base import Environment
from ecppo.errors import UsageError, suggest
from ecppo.kernels.backend import default_platform
from ecppo.learning.state import Metrics, State, endless_budget
from ecppo.policies.policy import Policy
from ecppo.training.compilation import environment_for, with_planned_prng
from ecppo.training.warm_start import first_weights, with_inherited


class PureAgent:
    """The agent that `make` returns. `init` and `update` are jitted, and nest in your own `jit`.

    Attributes:
        config: The settings, with each one filled in. `config.updates` is the budget.
    """

    def __init__(self, agent: Agent, env: Environment, *, endless: bool) -> None:
        self.config, self._agent, self._env = agent.config, agent, env
        self._first_weights = None if agent.config.init is None else first_weights(agent)[0]
        init = with_planned_prng(agent, functools.partial(_init, agent, env))
        update: Any = with_planned_prng(agent, functools.partial(_update, agent, env, endless))
        if default_platform() == "cpu":
            # One seed at a time stays in the cache, and leaves the kernel's store in place.
            update = jax.custom_batching.sequential_vmap(update)
        self._init, self._update = jax.jit(init), jax.jit(update)

    def init(self, key: jax.Array, *, env_params: Mapping[str, Any] | None = None) -> State:
        """Initialise the networks and the environments.

        Args:
            key: A JAX key. `jax.random.key(n)` starts where `train` starts seed n. With the
                setting `init`, every key gets the weights that `train` gives seed 0.
            env_params: As for `update`, for the first reset.

        Returns:
            One seed's state. It is a pytree, whose layout is not part of the interface.
        """
        if not jax.dtypes.issubdtype(jnp.asarray(key).dtype, jax.dtypes.prng_key):
            key = jax.random.wrap_key_data(key)
        state = self._init(key, self._env.checked_params(env_params or {}))
        if self._first_weights is None:
            return state
        return self._agent.with_weights(state, jax.tree.map(jnp.asarray, self._first_weights))

    def update(
        self, state: State, *, env_params: Mapping[str, Any] | None = None, **hyperparameters: Any
    ) -> tuple[State, Metrics]:
        """Collect one rollout and learn from it.

        Args:
            state: From `init` or the previous update.
            env_params: Other values for the environment's parameters or attributes, in this update
                alone. They may be traced.
            **hyperparameters: Other values for traced hyperparameters, such as `learning_rate`.
                The learning rate is still annealed, and is 0 past any `steps` that `make` got,
                unless it also got `anneal_learning_rate=False`.

        Returns:
            The next state, and a scalar for each column of metrics.csv.

        Raises:
            UsageError: For a setting that is not traced, a bad value, or several seeds' states.
        """
        _require_one_seed(state)
        traced = {n: jnp.float32(_checked(self.config, n, x)) for n, x in hyperparameters.items()}
        return self._update(state, traced, self._env.checked_params(env_params or {}))

    def policy(self, state: State, **hyperparameters: Any) -> Policy:
        """Return the policy of one seed's state.

        Args:
            state: From `init` or `update`.
            **hyperparameters: As for `update`. Only the critic's, such as `prior_scale`, matter.

        Returns:
            The policy.

        Raises:
            UsageError: As `update` does.
        """
        _require_one_seed(state)
        traced = {n: _checked(self.config, n, x) for n, x in hyperparameters.items()}
        agent = with_traced(self._agent, traced)
        return Policy(agent, state.weights, updates_done=state.update, late=state.late_states)


def make(
    env: Any = None, *, config: str | Path | None = None, trust: bool = False, **settings: Any
) -> PureAgent:
    """Make an agent as pure functions, with no host loop, files or threads.

    Args:
        env: A JAX environment, in any form that `train` takes.
        config: A TOML file of settings, which those given here override.
        trust: As for `train`.
        **settings: Those of `train`, but for the ones that steer its host loop, such as `seeds`.

    Returns:
        An object with `init`, `update` and `policy`.

    Raises:
        UsageError: For a bad setting or part, or an environment that runs outside JAX.

    Example:
        >>> agent = make("CartPole-v1", agent="ppo", steps=20_000, num_envs=16)
        >>> def train(key, rate):
        ...     step = lambda state, _: agent.update(state, learning_rate=rate)
        ...     return jax.lax.scan(step, agent.init(key), length=agent.config.updates)
        >>> keys, rates = jax.random.split(jax.random.key(0), 2), jnp.array([1e-3, 5e-3])
        >>> states, metrics = jax.jit(jax.vmap(train))(keys, rates)
        >>> metrics["episode_return"].shape
        (2, 78)
    """
    if for_host := sorted(settings.keys() & INCIDENTAL - {"backend"}):
        raise UsageError(
            f"{for_host[0]} steers train's host loop, and make has none. For seeds, vmap init over "
            "keys."
        )
    given = with_inherited(gather(env, config, settings), trust=trust)
    refuse_log(given, "make")
    checked, parts = draft_config(given), parts_of(given)
    if checked.curriculum is not None:
        raise UsageError(
            "train's host loop calls a curriculum, and make has none. Give its values to each "
            "update, as agent.update(state, env_params={...})."
        )
    environment = environment_for(checked, parts)
    if environment.on_host:
        environment.shutdown()
        raise UsageError(f"{checked.env} runs outside JAX, so it has no pure form; use train.")
    if environment.unsaved_state is not None:
        raise UsageError(environment.unsaved_state)
    agent = training_agent(config_for(given, environment), parts, environment)
    agent.plan.warn_of_plain_jax(checked.backend)
    return PureAgent(agent, environment, endless=given.get("steps") is None and not checked.preset)


def _init(agent: Agent, env: Environment, key: jax.Array, params: dict[str, Any]) -> State:
    return agent.init(env.with_params(params), key)


def _update(
    agent: Agent,
    env: Environment,
    endless: bool,
    state: State,
    traced: dict[str, jax.Array],
    params: dict[str, Any],
) -> tuple[State, Metrics]:
    updates = agent.config.updates
    budget = jnp.float32(endless_budget(updates, state.update) if endless else updates)
    agent = with_traced(agent, traced)
    state, metrics = agent.update(env.with_params(params), state, budget)
    return agent.keep_plastic(state, metrics) if endless else state, metrics


def _checked(config: Config, name: str, value: Any) -> Any:
    if name not in declared(type(config)) and (owners := agents_with(name)):
        raise UsageError(f"this agent was made without {name}, a setting of {', '.join(owners)}.")
    if name not in (traced := with_role(type(config), "traced")):
        raise UsageError(
            f"{name!r} is not a traced hyperparameter, so give it to make. {suggest(name, traced)}"
        )
    if getattr(config, name) is None:
        raise UsageError(f"this agent was made without {name}; give make a value for it.")
    if value is None or jnp.ndim(value):
        raise UsageError(f"{name} must be one number; for several, use jax.vmap.")
    if isinstance(value, jax.core.Tracer):
        return value
    plain = value.item() if isinstance(value, jax.Array) else value
    return convert(name, declared(type(config))[name].type, plain)


def _require_one_seed(state: State) -> None:
    if not isinstance(state, State):
        raise UsageError(f"state must come from init or update, not be a {type(state).__name__}.")
    if jnp.ndim(state.update):
        raise UsageError(
            "state holds several seeds; use jax.vmap, or take one with "
            "jax.tree.map(lambda leaf: leaf[0], state)."
        )

"""Tracing alone can check this part of an agent's contract."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.base import Agent
from ecppo.config.settings import traced_values
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.learning.additions import checked_metrics
from ecppo.learning.episodes import EPISODE_METRICS
from ecppo.learning.state import State
from ecppo.plugins import blame, require_same_arrays


def trace_contract(agent: Agent, env: Environment) -> None:
    """Trace the agent as training does, and raise a UsageError if it breaks the contract."""
    config = agent.config
    hyperparameters = traced_values(config)

    def check(key: jax.Array, hyperparameters: dict[str, Any], budget: jax.Array) -> None:
        traced = dataclasses.replace(agent, config=dataclasses.replace(config, **hyperparameters))
        _check_acting(agent, _check_training(traced, env, key, budget), key)

    jax.eval_shape(
        check, jax.random.key(0), jax.tree.map(jnp.float32, hyperparameters), jnp.float32(1)
    )


def _check_training(agent: Agent, env: Environment, key: jax.Array, budget: jax.Array) -> State:
    with blame("the agent's init_weights(key)"):
        weights = jax.tree.map(jnp.asarray, agent.init_weights(key))
    with blame("the agent's init(env, key)"):
        first = _as_state("init", agent.init(env, key))
    require_same_arrays(weights, first.weights, "the agent's weights", "init_weights", "init")
    with blame("the agent's update(env, state, budget), which must return (state, metrics),"):
        second, metrics = agent.update(env, first, budget)
        second = _as_state("update", second)
    require_same_arrays(first, second, "the agent's state", "init", "update")
    own = {
        name: value for name, value in dict(metrics).items() if not str(name).startswith("info/")
    }
    if missing := set(EPISODE_METRICS) - checked_metrics("agent", own).keys():
        raise UsageError(
            f"the agent's update must report {', '.join(sorted(missing))}; use ecppo.Returns."
        )
    with blame("the agent's restart_episodes(state, observations, mask)"):
        restarted = agent.restart_episodes(first, first.observations, _mask(agent, first))
        restarted = _as_state("restart_episodes", restarted)
    require_same_arrays(first, restarted, "the agent's state", "init", "restart_episodes")
    return first


def _check_acting(agent: Agent, state: State, key: jax.Array) -> None:
    count, mask = len(state.observations), _mask(agent, state)
    with blame("the agent's initial_memory(count)"):
        memory = jax.tree.map(jnp.asarray, agent.initial_memory(count))
    if any(leaf.shape[:1] != (count,) for leaf in jax.tree.leaves(memory)):
        raise UsageError("each array of the agent's initial_memory(count) must have count rows.")
    for given in (key, None):
        with blame("the agent's act, which must return (actions, memory) with or without a key,"):
            actions, later = agent.act(state.weights, memory, state.observations, mask, given)
        if jnp.shape(actions) != (wanted := (count, *agent.spaces.actions.shape)):
            raise UsageError(
                f"the agent's act must give actions of shape {list(wanted)} for {count} "
                f"observations, not {list(jnp.shape(actions))}."
            )
        require_same_arrays(memory, later, "the agent's memory", "initial_memory", "act")
    with blame("the agent's values, which must return (means, draws),"):
        means, draws = agent.values(state.weights, memory, state.observations)
    if jnp.shape(means) != (count,) or jnp.shape(draws)[:-1] != (count,):
        raise UsageError(
            f"the agent's values must have shapes [{count}] and [{count}, draws] for {count} "
            f"observations, not {list(jnp.shape(means))} and {list(jnp.shape(draws))}."
        )


def _mask(agent: Agent, state: State) -> jax.Array | None:
    shape = len(state.observations), agent.spaces.actions.size
    return jnp.ones(shape, bool) if agent.spaces.masked else None


def _as_state(method: str, state: Any) -> State:
    if not isinstance(state, State):
        raise UsageError(
            f"the agent's {method} must give an ecppo.State, not a {type(state).__name__}."
        )
    return jax.tree.map(jnp.asarray, state)

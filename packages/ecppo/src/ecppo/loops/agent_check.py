"""Holds a user's own agent to the contract of `Agent`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent
from ecppo.agents.building import training_agent
from ecppo.agents.configuration import config_for, draft_config, parts_of
from ecppo.config.reading import gather
from ecppo.config.settings import env_options
from ecppo.core.arrays import Arrays, from_arrays, to_arrays
from ecppo.envs.base import Environment
from ecppo.envs.make import make_environment
from ecppo.errors import UsageError
from ecppo.learning.state import State, must_be_finite
from ecppo.plugins import blame

_SMALL = {"num_envs": 8, "rollout_steps": 16}


def check_agent(agent: Any, env: Any = "CartPole-v1", **settings: Any) -> None:
    """Raise a UsageError that says how `agent` breaks the contract of `Agent`, if it does.

    It runs two small updates. `train` itself checks only what needs no compilation.

    Args:
        agent: A subclass of `Agent`, or its `module:name`.
        env: A JAX environment that suits the agent, in any form that `train` takes.
        **settings: Those of `train`.

    Raises:
        UsageError: For a wrong shape, a state that changes its layout, a missing metric, a NaN, an
            update that its state does not fix, or an action that depends on other observations.
    """
    given = _SMALL | gather(env, None, settings | {"agent": agent})
    config, parts = draft_config(given), parts_of(given)
    environment = make_environment(parts.env(config), env_options(config))
    if environment.on_host:
        environment.shutdown()
        raise UsageError(
            f"check_agent repeats an update, so it needs a JAX environment, not {config.env}."
        )
    built = training_agent(config_for(given, environment), parts, environment)
    _check_acting(built, _check_updates(built, environment))


def _check_updates(agent: Agent, env: Environment) -> State:
    def update(state: State) -> Any:
        # A new function each time, so that it is traced again, as a resumed run's is.
        with blame("the agent's update"):
            return jax.jit(lambda state: agent.update(env, state, jnp.float32(4)))(state)

    first = jax.jit(functools.partial(agent.init, env))(jax.random.key(0))
    second, metrics = update(first)
    again, _ = update(from_arrays(to_arrays(first), first))
    if (first.update, second.update) != (0, 1):
        raise UsageError(
            "state.update must be 0 after the agent's init, and rise by 1 in each update."
        )
    for name in filter(must_be_finite, metrics):
        if not np.isfinite(metrics[name]):
            raise UsageError(f"the agent's {name} is {metrics[name]} in the first update.")
    if differing := _differing(to_arrays(second), to_arrays(again)):
        raise UsageError(
            f"two updates from one state give another {differing[0]}, so a run could not be "
            "resumed. Keep all that changes in the state, and draw only from state.key."
        )
    if not _differing(to_arrays(first.key), to_arrays(second.key)):
        raise UsageError("the agent's update must give a new state.key, or each draws the same.")
    for name, array in to_arrays(second.weights).items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise UsageError(f"the agent's weights hold a NaN after the first update, in {name!r}.")
    return second


def _check_acting(agent: Agent, state: State) -> None:
    @jax.jit
    def greedy(observations: jax.Array) -> jax.Array:
        count, size = len(observations), agent.spaces.actions.size
        mask = np.ones((count, size), bool) if agent.spaces.masked else None
        return agent.act(state.weights, agent.initial_memory(count), observations, mask, None)[0]

    with blame("the agent's act, on one observation,"):
        alone = np.concatenate([greedy(row[None]) for row in state.observations])
    if not np.allclose(greedy(state.observations), alone, rtol=1e-3, atol=1e-4):
        raise UsageError(
            "the agent's act must choose each greedy action from its own observation alone."
        )


def _differing(one: Arrays, other: Arrays) -> list[str]:
    return [name for name in one if one[name].tobytes() != other[name].tobytes()]

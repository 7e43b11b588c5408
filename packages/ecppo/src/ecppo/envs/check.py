"""Checks of a gymnax-style environment, by tracing alone."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.envs.adapters.gymnax import Gymnax
from ecppo.envs.base import EnvOptions
from ecppo.envs.randomness import global_state, warn_of_global_draws
from ecppo.errors import UsageError, shown, suggest
from ecppo.plugins import blame, require_same_arrays

_STEP = "step(key, state, action, params)"


def checked_environment(env: Any, params: Any, options: EnvOptions) -> Gymnax:
    """Wrap `env`, or raise a UsageError that says how it breaks the contract."""
    for method in ("reset", "step", "action_space"):
        if not callable(getattr(env, method, None)):
            raise UsageError(
                f"the environment {type(env).__name__} has no {method}() method. It needs "
                f"reset(key, params), {_STEP} and action_space(params), or to be a gymnasium.Env."
            )
    key, generators = jax.random.key(0), global_state()
    with blame("the environment's reset(key, params)"):
        first = jax.eval_shape(lambda key: env.reset(key, params), key)
    if not isinstance(first, tuple) or len(first) != 2:
        raise UsageError("the environment's reset must return (observation, state).")
    with blame("the environment's action_space(params)"):
        wrapped = Gymnax(env, params, options, first[0])

    def step(key: jax.Array, state: Any) -> Any:
        actions = wrapped.spaces.actions
        outputs = jnp.zeros(actions.size, jnp.float32)
        action = actions.to_env(actions.sample(actions.init(), outputs, outputs))
        return env.step(key, state, action, params)

    with blame(f"the environment's {_STEP}"):
        result = jax.eval_shape(step, key, first[1])
    _check_step(result, *first)
    if generators != global_state():
        warn_of_global_draws("Under jit such a draw is even made only once: use the key.")
    return wrapped


def replace_params(defaults: Any, changes: Mapping[str, Any]) -> Any:
    """Return the dataclass `defaults` with a user's `env_params`, or raise a UsageError."""
    if not changes:
        return defaults
    is_dataclass = dataclasses.is_dataclass(defaults)
    known = [field.name for field in dataclasses.fields(defaults)] if is_dataclass else []
    converted = {}
    for name, value in changes.items():
        if name not in known:
            raise UsageError(f"env_params has no field {name!r}. {suggest(name, known)}")
        default = getattr(defaults, name)
        if isinstance(value, str) and not isinstance(default, str | None):
            raise UsageError(
                f"env_params {name} must be like {shown(default)}, not the text {value!r}."
            )
        if isinstance(default, float) and isinstance(value, int):
            value = float(value)
        converted[name] = np.asarray(value) if isinstance(value, list) else value
    return dataclasses.replace(defaults, **converted)


def _check_step(result: Any, first_observation: Any, first_state: Any) -> None:
    if not isinstance(result, tuple) or len(result) not in (5, 6):
        raise UsageError(
            "the environment's step must return "
            "(observation, state, reward, terminated, truncated, info)."
        )
    observation, state, *scalars, info = result
    require_same_arrays(first_state, state, "the environment's state", "reset", "step")
    require_same_arrays(
        first_observation, observation, "the observation", "reset", "step", dtypes=False
    )
    for name, value in zip(("reward", "terminated", "truncated"), scalars, strict=False):
        if getattr(value, "size", None) != 1:
            raise UsageError(f"the environment's {name} must be a scalar, not {value}.")
    if not isinstance(info, dict):
        raise UsageError(f"the environment's info must be a dict, not {shown(info)}.")
    if len(result) == 6 and "final_observation" not in info:
        raise UsageError(
            "the environment's step must reset a finished episode itself, and put the observation "
            "from before that reset in info['final_observation']. Subclassing "
            "gymnax.environments.environment.Environment does both."
        )

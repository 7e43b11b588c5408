"""Builds an environment from a name, a factory or an object."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from ecppo.envs.base import Environment, EnvOptions
from ecppo.envs.check import checked_environment
from ecppo.envs.host_env import HostEnvironment
from ecppo.envs.names import GYMNASIUM_PREFIX, canonical_name
from ecppo.errors import UsageError, suggest
from ecppo.plugins import blame, find


def make_environment(source: Any, options: EnvOptions) -> Environment:
    """`source` is a name, an environment, a pair (environment, params), or a factory of those."""
    args, params = options.args, options.params
    factory = functools.partial(_factory(source, args), **args)
    with blame(f"constructing the environment with env_args {dict(args)}"):
        made = factory()
    if isinstance(made, gymnasium.Env):
        if params:
            raise UsageError("a Gymnasium environment has no env_params; use env_args.")
        with blame("the environment's reset(seed=0)"):
            return HostEnvironment(factory, made, options)
    if isinstance(made, gymnasium.vector.VectorEnv):
        raise UsageError("pass a single Gymnasium environment, not a vector; num_envs copies it.")
    env, defaults = (
        made if isinstance(made, tuple) else (made, getattr(made, "default_params", None))
    )
    return checked_environment(env, _replace_params(defaults, params), options)


def vector_size(source: Any) -> int | None:
    """The number of copies in `source`, if it is a vector environment that is already made."""
    return source.num_envs if isinstance(source, gymnasium.vector.VectorEnv) else None


def _factory(source: Any, args: Mapping[str, Any]) -> Callable[..., Any]:
    if isinstance(source, str):
        if source.startswith(GYMNASIUM_PREFIX):
            return functools.partial(gymnasium.make, source.removeprefix(GYMNASIUM_PREFIX))
        if ":" not in source:
            return _gymnax_factory(canonical_name(source))
        source = find("env", source)
    if isinstance(source, type) or (callable(source) and not hasattr(source, "step")):
        return source
    if args:
        raise UsageError("env_args need a name or a factory, but env is already constructed.")
    return lambda: copy.deepcopy(source) if isinstance(source, gymnasium.Env) else source


def _gymnax_factory(name: str) -> Callable[..., Any]:
    # Imported here, since gymnax is slow to import and brings in matplotlib.
    import gymnax

    from ecppo.envs.mnist import MNISTBandit

    return MNISTBandit if name == "MNISTBandit-bsuite" else functools.partial(gymnax.make, name)


def _replace_params(defaults: Any, changes: Mapping[str, Any]) -> Any:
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
            raise UsageError(f"env_params {name} must be like {default!r}, not the text {value!r}.")
        if isinstance(default, float) and isinstance(value, int):
            value = float(value)
        converted[name] = np.asarray(value) if isinstance(value, list) else value
    return dataclasses.replace(defaults, **converted)

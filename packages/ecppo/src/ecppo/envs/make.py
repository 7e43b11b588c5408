"""Builds an environment from a name, a factory or an object."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
import jax

from ecppo.envs.adapters import gymnax
from ecppo.envs.adapters.gymnasium import Gymnasium
from ecppo.envs.adapters.gymnasium import factory as gymnasium_factory
from ecppo.envs.adapters.one_instance import Instance, OneInstance, on_loan
from ecppo.envs.adapters.vector import Vector, VectorPool
from ecppo.envs.base import Environment, EnvOptions
from ecppo.envs.check import checked_environment, replace_params
from ecppo.envs.copying import deep_copy, require_faithful_copies, shallow_copy
from ecppo.envs.jax_statistics import unsaved_jax_statistics
from ecppo.envs.names import EXTRAS, JAX_SUITES, canonical_name, import_library, library_of
from ecppo.errors import UsageError, shown
from ecppo.plugins import blame, find
from ecppo.runtime import keep_cpu_backend


def make_environment(source: Any, options: EnvOptions) -> Environment:
    """Put `source` behind the contract, and check what can be checked without compiling.

    Args:
        source: A name, an environment, a vector, a pair (environment, params), or a factory of
            any of the last three.
        options: The run's settings for it.

    Returns:
        The environment. The caller must call its `shutdown`.

    Raises:
        UsageError: If there is no such environment, or it cannot be trained on with `options`.
    """
    keep_cpu_backend()
    if options.instances == 1 and (lent := on_loan(source, options.args)):
        return OneInstance.like(lent, options, is_guest=True)
    origin = source, dict(options.args)
    construct: Callable[[], Any] | None
    if isinstance(source, str):
        library, _, name = source.partition(":")
        if library == "envpool" and name:
            _refuse_processes(options, "EnvPool has its own threads; see its num_threads")
            return _adapter(library).make(name, options)
        source = _named(source)
    if isinstance(source, type) or (callable(source) and not hasattr(source, "step")):
        construct = functools.partial(source, **options.args)
        with blame(f"constructing the environment with env_args {shown(dict(options.args))}"):
            made = construct()
    elif options.args:
        raise UsageError("env_args need a name or a factory, but env is already constructed.")
    else:
        made, construct = source, None
    if vector_size(made) is not None:  # First, since an EnvPool is a gymnasium.Env too.
        return _adapt_vector(made, construct, options)
    if isinstance(made, gymnasium.Env):
        return _adapt_gymnasium(made, construct, options, origin)
    return _adapt_jax(made, options).of(made[0] if isinstance(made, tuple) else made)


def vector_size(source: Any) -> int | None:
    """Return the number of environments in `source` if it is a vector, and else None."""
    return source.num_envs if isinstance(source, gymnasium.vector.VectorEnv) else None


def _named(source: str) -> Any:
    library, colon, name = source.partition(":")
    if not colon:
        return gymnax.factory(canonical_name(source))
    if library == "gymnasium":
        return gymnasium_factory(name)
    return _adapter(library).factory(name) if library in JAX_SUITES else find("env", source)


def _adapter(library: str) -> Any:
    assert library in EXTRAS
    import_library(library, extra=library)
    return importlib.import_module(f"ecppo.envs.adapters.{library}")


def _adapt_vector(
    made: Any, construct: Callable[[], Any] | None, options: EnvOptions
) -> Environment:
    """`construct` makes more like `made`. It is None if `made` is the user's own object."""
    _refuse_processes(options, "a vector steps its own environments")
    is_pool = library_of(made.unwrapped) == "envpool"
    kind = _adapter("envpool").EnvPoolPool if is_pool else VectorPool
    return Vector.like(made, construct, options, kind)


def _adapt_gymnasium(
    made: Any, construct: Callable[[], Any] | None, options: EnvOptions, origin: tuple[Any, Any]
) -> Environment:
    if construct is None:
        _refuse_processes(options, "an object cannot be sent to other processes as it is")
    if options.instances == 1:
        return OneInstance.like(Instance(made, construct, origin), options)
    if construct is None:
        with blame("copying the environment"):
            require_faithful_copies(made)
            construct = functools.partial(deep_copy, made)
            made = construct()
    return Gymnasium.like(made, construct, options)


def _adapt_jax(made: Any, options: EnvOptions) -> Environment:
    _refuse_processes(options, "a JAX environment runs inside the compiled program")
    env, params = made if isinstance(made, tuple) else (made, getattr(made, "default_params", None))
    env, library = shallow_copy(env), library_of(env)
    if library in JAX_SUITES:
        with blame("the environment's reset"):
            environment = _adapter(library).Adapter(env, params, options)
    else:
        environment = checked_environment(env, replace_params(params, options.params), options)
        environment.unsaved_state = unsaved_jax_statistics(environment)
    if options.action_mask or options.log_info:
        with blame("the environment's mask or info"):
            jax.eval_shape(environment.one_step, jax.random.key(0))
    return environment


def _refuse_processes(options: EnvOptions, reason: str) -> None:
    if options.processes != 1:
        raise UsageError(
            f"env_processes is {options.processes}, but {reason}. It is for gymnasium:ID, or a "
            "factory of one Gymnasium environment."
        )

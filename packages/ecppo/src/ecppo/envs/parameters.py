"""Changes a JAX environment's parameters or attributes, to values that may be traced."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ecppo.envs.copying import layers_of, shallow_copy
from ecppo.errors import UsageError, shown, suggest


def changeable(env: Any, params: Any) -> dict[str, Any]:
    """Return the numbers that can change: the fields of `params`, and the attributes of `env`."""
    found: dict[str, Any] = {}
    for layer in list(layers_of(env))[::-1] if shallow_copy(env) is not env else []:
        found |= _attributes(layer)
    found.update(_fields(params))
    return {name: value for name, value in found.items() if _is_numeric(value)}


def checked(known: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `values` to arrays like the `known` ones that they replace, or raise a UsageError."""
    if not isinstance(values, Mapping):
        raise UsageError(f"env_params must be a dict of values by name, not {shown(values)}.")
    for name in values:
        if name not in known:
            public = [other for other in known if not other.startswith("_")]
            raise UsageError(
                f"the environment has no numeric parameter or attribute {name!r}. "
                f"{suggest(str(name), public)}"
            )
    return {name: _like(name, value, np.asarray(known[name])) for name, value in values.items()}


def changed(env: Any, params: Any, values: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return copies of `env` and `params` with `values`, which must have been `checked`."""
    fields = {name: value for name, value in values.items() if name in _fields(params)}
    if fields:
        is_table = isinstance(params, Mapping)
        params = {**params, **fields} if is_table else dataclasses.replace(params, **fields)
    env = shallow_copy(env)
    for name in values.keys() - fields.keys():
        owner = next(layer for layer in layers_of(env) if name in _attributes(layer))
        vars(owner)[name] = values[name]
    return env, params


def _fields(params: Any) -> Mapping[str, Any]:
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return params if isinstance(params, Mapping) else {}


def _attributes(layer: Any) -> dict[str, Any]:
    """Return a layer's own attributes, without those that a wrapper passes through."""
    holders = *type(layer).__mro__[::-1], layer
    return {name: value for holder in holders for name, value in vars(holder).items()}


def _is_numeric(value: Any) -> bool:
    is_number = isinstance(value, int | float | np.generic | np.ndarray | jax.Array)
    return is_number and getattr(value, "dtype", np.dtype(float)).kind in "biuf"


def _like(name: str, value: Any, old: np.ndarray) -> Any:
    is_traced = isinstance(value, jax.core.Tracer)
    try:
        array: Any = value if is_traced else np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or array.shape != old.shape:
        raise UsageError(f"{name} must be like {shown(old.tolist())}, not {shown(value)}.")
    if not is_traced and np.isnan(array).any():
        raise UsageError(f"{name} must be a number, not NaN.")
    dtype = jax.dtypes.canonicalize_dtype(old.dtype)
    if dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            is_exact = (
                array.dtype.kind != "f" if is_traced else (array.astype(dtype) == array).all()
            )
        if not is_exact:
            raise UsageError(
                f"{name} is {shown(old.tolist())} in the environment, and its type, {dtype}, "
                f"cannot hold {shown(value)}. Round it, or make it a float in the environment."
            )
    return array.astype(dtype)

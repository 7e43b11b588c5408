"""Identifies an environment's task and libraries, however it was passed."""

import functools
import importlib.metadata
from typing import Any

from ecppo.envs.copying import layers_of

# Libraries whose version changes a task, by how the modules of the classes that use them begin.
_ENGINES = {
    "brax": ("mujoco", "mujoco-mjx"),
    "gymnasium.envs.mujoco": ("mujoco",),
    "gymnasium.envs.box2d": ("box2d",),
}


def gymnax_name(env: Any) -> str | None:
    """Return the name under which gymnax registers `env`, or one that it wraps or extends."""
    for layer in all_layers(env):
        for kind in type(layer).__mro__:
            if kind.__module__.startswith("gymnax.environments.") and "name" in vars(kind):
                return None if kind.__name__ == "Environment" else vars(kind)["name"].fget(layer)
    return None


def library_versions(env: Any) -> dict[str, str]:
    """Return the versions of the libraries that define `env`, what it wraps, and its physics."""
    modules = {kind.__module__ for layer in all_layers(env) for kind in type(layer).__mro__}
    names = {module.partition(".")[0] for module in modules} - {"ecppo"}
    for start, engines in _ENGINES.items():
        names.update(engines if any(module.startswith(start) for module in modules) else ())
    found = {name.replace("_", "-"): _version(name) for name in sorted(names)}
    return {name: version for name, version in found.items() if version is not None}


def all_layers(env: Any) -> list[Any]:
    """List an environment and what it wraps, down into a synchronous vector's first member."""
    layers = list(layers_of(env))
    members = vars(layers[-1]).get("envs") if layers else None
    return [*layers, *layers_of(members[0])] if isinstance(members, list) and members else layers


@functools.cache
def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None

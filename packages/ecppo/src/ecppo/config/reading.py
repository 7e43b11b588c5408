"""Turns settings from Python, flags or a TOML file into a checked, complete Config."""

import dataclasses
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import webencodings

from ecppo.config.declaration import convert
from ecppo.config.limits import check_combinations, check_limits, check_sizes
from ecppo.config.presets import fill_in, own_defaults
from ecppo.config.recipes import follows_a_recipe, with_recipe
from ecppo.config.settings import SETTINGS, Config, FilledConfig
from ecppo.envs.base import Environment
from ecppo.envs.make import vector_size
from ecppo.envs.names import canonical_name
from ecppo.errors import UsageError, suggest


def make_config(
    settings: Mapping[str, Any], *, stored: bool = False, draft: bool = False
) -> FilledConfig:
    """Check `settings` and fill in the rest. Raises UsageError naming the setting at fault.

    Settings that were `stored` are spared the limits on new runs, so that every run opens. A
    `draft` serves to make the environment, and may yet get other sizes from `config_for`.
    """
    for name in settings:
        if name not in SETTINGS:
            raise UsageError(f"unknown setting {name!r}. {suggest(name, SETTINGS)}")
    if settings.get("env") is None:
        raise UsageError("env is missing; name an environment, such as CartPole-v1.")
    settings = own_defaults(settings) | dict(settings)
    config = Config(**{name: convert(name, SETTINGS[name].type, v) for name, v in settings.items()})
    if not stored:  # A stored name is canonical, and looking it up imports gymnax.
        config = dataclasses.replace(config, env=canonical_name(config.env))
    filled = fill_in(config)
    if not (draft and follows_a_recipe(filled)):
        check_sizes(filled)
    check_combinations(filled)
    if not stored:
        check_limits(filled)
    return filled


def config_for(requested: Mapping[str, Any], env: Environment) -> FilledConfig:
    """A new run's, with the defaults that depend on its environment."""
    draft = make_config(requested, draft=True)
    settings = with_recipe(requested, draft, env.spaces, env.fixed_size)
    if env.task is not None and requested.get("time_limits") is None:
        # An object or a factory of a gymnax task has the time limits that its name has.
        named = dataclasses.replace(draft, env=env.task, time_limits=None)  # type: ignore[arg-type]
        settings["time_limits"] = fill_in(named).time_limits
    return make_config(settings)


def gather(env: Any, file: str | Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a file, under those of a call."""
    if not isinstance(file, str | Path | None):
        raise UsageError("config is the path of a TOML file; pass other settings as keywords.")
    given = {**settings, **({} if env is None else {"env": env})}
    gathered = merge({} if file is None else read_toml(file), given)
    if (size := vector_size(gathered.get("env"))) is not None:
        gathered.setdefault("num_envs", size)  # A vector brings its own.
        if gathered.get("seeds", 1) != 1:
            raise UsageError(
                "a vector environment object can serve one seed only; for more seeds, name the "
                "environment or pass a factory."
            )
    return gathered


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Tables, such as env_args, are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            both_tables = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
            merged[name] = {**merged[name], **value} if both_tables else value
    return merged


def read_toml(path: str | Path) -> dict[str, Any]:
    """The settings in a TOML file. Top-level keys may be spelled with hyphens, as flags are."""
    try:
        text, _ = webencodings.decode(Path(path).expanduser().read_bytes(), "utf-8", "strict")
        table = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise UsageError(f"{path} has a key twice, with - and with _; keep one.")
    return settings

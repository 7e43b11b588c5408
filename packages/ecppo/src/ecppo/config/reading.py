"""Turns settings from Python, flags or a TOML file into a checked, complete Config."""

import dataclasses
import json
import math
import numbers
import tomllib
import types
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ecppo.config.presets import AGENTS, fill_in
from ecppo.config.settings import SETTINGS, Config
from ecppo.envs.names import canonical_name
from ecppo.errors import UsageError, suggest

MAX_SEEDS = 10_000
MAX_BATCH_SIZE = 2**24
MAX_METRIC_ROWS = 20_000_000

_RANGES: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "above 0",
        lambda value: value > 0,
        "clip max_grad_norm adam_eps phi_low phi_high laplace_prior_scale laplace_sigma num_envs "
        "rollout_steps epochs minibatches eval_episodes chunk_updates workers",
    ),
    (
        "0 or more",
        lambda value: value >= 0,
        "learning_rate entropy_weight value_weight phi_slope prior_scale eval_every "
        "checkpoint_seconds",
    ),
    ("from 0 to 1", lambda value: 0 <= value <= 1, "gamma gae_lambda laplace_alpha"),
    ("from 1 to 1,000", lambda value: 1 <= value <= 1000, "ensemble_size laplace_draws"),
    (f"from 1 to {MAX_SEEDS:,}", lambda value: 1 <= value <= MAX_SEEDS, "seeds"),
    (f"from 0 to {2**31 - 1:,}", lambda value: 0 <= value < 2**31, "seed"),
    ("widths from 1 to 16,384", lambda widths: all(1 <= w <= 2**14 for w in widths), "hidden"),
]
_KINDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}


def make_config(settings: Mapping[str, Any]) -> Config:
    """Check `settings` and fill in the rest. Raises UsageError naming the setting at fault."""
    for name in settings:
        if name not in SETTINGS:
            raise UsageError(f"unknown setting {name!r}. {suggest(name, SETTINGS)}")
    if settings.get("env") is None:
        raise UsageError("env is missing; name an environment, such as CartPole-v1.")
    config = Config(**{name: convert(name, SETTINGS[name].type, v) for name, v in settings.items()})
    config = fill_in(dataclasses.replace(config, env=canonical_name(config.env)))
    for expected, holds, names in _RANGES:
        for name in names.split():
            value = getattr(config, name)
            if value is not None and not holds(value):
                raise UsageError(f"{name} must be {expected}, not {value!r}.")
    _check_combinations(config)
    return config


def read_toml(path: str | Path) -> dict[str, Any]:
    """The settings in a TOML file. Top-level keys may be spelled with hyphens, as flags are."""
    try:
        raw = Path(path).expanduser().read_bytes()
        # Windows editors and shells write a byte-order mark, some with UTF-16.
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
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


def convert(name: str, kind: Any, value: Any) -> Any:
    """`value` as the type `kind`, or a UsageError that names it."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if origin in (typing.Union, types.UnionType):
        return None if value is None else convert(name, options[0], value)
    if origin is Literal:
        if value not in options:
            raise UsageError(f"{name} {value!r} is unknown. {suggest(str(value), options)}")
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple):
            raise UsageError(f"{name} must be a list, such as [64, 64], not {value!r}.")
        return tuple(convert(name, options[0], item) for item in value)
    if origin is dict:
        return _convert_table(name, value)
    if kind in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        # Rates become float32, so they must be finite there. NaN fails the comparison.
        if is_number and abs(value) < 3e38 and (kind is float or value == math.floor(value)):
            return kind(value)
    elif isinstance(value, kind):
        return value
    raise UsageError(f"{name} must be {_KINDS[kind]}, not {value!r}.")


def _convert_table(name: str, table: Any) -> dict[str, Any]:
    """Pass a table through JSON, so that a resumed run sees exactly what a new one does."""

    def plain(value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value.tolist()

    try:
        return json.loads(json.dumps({**table}, default=plain))
    except (TypeError, AttributeError):
        raise UsageError(
            f"{name} must map names to numbers, text or lists, not {table!r}. For anything else, "
            "construct the environment yourself and pass the object."
        ) from None


def _check_combinations(config: Config) -> None:
    batch = f"num_envs × rollout_steps = {config.batch_size:,}"
    if config.batch_size > MAX_BATCH_SIZE:
        raise UsageError(f"{batch} is past the limit of {MAX_BATCH_SIZE:,}; lower either.")
    if config.batch_size % config.minibatches:
        raise UsageError(f"minibatches must divide {batch}, and {config.minibatches} does not.")
    if config.updates < 1:
        raise UsageError(f"steps must be at least one update, {batch}, not {config.steps:,}.")
    if config.updates * config.seeds > MAX_METRIC_ROWS:
        raise UsageError(
            f"steps and seeds make {config.updates * config.seeds:,} rows of metrics, past the "
            f"limit of {MAX_METRIC_ROWS:,}; lower either, or raise num_envs."
        )
    if config.phi_high < config.phi_low:
        raise UsageError(
            f"phi_high ({config.phi_high}) must not be below phi_low ({config.phi_low}): "
            "φ falls as uncertainty grows."
        )
    critics, schedules = zip(*AGENTS.values(), strict=True)
    built_in = {"critic": critics, "schedule": schedules, "network": (), "optimizer": ()}
    for name, known in built_in.items():
        value = getattr(config, name)
        if value is not None and value not in known and ":" not in value:
            remedy = suggest(value, [*known, "module:name"])
            raise UsageError(f"{name} {value!r} is unknown. {remedy}")

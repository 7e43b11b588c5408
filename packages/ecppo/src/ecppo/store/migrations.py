"""Brings what an earlier release stored up to today's format. It happens in memory only."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ecppo.config.settings import SETTINGS
from ecppo.envs.names import canonical_name
from ecppo.errors import UsageError
from ecppo.store.arrays import Arrays

RUN_FORMAT = 5
"""Of run.json and of checkpoints."""

Data = TypeVar("Data")

_WAS = {name: field.metadata["was"] for name, field in SETTINGS.items() if "was" in field.metadata}
_FORMAT_1_AGENTS = ("ppo", "ensemble", "laplace")


class NewerFormatError(UsageError):
    """The file may be whole, but this version cannot tell."""


def migrate(
    data: Data, version: Any, steps: Mapping[int, Callable[[Data], Data]], path: Path
) -> Data:
    """Run `data` through the steps from its version on. Step n turns version n into n + 1."""
    newest = len(steps) + 1
    if type(version) is not int or not 1 <= version <= newest:
        raise NewerFormatError(
            f"{path} has format_version {version}, and this ecppo reads up to {newest}; "
            "upgrade ecppo."
        )
    for number in range(version, newest):
        data = steps[number](data)
    return data


def upgrade_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Give each setting that `stored` predates the value that keeps its behaviour."""
    return _WAS | dict(stored)


def as_released(requested: Mapping[str, Any]) -> dict[str, Any]:
    """`requested`, with format 1's default wherever it is silent and the default has changed."""
    if requested.get("agent", SETTINGS["agent"].default) not in _FORMAT_1_AGENTS:
        return dict(requested)
    old, env = dict(_WAS), requested.get("env")
    is_point_robot = isinstance(env, str) and canonical_name(env) == "PointRobot-misc"
    if is_point_robot and requested.get("preset") is None:
        old["time_limits"] = "bootstrap"
    return dict(requested) | {name: old[name] for name in old if requested.get(name) is None}


def inherit(requested: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that continue something stored: it keeps the old defaults that it began with."""
    stored = upgrade_settings(stored)
    kept = {name: old for name, old in as_released(requested).items() if name in stored}
    kept["defaults"] = "0.2"  # Of every agent.
    if ":" in stored["env"]:  # Format 3 knew a gymnax task's time limit by its name alone.
        kept["time_limits"] = stored["time_limits"]
    return dict(requested) | {
        name: old
        for name, old in kept.items()
        if requested.get(name) is None and stored[name] == old
    }


def upgrade_record(record: dict[str, Any], path: Path) -> dict[str, Any]:
    steps = {1: _record_1_to_2, 2: _record_2_to_3, 3: _record_3_to_4, 4: _record_4_to_5}
    return migrate(record, record["format_version"], steps, path)


def upgrade_checkpoint(arrays: Arrays, settings: Mapping[str, Any], path: Path) -> Arrays:
    """`settings` are the run's."""
    steps: dict[int, Callable[[Arrays], Arrays]] = {
        1: functools.partial(_checkpoint_1_to_2, own_optimizer=bool(settings["optimizer"])),
        2: dict,  # Format 3 only adds arrays, and a run can go on without them.
        3: dict,  # So does format 4, for ALE's emulators.
        4: dict,  # And format 5, for outliers.
    }
    return migrate(arrays, arrays["format_version"].tolist(), steps, path)


def _record_1_to_2(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"format_version": 2, "earlier_steps": []}


def _record_2_to_3(record: dict[str, Any]) -> dict[str, Any]:
    """Format 3 has more settings, whose defaults do nothing."""
    return record | {"format_version": 3}


def _record_3_to_4(record: dict[str, Any]) -> dict[str, Any]:
    """What format 3 did not record stays unknown. Its spaces rightly have no `byte_parts`."""
    return record | {"format_version": 4, "env_versions": {}, "init_digest": None}


def _record_4_to_5(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"format_version": 5, "signature": None}


def _checkpoint_1_to_2(arrays: Arrays, *, own_optimizer: bool) -> Arrays:
    """Format 1 named arrays by Python fields and by positions in an optax chain."""
    adam = {
        "optimizer_state/1/0/count": "learner/adam/steps",
        "optimizer_state/1/0/mu": "learner/adam/mean",
        "optimizer_state/1/0/nu": "learner/adam/variance",
    }
    moved = {"optimizer_state/1": "learner/optimizer"} if own_optimizer else adam
    moved |= {
        "weights/params": "weights",
        "weights/observation_moments/weight": "weights/observation_moments/count",
        "envs/state": "env",
        "envs/observations": "observations",
        "envs/running_returns": "episodes/returns/running",
        "envs/last_returns": "episodes/returns/last",
        "envs/discounted_returns": "episodes/discounted_returns",
        "envs/return_moments/weight": "episodes/return_moments/count",
        "envs/return_moments": "episodes/return_moments",
    }
    old_start = re.compile(f"^state/({'|'.join(moved)})(?=/|$)")
    return {
        old_start.sub(lambda match: f"state/{moved[match[1]]}", name): array
        for name, array in arrays.items()
    }

"""Each stored format's version, and the chain of steps that leads up to it."""

import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ecppo.config.presets import DEFAULT_STEPS
from ecppo.config.settings import INCIDENTAL
from ecppo.core.arrays import Arrays, under
from ecppo.core.curves import compact
from ecppo.errors import UsageError
from ecppo.migrations.settings import settings_of_0_3
from ecppo.migrations.states import renamed

RUN_FORMAT, POLICY_FORMAT, LEARNER_FORMAT, STUDY_FORMAT, LOG_FORMAT = 5, 4, 3, 4, 1
# Format 2 did not record these entries of `backend`, so their absence is no change.
OPTIONAL_BACKEND_KEYS = ("update",)

Data = TypeVar("Data")
Fields = dict[str, Any]


class NewerFormatError(UsageError):
    """A file has a newer format than this version reads."""


def migrate(
    data: Data, version: Any, newest: int, steps: Mapping[int, Callable[[Data], Data]], path: Path
) -> Data:
    """Run `data` through the steps from its version on. Step n turns version n into n + 1.

    A version without a step only lacks what its successor can do without.
    """
    if type(version) is not int or not 1 <= version <= newest:
        raise NewerFormatError(
            f"{path} has format_version {version}, and this ecppo reads up to {newest}; "
            "upgrade ecppo."
        )
    for number in sorted(steps):
        data = steps[number](data) if number >= version else data
    return data


def upgrade_record(record: Fields, path: Path) -> Fields:
    version = record["format_version"]
    steps: dict[int, Callable[[Fields], Fields]] = {
        1: lambda old: old | {"earlier_steps": []},
        3: lambda old: old | {"env_versions": {}, "init_digest": None},
        4: lambda old: _header_of_0_3(old) | {"started_in_format": version},
    }
    return migrate(record, version, RUN_FORMAT, steps, path)


def upgrade_archive(arrays: Arrays) -> Arrays:
    """Drop the stray array that format 1 holds if NumPy 2.0 or 2.1 wrote it."""
    return {name: array for name, array in arrays.items() if name != "allow_pickle"}


def upgrade_checkpoint(
    arrays: Arrays, path: Path, settings: Fields, *, own_optimizer: bool
) -> Arrays:
    """Upgrade all but the agent's state, for which `upgrade_state` needs the agent.

    `settings` are those of run.json, which is the only place where format 1 kept them.
    """
    steps: dict[int, Callable[[Arrays], Arrays]] = {
        1: functools.partial(_checkpoint_1_to_2, own_optimizer=own_optimizer),
        4: _checkpoint_4_to_5,
    }
    arrays = migrate(arrays, arrays["format_version"].tolist(), RUN_FORMAT, steps, path)
    return {"settings": np.array(json.dumps(settings).encode())} | arrays


def upgrade_policy(header: Fields, arrays: Arrays, path: Path) -> tuple[Fields, Arrays]:
    version = arrays["format_version"].tolist()
    return (
        migrate(header, version, POLICY_FORMAT, {3: _header_of_0_3}, path),
        migrate(arrays, version, POLICY_FORMAT, {3: _policy_3_to_4}, path),
    )


def upgrade_learner(header: Fields, version: Any, path: Path) -> Fields:
    """Upgrade the header. For the arrays, `upgrade_learner_state` needs the agent."""

    def with_loop(old: Fields) -> Fields:  # Format 2 does not say whether the budget was given.
        loop = {"autoreset_mode": None, "endless": old["config"]["steps"] == DEFAULT_STEPS}
        return _header_of_0_3(old) | {"loop": loop}

    return migrate(header, version, LEARNER_FORMAT, {2: with_loop}, path)


def upgrade_index(index: Fields, path: Path) -> Fields:
    steps: dict[int, Any] = {1: lambda old: old | {"started_in_format": 1}}
    return migrate(index, index["format_version"], STUDY_FORMAT, steps, path)


def upgrade_curves(fields: Fields, path: Path) -> Fields:
    steps = {2: _curves_2_to_3, 3: _curves_3_to_4}
    return migrate(fields, fields.pop("format_version"), STUDY_FORMAT, steps, path)


def _header_of_0_3(header: Fields) -> Fields:
    return header | {"config": settings_of_0_3(header["config"]), "signature": None}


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
    return renamed(arrays, {f"state/{old}": f"state/{new}" for old, new in moved.items()})


def _checkpoint_4_to_5(arrays: Arrays) -> Arrays:
    if "settings" in arrays:  # Format 1 kept them in run.json alone.
        settings = settings_of_0_3(json.loads(arrays["settings"].item()))
        arrays = arrays | {"settings": np.array(json.dumps(settings).encode())}
    return renamed(arrays, {"metrics/bonus_gate": "metrics/scout_share"})


def _policy_3_to_4(arrays: Arrays) -> Arrays:
    """Format 3 ranked a state by the critic's spread alone."""
    if (uncertainties := arrays.get("late_uncertainties")) is None:
        return arrays
    fitted = {"variance_weight": np.array(1, np.float32), "late_novelties": uncertainties**2}
    return arrays | under("familiarity", fitted)


def _curves_2_to_3(fields: Fields) -> Fields:
    """Format 2 kept no numbers of episodes, so each update that ended some is a whole window."""
    recent = compact(fields["metrics"])["recent_return"]
    records = [{"env_versions": {}, "init_digest": None} | record for record in fields["records"]]
    return fields | {"metrics": fields["metrics"] | {"recent_return": recent}, "records": records}


def _curves_3_to_4(fields: Fields) -> Fields:
    settings, named = settings_of_0_3(fields["settings"]), fields["agent_settings"].keys()
    settings = {name: value for name, value in settings.items() if name not in INCIDENTAL}
    named = {"recipe" if name == "defaults" else name for name in named}
    own = {name: value for name, value in settings.items() if name in named}
    return fields | {"settings": settings, "agent_settings": own}

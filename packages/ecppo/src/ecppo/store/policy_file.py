"""A policy as plain data, and as one file that needs no run."""

import dataclasses
import json
import operator
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ecppo.config.reading import make_config
from ecppo.config.settings import FilledConfig
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.store.arrays import Arrays, read_archive, under, write_archive
from ecppo.store.migrations import migrate, upgrade_settings
from ecppo.store.records import naming_damage, whole_settings

POLICY_FORMAT = 4


def _format_3_to_4(arrays: Arrays) -> Arrays:
    """Format 3 ranked a state by the critic's spread alone. Format 4 also has a signature."""
    if (uncertainties := arrays.get("late_uncertainties")) is None:
        return arrays
    fitted = {"variance_weight": np.array(1, np.float32), "late_novelties": uncertainties**2}
    return arrays | under("familiarity", fitted)


# Format 2 adds late_uncertainties, and 3 the byte_parts of spaces. Neither is needed.
_MIGRATIONS: dict[int, Callable[[Arrays], Arrays]] = {1: dict, 2: dict, 3: _format_3_to_4}


class StoredPolicy(NamedTuple):
    config: FilledConfig
    spaces: Spaces
    seed: int
    updates_done: int
    arrays: Arrays
    """weights/..., and either late_states/... or the familiarity/... that is fitted to them."""
    signature: str | None = None


def write_policy(path: Path, policy: StoredPolicy) -> None:
    if path.exists() and "policy" not in (read_archive(path) or {}):
        raise UsageError(f"{path} exists and is not a policy file; choose another name.")
    header = {
        "config": dataclasses.asdict(policy.config),
        "spaces": policy.spaces.to_json(),
        "seed": policy.seed,
        "updates_done": policy.updates_done,
        "signature": policy.signature,
    }
    arrays = {"policy": np.array(json.dumps(header).encode())} | policy.arrays
    with write_atomically(path) as file:
        write_archive(file, POLICY_FORMAT, arrays)


def read_policy(path: Path) -> StoredPolicy:
    arrays = read_archive(path) or {}
    if "policy" not in arrays:
        raise UsageError(
            f"{path} is damaged, or is not a policy file. Name a run's folder, or an .npz that "
            "`ecppo export` or `policy.save` wrote."
        )
    arrays = migrate(arrays, arrays["format_version"].tolist(), _MIGRATIONS, path)
    with naming_damage(path):
        header = json.loads(arrays["policy"].item())
        return StoredPolicy(
            make_config(upgrade_settings(whole_settings(header["config"])), stored=True),
            Spaces.from_json(header["spaces"]),
            operator.index(header["seed"]),
            operator.index(header["updates_done"]),
            {
                name: array
                for name, array in arrays.items()
                if name.startswith(("weights", "familiarity/"))
            },
            header.get("signature"),
        )

"""A policy as plain data, and as one file that needs no run."""

import json
import operator
from pathlib import Path
from typing import NamedTuple

from ecppo.agents.configuration import stored_config
from ecppo.config.settings import Config, as_dict
from ecppo.core.arrays import Arrays
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.migrations.files import POLICY_FORMAT, upgrade_policy
from ecppo.store.archives import json_array, read_archive, write_archive
from ecppo.store.records import reporting_damage


class StoredPolicy(NamedTuple):
    config: Config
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
        "config": as_dict(policy.config),
        "spaces": policy.spaces.to_json(),
        "seed": policy.seed,
        "updates_done": policy.updates_done,
        "signature": policy.signature,
    }
    arrays = {"policy": json_array(header)} | policy.arrays
    with write_atomically(path) as file:
        write_archive(file, POLICY_FORMAT, arrays)


def read_policy(path: Path) -> StoredPolicy:
    arrays = read_archive(path) or {}
    if "policy" not in arrays:
        raise UsageError(
            f"{path} is damaged, or is not a policy file. Name a run's folder, or an .npz that "
            "`ecppo export` or `policy.save` wrote."
        )
    with reporting_damage(path):
        header, arrays = upgrade_policy(json.loads(arrays["policy"].item()), arrays, path)
        kept = {n: a for n, a in arrays.items() if n.startswith(("weights", "familiarity/"))}
        return StoredPolicy(
            stored_config(header["config"]),
            Spaces.from_json(header["spaces"]),
            operator.index(header["seed"]),
            operator.index(header["updates_done"]),
            kept,
            header["signature"],
        )

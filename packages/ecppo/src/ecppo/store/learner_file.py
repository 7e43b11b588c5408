"""A Learner as plain data, and as one file."""

import json
from pathlib import Path
from typing import NamedTuple

from ecppo.agents.configuration import stored_config
from ecppo.config.settings import Config, as_dict
from ecppo.core.arrays import Arrays, under, within
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.migrations.files import LEARNER_FORMAT, upgrade_learner
from ecppo.store.archives import json_array, read_archive, write_archive
from ecppo.store.records import reporting_damage


class Loop(NamedTuple):
    """How the caller's loop resets its environments, and whether it has no budget."""

    autoreset_mode: str | None
    endless: bool


class StoredLearner(NamedTuple):
    config: Config
    spaces: Spaces
    loop: Loop
    arrays: Arrays
    signature: str | None
    version: int = LEARNER_FORMAT


def write_learner(path: Path, learner: StoredLearner) -> None:
    header = {
        "config": as_dict(learner.config),
        "spaces": learner.spaces.to_json(),
        "loop": learner.loop._asdict(),
        "signature": learner.signature,
    }
    arrays = {"learner": json_array(header)} | under("arrays", learner.arrays)
    try:
        if path.exists() and "learner" not in (read_archive(path) or {}):
            raise UsageError(f"{path} exists and is not a learner's file; choose another name.")
        with write_atomically(path) as file:
            write_archive(file, LEARNER_FORMAT, arrays)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from None


def read_learner(path: Path) -> StoredLearner:
    try:
        arrays = read_archive(path) or {}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    if "learner" not in arrays:
        raise UsageError(f"{path} is damaged, or is not a file that Learner.save wrote.")
    version = arrays["format_version"].tolist()
    with reporting_damage(path):
        header = upgrade_learner(json.loads(arrays["learner"].item()), version, path)
        return StoredLearner(
            stored_config(header["config"]),
            Spaces.from_json(header["spaces"]),
            Loop(**header["loop"]),
            within("arrays", arrays),
            header["signature"],
            version,
        )

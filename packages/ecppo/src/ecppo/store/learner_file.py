"""A Learner as plain data, and as one file."""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ecppo.config.presets import DEFAULT_STEPS
from ecppo.config.reading import make_config
from ecppo.config.settings import FilledConfig
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.store.arrays import Arrays, read_archive, under, within, write_archive
from ecppo.store.migrations import migrate, upgrade_settings
from ecppo.store.records import naming_damage, whole_settings

LEARNER_FORMAT = 3
"""Format 2 adds the byte_parts of spaces, and format 3 a signature and the `Loop`."""


class Loop(NamedTuple):
    """What a Learner was told of its caller's loop."""

    autoreset_mode: str | None
    endless: bool


class StoredLearner(NamedTuple):
    config: FilledConfig
    spaces: Spaces
    loop: Loop
    arrays: Arrays
    signature: str | None


def write_learner(path: Path, learner: StoredLearner) -> None:
    header = {
        "config": dataclasses.asdict(learner.config),
        "spaces": learner.spaces.to_json(),
        "loop": learner.loop._asdict(),
        "signature": learner.signature,
    }
    arrays = {"learner": np.array(json.dumps(header).encode())} | under("arrays", learner.arrays)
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
    arrays = migrate(arrays, arrays["format_version"].tolist(), {1: dict, 2: dict}, path)
    with naming_damage(path):
        header = json.loads(arrays["learner"].item())
        config = make_config(upgrade_settings(whole_settings(header["config"])), stored=True)
        return StoredLearner(
            config,
            Spaces.from_json(header["spaces"]),
            # Formats 1 and 2 do not say whether the budget was given.
            Loop(**header["loop"])
            if "loop" in header
            else Loop(None, config.steps == DEFAULT_STEPS),
            within("arrays", arrays),
            header.get("signature"),
        )

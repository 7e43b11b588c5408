"""Checkpoints: one archive of named arrays, replaced atomically, with the one before it kept."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecppo.config.parts import is_own
from ecppo.config.settings import INCIDENTAL, Config, as_dict, differing
from ecppo.core.arrays import Arrays
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.migrations.files import RUN_FORMAT, upgrade_checkpoint
from ecppo.store.archives import json_array, read_archive, write_archive
from ecppo.store.records import reporting_damage

LATEST, PREVIOUS = "checkpoint.npz", "checkpoint.previous.npz"


def save(folder: Path, config: Config, arrays: Arrays) -> None:
    with write_atomically(folder / LATEST, keep_old_as=folder / PREVIOUS) as file:
        write_archive(
            file, RUN_FORMAT, {"settings": json_array(_result_settings(config)), **arrays}
        )


def load(folder: Path, config: Config, *, set_aside_damaged: bool = False) -> Arrays | None:
    """Return the newest undamaged checkpoint in today's format, or None if none was written."""
    damaged: list[Path] = []
    for path in (folder / LATEST, folder / PREVIOUS):
        try:
            arrays = read_archive(path)
        except FileNotFoundError:
            continue
        if arrays is None:
            damaged.append(path)
            continue
        with reporting_damage(path):
            arrays = upgrade_checkpoint(
                arrays, path, _result_settings(config), own_optimizer=is_own(config, "optimizer")
            )
        for bad in damaged:
            warnings.warn(f"{bad} is damaged; using {path.name}.", stacklevel=1)
            if set_aside_damaged:  # Or the next save would make it the previous checkpoint.
                bad.replace(bad.with_suffix(".damaged"))
        return arrays
    if damaged:
        raise UsageError(
            f"{damaged[0]} is damaged and there is no earlier checkpoint; restore it from a copy, "
            "or train again in a new folder."
        )
    return None


def disagreement(arrays: Arrays, config: Config, earlier_steps: Sequence[int]) -> str | None:
    """Say how a checkpoint shows that it was not trained with `config`, or return None.

    `earlier_steps` are the budgets that the run had before it was extended.
    """
    if "metrics/episodes" not in arrays:
        return "it is no checkpoint of a run"
    then, now = json.loads(arrays["settings"].item()), _result_settings(config)
    if then["steps"] in earlier_steps:
        then["steps"] = now["steps"]
    if changed := differing(then, now):
        changes = (f"{name} {then[name]!r}, not {now[name]!r}" for name in changed)
        return f"it was trained with {'; '.join(changes)}"
    seeds, updates = arrays["metrics/episodes"].shape
    if seeds != config.seeds:
        return f"it was trained with seeds {seeds}, not {config.seeds}"
    if updates > config.updates:
        return f"it has done {updates:,} updates, and steps allows {config.updates:,}"
    return None


def _result_settings(config: Config) -> dict[str, Any]:
    free = INCIDENTAL - {"seed", "seeds"}
    return {name: value for name, value in as_dict(config).items() if name not in free}

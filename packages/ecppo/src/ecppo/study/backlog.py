"""Finds the work that a plan has left, and refuses a plan that contradicts stored results."""

import dataclasses
import functools
import itertools
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.config.settings import Config
from ecppo.errors import UsageError
from ecppo.migrations.files import STUDY_FORMAT
from ecppo.migrations.settings import defaults_of_study
from ecppo.migrations.studies import recipe_of_0_3, time_limits_of_study
from ecppo.store.curves import Curves
from ecppo.store.records import RUN_FILE, read_record
from ecppo.store.study_folder import StudyFolder
from ecppo.study.environments import Environments
from ecppo.study.plan import Cell, changed_settings, defining_settings
from ecppo.study.units import Unit
from ecppo.training.warm_start import require_first_weights


def pending_units(
    cells: Sequence[Cell], folder: StudyFolder, block: int, made: Environments | None = None
) -> list[Unit]:
    """Return units of at most `block` seeds, by environment and then by compiled program."""
    made = Environments() if made is None else made
    everything = folder.read_all()
    units = []
    for planned in cells:
        finished = folder.read(planned.env, planned.agent)
        missing = set(planned.config.seed_ids) - set(finished.seeds if finished else ())
        runs = _runs_in_progress(folder.runs_path(planned.env, planned.agent), missing)
        stored = {path: settings for path, (settings, _) in runs.items()}
        if finished is not None:
            stored = {folder.curves_path(planned.env, planned.agent): finished.settings} | stored
        cell, began = planned, folder.started_in_format()
        if began < STUDY_FORMAT and stored:  # Or its cells could not be compared.
            cell = cell.continuing(
                next(iter(stored.values())), finished.agent_settings if finished else ()
            )
        elif began < STUDY_FORMAT:
            cell = cell.with_defaults(defaults_of_study(began, cell.requested))
            on_budget = functools.partial(_on_budget, cell, made)
            cell = cell.with_defaults(recipe_of_0_3(cell.config, on_budget))
        neighbours = [other for other in everything if other.env == cell.env]
        if limits := time_limits_of_study(cell.config, cell.requested, neighbours):
            cell = cell.with_defaults(limits)
        if missing or cell.config.preset is None or ":" in cell.config.env:
            cell = made.completed(cell)
        for path, settings in stored.items():
            _check_same_settings(cell, settings, path)
        _check_same_agent(cell, everything)
        # Runs in progress keep their seeds, whatever the block size is now.
        for path, (_, seeds) in runs.items():
            units.append(Unit(cell, seeds, path, folder.policies_path(cell.env, cell.agent)))
            missing -= set(seeds)
        units += _new_units(cell, missing, folder, block)
    groups: dict[tuple[str, str], list[Unit]] = {}
    for unit in units:
        groups.setdefault((unit.cell.env, unit.program), []).append(unit)
    return [unit for group in groups.values() for unit in group]


def _on_budget(cell: Cell, made: Environments, steps: int) -> Config:
    requested = {**cell.requested, "steps": steps}
    return made.completed(dataclasses.replace(cell, requested=requested)).config


def _runs_in_progress(runs: Path, missing: set[int]) -> dict[Path, tuple[dict[str, Any], range]]:
    """Return the settings and seeds of each run folder that holds a missing seed."""
    found = {}
    for path in sorted(runs.glob(f"seeds-*/{RUN_FILE}")):
        settings = read_record(path.parent)["config"]
        seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
        if missing.intersection(seeds):
            found[path.parent] = settings, seeds
    return found


def require_same_start(units: Sequence[Unit], folder: StudyFolder) -> None:
    """Refuse an `init` whose weights have changed, as they do when that run is extended."""
    configs = {unit.config.init: unit.config for unit in units if not unit.updates_done()}
    if not configs.keys() - {None}:
        return
    started = [
        (c.settings.get("init"), r["init_digest"]) for c in folder.read_all() for r in c.records
    ]
    records = (read_record(unit.folder) for unit in units if unit.updates_done())
    started += [(record["config"].get("init"), record["init_digest"]) for record in records]
    for init, config in configs.items():
        require_first_weights(config, [digest for source, digest in started if source == init])


def _new_units(cell: Cell, missing: set[int], folder: StudyFolder, block: int) -> list[Unit]:
    runs = folder.runs_path(cell.env, cell.agent)
    policies = folder.policies_path(cell.env, cell.agent)
    units = []
    for _, stretch in itertools.groupby(enumerate(sorted(missing)), lambda pair: pair[1] - pair[0]):
        ids = [seed for _, seed in stretch]
        for first in ids[::block]:
            seeds = range(first, min(first + block, ids[-1] + 1))
            units.append(Unit(cell, seeds, runs / f"seeds-{seeds[0]}-{seeds[-1]}", policies))
    return units


def _check_same_settings(cell: Cell, stored: Mapping[str, Any], path: Path) -> None:
    if changes := _changes(stored, cell):
        raise UsageError(
            f"{cell.agent} on {cell.env} was started with {changes}. Use a new agent name or "
            f"another folder, or delete {path}."
        )


def _check_same_agent(cell: Cell, everything: Sequence[Curves]) -> None:
    """The report pools an agent's results over environments, so its name has one meaning."""
    for other in everything:
        # Tables also hold the environment's own entries, which rightly differ.
        own = (other.agent_settings | cell.agent_settings).keys() - {"env_args", "env_params"}
        if other.agent == cell.agent and (changes := _changes(other.settings, cell, own)):
            raise UsageError(
                f"{cell.agent} ran on {other.env} with {changes}. Use a new agent name or "
                "another folder."
            )


def _changes(old: Mapping[str, Any], cell: Cell, only: Container[str] | None = None) -> str:
    new, names = defining_settings(cell.config), changed_settings(old, cell.config)
    return "; ".join(
        f"{n} = {old.get(n)!r}, not {new.get(n)!r}" for n in names if only is None or n in only
    )

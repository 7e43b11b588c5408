"""Finds the work that a plan has left, and refuses a plan that contradicts stored results."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.config.recipes import follows_a_recipe
from ecppo.errors import UsageError
from ecppo.run.warm_start import require_first_weights
from ecppo.store.curves import Curves
from ecppo.store.migrations import as_released
from ecppo.store.records import RUN_FILE, read_record
from ecppo.store.study_folder import StudyFolder
from ecppo.study.environments import Environments
from ecppo.study.plan import Cell, defining_settings
from ecppo.study.units import Unit


def pending_units(
    cells: Sequence[Cell], folder: StudyFolder, block: int, made: Environments | None = None
) -> list[Unit]:
    """Units of at most `block` seeds, by environment as planned, then by compiled program."""
    made = Environments() if made is None else made
    everything = [(curves, defining_settings(curves.settings)) for curves in folder.read_all()]
    units = []
    for planned in cells:
        finished = folder.read(planned.env, planned.agent)
        missing = set(planned.config.seed_ids) - set(finished.seeds if finished else ())
        runs = _runs_in_progress(folder.runs_path(planned.env, planned.agent), missing)
        stored = {path: settings for path, (settings, _) in runs.items()}
        if finished is not None:
            stored = {folder.curves_path(planned.env, planned.agent): finished.settings} | stored
        cell = _as_in_this_study(planned, list(stored.values()), folder)
        cell = _with_its_neighbours_limits(cell, [curves for curves, _ in everything])
        if missing or follows_a_recipe(cell.config) or ":" in cell.config.env:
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


def _runs_in_progress(runs: Path, missing: set[int]) -> dict[Path, tuple[dict[str, Any], range]]:
    """The settings and seeds of each run folder that holds a missing seed."""
    found = {}
    for path in sorted(runs.glob(f"seeds-*/{RUN_FILE}")):
        settings = read_record(path.parent)["config"]
        seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
        if missing.intersection(seeds):
            found[path.parent] = settings, seeds
    return found


def _as_in_this_study(cell: Cell, stored: Sequence[Mapping[str, Any]], folder: StudyFolder) -> Cell:
    """A study keeps the defaults that it began with, or its cells could not be compared."""
    if stored:
        return cell.continuing(stored[0])
    if folder.started_in_format() == 1:
        return cell.asking_for(as_released(cell.requested))
    if folder.started_in_format() == 2 and cell.requested.get("defaults") is None:
        return cell.asking_for(cell.requested | {"defaults": "0.2"})
    return cell


def _with_its_neighbours_limits(cell: Cell, stored: Sequence[Curves]) -> Cell:
    """Format 2 bootstrapped in every task from a factory, and all cells must play one task."""
    if ":" in cell.config.env and cell.requested.get("time_limits") is None:
        for other in stored:
            is_default = "time_limits" not in other.agent_settings
            if is_default and (other.env, other.settings["preset"]) == (
                cell.env,
                cell.config.preset,
            ):
                return cell.asking_for(
                    cell.requested | {"time_limits": other.settings["time_limits"]}
                )
    return cell


def require_same_start(units: Sequence[Unit], folder: StudyFolder) -> None:
    """The weights of `init` change when that run is extended, and its name stays."""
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
    old, new = defining_settings(stored), defining_settings(cell.config)
    if changes := _changes(old, new, list(new)):
        raise UsageError(
            f"{cell.agent} on {cell.env} was started with {changes}. Use a new agent name or "
            f"another folder, or delete {path}."
        )


def _check_same_agent(cell: Cell, everything: Sequence[tuple[Curves, dict[str, Any]]]) -> None:
    """The report pools an agent's results over environments, so its name has one meaning."""
    new = defining_settings(cell.config)
    for other, old in everything:
        if other.agent == cell.agent:
            own = [name for name in new if name in other.agent_settings | cell.agent_settings]
            # Tables also hold the environment's own entries, which rightly differ.
            own = [name for name in own if not isinstance(new[name], dict)]
            if changes := _changes(old, new, own):
                raise UsageError(
                    f"{cell.agent} ran on {other.env} with {changes}. Use a new agent name or "
                    "another folder."
                )


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], names: Sequence[str]) -> str:
    return "; ".join(f"{n} = {old[n]!r}, not {new[n]!r}" for n in names if old[n] != new[n])

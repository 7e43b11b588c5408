"""Finds the work that a plan has left, and refuses a plan that contradicts stored results."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.errors import UsageError
from ecppo.study.curves import Curves
from ecppo.study.folder import StudyFolder
from ecppo.study.plan import Cell, defining_settings
from ecppo.study.units import Unit, read_run


def pending_units(cells: Sequence[Cell], folder: StudyFolder, block: int) -> list[Unit]:
    """Units of at most `block` seeds, by environment as planned, then by compiled program."""
    everything = folder.read_all()
    units = []
    for cell in cells:
        stored = folder.read(cell.env, cell.agent)
        if stored is not None:
            _check_same_settings(cell, stored.settings, folder.curves_path(cell.env, cell.agent))
        _check_same_agent(cell, everything)
        done = set(stored.seeds if stored else ())
        units += _units(cell, done, folder.runs_path(cell.env, cell.agent), block)
    groups: dict[tuple[str, str], list[Unit]] = {}
    for unit in units:
        groups.setdefault((unit.cell.env, unit.program), []).append(unit)
    return [unit for group in groups.values() for unit in group]


def _units(cell: Cell, done: set[int], runs: Path, block: int) -> list[Unit]:
    missing = set(cell.config.seed_ids) - done
    units = []
    # Runs in progress keep their seeds, whatever the block size is now.
    for path in sorted(runs.glob("seeds-*/run.json")):
        settings = read_run(path.parent)["config"]
        seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
        if missing.intersection(seeds):
            _check_same_settings(cell, settings, path.parent)
            units.append(Unit(cell, seeds, path.parent))
            missing -= set(seeds)
    for _, stretch in itertools.groupby(enumerate(sorted(missing)), lambda pair: pair[1] - pair[0]):
        ids = [seed for _, seed in stretch]
        for first in ids[::block]:
            seeds = range(first, min(first + block, ids[-1] + 1))
            units.append(Unit(cell, seeds, runs / f"seeds-{seeds[0]}-{seeds[-1]}"))
    return units


def _check_same_settings(cell: Cell, stored: Mapping[str, Any], path: Path) -> None:
    old, new = defining_settings(stored), defining_settings(cell.config)
    if changes := _changes(old, new, list(new)):
        raise UsageError(
            f"{cell.agent} on {cell.env} was started with {changes}. Use a new agent name or "
            f"another folder, or delete {path}."
        )


def _check_same_agent(cell: Cell, everything: Sequence[Curves]) -> None:
    """The report pools an agent's results over environments, so its name has one meaning."""
    new = defining_settings(cell.config)
    for other in everything:
        if other.agent == cell.agent:
            own = [name for name in new if name in other.agent_settings | cell.agent_settings]
            # Tables also hold the environment's own entries, which rightly differ.
            own = [name for name in own if not isinstance(new[name], dict)]
            if changes := _changes(defining_settings(other.settings), new, own):
                raise UsageError(
                    f"{cell.agent} ran on {other.env} with {changes}. Use a new agent name or "
                    "another folder."
                )


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], names: Sequence[str]) -> str:
    return "; ".join(f"{n} = {old[n]!r}, not {new[n]!r}" for n in names if old[n] != new[n])

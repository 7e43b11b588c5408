"""A unit of work is a block of one cell's seeds, trained in a run folder of its own."""

import dataclasses
import json
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import ecppo
from ecppo.config.settings import RATES
from ecppo.errors import UsageError
from ecppo.store.records import RUN_FILE
from ecppo.study.curves import Curves, compact
from ecppo.study.plan import Cell, defining_settings


@dataclass(frozen=True)
class Unit:
    cell: Cell
    seeds: range
    folder: Path

    @property
    def program(self) -> str:
        """Equal for units that share a compiled program."""
        settings = defining_settings(self.cell.config)
        return repr([item for item in settings.items() if item[0] not in (*RATES, "steps")])

    def steps(self, updates: int | None = None) -> int:
        """Environment steps over all seeds, after so many updates or at the end."""
        config = self.cell.config
        return (
            len(self.seeds) * config.batch_size * (config.updates if updates is None else updates)
        )

    @property
    def started(self) -> bool:
        return (self.folder / RUN_FILE).exists()

    def updates_done(self) -> int:
        """As of the last checkpoint, if there is one."""
        return read_run(self.folder).get("updates_done", 0) if self.started else 0

    def __str__(self) -> str:
        first, last = self.seeds[0], self.seeds[-1]
        seeds = f"seed {first}" if first == last else f"seeds {first}-{last}"
        return f"{self.cell.agent} on {self.cell.env}, {seeds}"


@dataclass(frozen=True)
class Failure:
    reason: str
    details: str = ""


# What becomes of a unit: the number of updates done so far, its curves, or its failure.
Event = tuple[Unit, int | Curves | Failure]


def train_unit(unit: Unit, should_stop: Callable[[int], bool]) -> Curves | Failure:
    """Start or continue a unit. `should_stop` hears the number of updates after each chunk."""

    def callback(progress: ecppo.Result) -> bool:
        return should_stop(progress.updates_done)

    started = time.perf_counter()
    try:
        if unit.started:
            result = ecppo.resume(unit.folder, progress=False, callback=callback)
        else:
            settings = dataclasses.asdict(unit.cell.config)
            settings.update(seed=unit.seeds[0], seeds=len(unit.seeds))
            settings["workers"] = settings["workers"] or 1
            result = ecppo.train(out=unit.folder, progress=False, callback=callback, **settings)
        if result.status != "finished":
            return Failure("stopped before the end")
        return _curves(unit, result, time.perf_counter() - started)
    except UsageError as error:
        return Failure(str(error))
    except Exception as error:  # Whatever a cell's code raises, the other cells must go on.
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


def read_run(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        raise UsageError(f"{path} is damaged; delete {folder} to train it again.") from None


def _curves(unit: Unit, result: ecppo.Result, seconds: float) -> Curves:
    run, cell = read_run(unit.folder), unit.cell
    records = [
        {
            "seed": int(seed),
            "diverged_at": int(result.failures[seed]) if seed in result.failures else None,
            "seconds": round(seconds / len(unit.seeds), 2),
            "steps_per_second": round(result.steps_per_second),
            "versions": run["versions"],
            "backend": run["backend"],
        }
        for seed in result.seeds
    ]
    settings = defining_settings(cell.config)
    own = {name: settings[name] for name in cell.agent_settings if name in settings}
    # A run ends early once all its seeds have diverged.
    padding = ((0, 0), (0, cell.config.updates - result.updates_done))
    metrics = {k: np.pad(v, padding, constant_values=np.nan) for k, v in result.metrics.items()}
    return Curves(cell.env, cell.agent, settings, own, records, compact(metrics))

"""A unit of work is a block of one cell's seeds, trained in a run folder of its own."""

import dataclasses
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np

from ecppo.config.parts import Parts, code_settings
from ecppo.config.settings import Config
from ecppo.core.curves import compact
from ecppo.errors import UsageError
from ecppo.migrations.studies import search_record
from ecppo.store.curves import Curves
from ecppo.store.records import RUN_FILE, read_record
from ecppo.store.study_folder import policy_path
from ecppo.study.plan import Cell, defining_settings
from ecppo.training.compilation import Program, program_for, program_key
from ecppo.training.results import Callback, Result, seeds_with_policy
from ecppo.training.runs import require_startable, resume_stored, start
from ecppo.training.stored import StoredRun

# A worker that is leaving may first have to finish a compilation.
_SECONDS_TO_HAND_OVER = 600


@dataclass(frozen=True)
class Unit:
    cell: Cell
    seeds: range
    folder: Path
    policies: Path
    """The folder of the cell's policy files."""

    @property
    def config(self) -> Config:
        """Units run side by side, so each takes one thread unless the plan says otherwise."""
        config = self.cell.config
        return dataclasses.replace(
            config, seed=self.seeds[0], seeds=len(self.seeds), workers=config.workers or 1
        )

    @property
    def claim_path(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.lock")

    @property
    def error_path(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.error.txt")

    @property
    def program(self) -> str:
        """A key that is equal for units that share a compiled program."""
        return program_key(self.cell.config)

    def steps(self, updates: int | None = None) -> int:
        """Count the environment steps of all seeds, after so many updates or at the end."""
        config = self.cell.config
        return (
            len(self.seeds) * config.batch_size * (config.updates if updates is None else updates)
        )

    def updates_done(self) -> int:
        """Return the number of updates at the last checkpoint, or 0 without one."""
        return read_record(self.folder)["updates_done"] if holds_run(self.folder) else 0

    def __str__(self) -> str:
        first, last = self.seeds[0], self.seeds[-1]
        seeds = f"seed {first}" if first == last else f"seeds {first}-{last}"
        return f"{self.cell.agent} on {self.cell.env}, {seeds}"


@dataclass(frozen=True)
class Failure:
    reason: str
    details: str = ""


STOPPED = Failure("stopped before the end")

# What becomes of a unit: the number of updates done so far, its curves, or its failure.
Event = tuple[Unit, int | Curves | Failure]


def holds_run(folder: Path) -> bool:
    return (folder / RUN_FILE).exists()


def train_or_resume(
    config: Config,
    parts: Parts,
    folder: Path | None,
    program: Program | None = None,
    *,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result:
    """Bring the run in `folder` to its end, starting it with `config` if there is none yet."""
    if folder is not None and holds_run(folder):
        # The caller has named the same code itself, whoever began the run.
        is_as_asked = code_settings(StoredRun(folder, {}).config) == code_settings(config)
        run = StoredRun(folder, parts.objects, trust=is_as_asked)
        return resume_stored(run, program, progress, callback)
    require_startable(config, folder)
    return start(config, program or program_for(config, parts), folder, progress, callback)


def train_unit(unit: Unit, should_stop: Callable[[int], bool]) -> Curves | Failure:
    """Start or continue a unit. `should_stop` gets the number of updates after each chunk.

    A worker that is leaving may still hold the unit. This waits until it has written its
    checkpoint, and only then looks at the folder.
    """

    def callback(progress: Result) -> bool:
        return should_stop(progress.updates_done)

    try:
        unit.folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(unit.claim_path, timeout=_SECONDS_TO_HAND_OVER):
            started = time.perf_counter()
            result = train_or_resume(unit.config, Parts(), unit.folder, callback=callback)
            if result.status != "finished":
                return STOPPED
            seconds = time.perf_counter() - started
            _save_policies(unit, result)
            return _curves(unit, result, seconds)
    except filelock.Timeout:
        return Failure(f"another process is still training in {unit.folder}; stop it")
    except UsageError as error:
        return Failure(str(error))
    except Exception as error:  # Whatever a cell's code raises, the other cells must go on.
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


def _save_policies(unit: Unit, result: Result) -> None:
    """Save each seed's last policy, and its best one if it was evaluated."""
    for best in (False, True):
        kept = seeds_with_policy(result, best=best) if unit.cell.keep_policies else []
        for seed in unit.seeds:
            path = policy_path(unit.policies, seed, best=best)
            # A file from before the cell's curves were deleted would pass for this run's.
            path.unlink(missing_ok=True)
            if seed in kept:
                path.parent.mkdir(parents=True, exist_ok=True)
                result.policy(seed, best=best).save(path)


def _curves(unit: Unit, result: Result, seconds: float) -> Curves:
    run, cell = read_record(unit.folder), unit.cell
    records = [
        {
            "seed": int(seed),
            "diverged_at": int(result.failures[seed]) if seed in result.failures else None,
            "seconds": round(seconds / len(unit.seeds), 2),
            "steps_per_second": round(result.steps_per_second),
            "versions": run["versions"],
            "env_versions": run["env_versions"],
            "init_digest": run["init_digest"],
            "backend": run["backend"],
        }
        | search_record(result.config, result.metrics)
        for seed in result.seeds
    ]
    settings = defining_settings(cell.config)
    own = {name: settings[name] for name in cell.agent_settings if name in settings}
    # A run ends early once all its seeds have diverged.
    padding = ((0, 0), (0, cell.config.updates - result.updates_done))
    metrics = {k: np.pad(v, padding, constant_values=np.nan) for k, v in result.metrics.items()}
    return Curves(
        cell.env, cell.agent, settings, own, records, compact(metrics, cell.config.num_envs)
    )

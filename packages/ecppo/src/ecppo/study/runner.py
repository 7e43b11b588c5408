"""Trains what a plan has left, and folds each finished unit into the study's curves."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import jax

from ecppo.config.reading import MAX_SEEDS
from ecppo.envs.make import make_environment
from ecppo.errors import UsageError
from ecppo.run.layout import usable_cores
from ecppo.study import cluster, local
from ecppo.study.backlog import pending_units
from ecppo.study.folder import StudyFolder
from ecppo.study.plan import Cell
from ecppo.study.progress import StudyProgress
from ecppo.study.units import Event, Failure, Unit


def run_study(
    cells: Sequence[Cell],
    out: str | Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    block: int | None = None,
    keep_runs: bool = False,
    progress: bool = True,
) -> list[str]:
    """Train the seeds that `out` lacks. Returns a line for each failure and diverged seed."""
    for name, value in (("workers", workers), ("block", block)):
        if value is not None and value < 1:
            raise UsageError(f"{name} must be 1 or more, not {value}.")
    if scheduler is not None and workers is not None:
        raise UsageError("workers counts local processes; leave it out with a scheduler.")
    on_accelerator = scheduler is None and jax.default_backend() != "cpu"
    if on_accelerator and workers not in (None, 1):
        raise UsageError(
            f"workers must be 1 on a GPU, not {workers}; set JAX_PLATFORMS=cpu to use the cores."
        )
    folder = StudyFolder(Path(out).expanduser().absolute())
    failures: list[str] = []
    with contextlib.ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(cluster.connect(scheduler))
        stack.enter_context(folder.writing())
        units = pending_units(cells, folder, block or (MAX_SEEDS if on_accelerator else 1))
        _check_environments(units)
        folder.remember_order(cells)
        display = stack.enter_context(StudyProgress(units, visible=progress))

        def notify(event: Event) -> None:
            unit, news = event
            if isinstance(news, int):
                display.advance(unit, news)
            elif isinstance(news, Failure):
                failures.append(f"{unit}: {news.reason}{_save_details(unit, news)}")
                display.fail(unit, news.reason)
            else:
                folder.add(news)
                if not keep_runs:
                    _delete_run(unit)
                display.finish(unit)

        if client is not None:
            cluster.run_on_cluster(units, notify, client)
        elif on_accelerator:
            local.run_in_process(units, notify)
        else:
            local.run_in_workers(units, notify, workers or usable_cores())
    return failures + _diverged(cells, folder)


def _check_environments(units: Sequence[Unit]) -> None:
    """Construct each one now, so that missing data does not surface hours into the study."""
    configs = {unit.cell.env: unit.cell.config for unit in units}
    for name, config in configs.items():
        try:
            make_environment(config.env, config.env_args, config.env_params)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None


def _save_details(unit: Unit, failure: Failure) -> str:
    if not failure.details:
        return ""
    path = _error_path(unit)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(failure.details, encoding="utf-8")
    return f" (traceback in {path})"


def _error_path(unit: Unit) -> Path:
    return unit.folder.with_name(f"{unit.folder.name}.error.txt")


def _delete_run(unit: Unit) -> None:
    # Empty parents stay, since a worker may be creating a folder in them.
    shutil.rmtree(unit.folder, ignore_errors=True)
    _error_path(unit).unlink(missing_ok=True)


def _diverged(cells: Sequence[Cell], folder: StudyFolder) -> list[str]:
    return [
        f"{cell.agent} on {cell.env}, seed {seed}: went non-finite at update {update}"
        for cell in cells
        if (curves := folder.read(cell.env, cell.agent))
        for seed, update in curves.diverged.items()
        if seed in cell.config.seed_ids
    ]

"""Trains what a plan has left, and folds each finished unit into the study's curves."""

import contextlib
import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.config.reading import read_toml
from ecppo.config.settings import MAX_SEEDS
from ecppo.errors import UsageError, shown
from ecppo.kernels.backend import default_platform
from ecppo.report.mixtures import mixtures
from ecppo.runtime import keep_cpu_backend
from ecppo.store.study_folder import StudyFolder
from ecppo.study import cluster, local
from ecppo.study.backlog import pending_units, require_same_start
from ecppo.study.environments import Environments
from ecppo.study.plan import Cell, make_plan, select
from ecppo.study.progress import StudyProgress
from ecppo.study.units import Event, Failure, Unit
from ecppo.study.workers import worker_count


def run_study(
    plan: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    envs: Sequence[str] = (),
    agents: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    block: int | None = None,
    keep_policies: bool | None = None,
    keep_runs: bool = False,
    progress: bool = True,
    trust: bool = False,
    **settings: Any,
) -> list[str]:
    """Train a grid of environments, agents and seeds, as `ecppo study` does.

    Repeating the call skips finished seeds and resumes broken ones. On a CPU the seeds train in
    new processes, which import your script again: call this under `if __name__ == "__main__":`.

    Args:
        plan: A TOML plan, or a dictionary of the same form, such as
            `{"envs": ["CartPole-v1"], "agents": ["ppo", "ensemble"], "seeds": 3}`.
        out: The study's folder.
        envs: Those of the plan's environments to run now, in this order. All by default.
        agents: Those of the plan's agents to run now. All by default.
        workers: Local worker processes, by default one per core, or as many as fit in memory.
        scheduler: The address of a Dask scheduler, whose workers then do the training. Set
            `JAX_PLATFORMS=cpu` for this process to keep it off their GPU.
        block: Seeds per run: by default 1, or a whole cell on a local GPU.
        keep_policies: Whether to save each seed's policy in `policies/ENV/AGENT/seed-N.npz`.
            They are saved unless this or the plan says otherwise.
        keep_runs: Also keep each run folder, with its checkpoint and all its metrics.
        progress: Whether to show progress on stderr.
        trust: As for `train`.
        **settings: Fields of `Config`, which override the plan in every cell.

    Returns:
        A line for each run that failed and each seed that went non-finite. `read_study` gives
        the results.

    Raises:
        UsageError: For a mistake in the plan, a setting that contradicts the stored seeds, or a
            folder that is in use or holds something else. Nothing has been trained then.
        KeyboardInterrupt: After Ctrl-C, once each worker has written a checkpoint.

    Example:
        >>> plan = {"envs": ["Catch-bsuite"], "agents": ["ppo"], "seeds": 2, "steps": 16_384}
        >>> run_study(plan, "studies/catch", workers=1)
        []
        >>> [cell.healthy("last_return").shape for cell in ecppo.read_study("studies/catch")]
        [(2, 128)]
    """
    if not isinstance(plan, str | Path | Mapping):
        raise UsageError(f"plan must be a TOML file's path or a dictionary, not {shown(plan)}.")
    for name, names in (("envs", envs), ("agents", agents)):
        if isinstance(names, str):
            raise UsageError(f"{name} must be a list of names, such as [{names!r}].")
    keep_cpu_backend()
    table = plan if isinstance(plan, Mapping) else read_toml(plan)
    if keep_policies is not None:
        settings["keep_policies"] = keep_policies
    cells = select(make_plan(table, settings, trust=trust), envs, agents)
    for name, value in (("workers", workers), ("block", block)):
        if value is not None and value < 1:
            raise UsageError(f"{name} must be 1 or more, not {value}.")
    if scheduler is not None and workers is not None:
        raise UsageError("workers counts local processes; leave it out with a scheduler.")
    folder = StudyFolder(Path(out).expanduser().absolute())
    failures: list[str] = []
    with contextlib.ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(cluster.connect(scheduler))
        stack.enter_context(folder.writing())
        made = Environments()
        units = pending_units(cells, folder, block or 1, made)
        here = {u.cell.env: made.of(u.cell).versions for u in units if client is None}
        for_device: list[Unit] = []
        if scheduler is None and default_platform() != "cpu":
            for_device, units = _split_by_device(cells, units, made, folder, block, workers)
        require_same_start([*for_device, *units], folder)
        count = 0 if client is not None else worker_count(units, made, workers)
        warned = _warn_of_mixtures(folder, here, [])
        folder.remember_order([cell.env for cell in cells], [cell.agent for cell in cells])
        display = stack.enter_context(StudyProgress([*for_device, *units], visible=progress))

        def notify(event: Event) -> None:
            unit, outcome = event
            if isinstance(outcome, int):
                display.advance(unit, outcome)
            elif isinstance(outcome, Failure):
                failures.append(f"{unit}: {outcome.reason}{_save_details(unit, outcome)}")
                display.fail(unit, outcome.reason)
            else:
                folder.add(outcome)
                unit.claim_path.unlink(missing_ok=True)
                if not keep_runs:
                    # Empty parents stay, since a worker may be creating a folder in them.
                    shutil.rmtree(unit.folder, ignore_errors=True)
                    unit.error_path.unlink(missing_ok=True)
                display.finish(unit)

        if client is not None:
            cluster.run_on_cluster(units, notify, client)
        else:
            local.run_in_process(for_device, notify)
            local.run_in_workers(units, notify, count)
        _warn_of_mixtures(folder, {}, warned)
    return failures + _diverged(cells, folder)


def _split_by_device(
    cells: Sequence[Cell],
    units: Sequence[Unit],
    made: Environments,
    folder: StudyFolder,
    block: int | None,
    workers: int | None,
) -> tuple[list[Unit], list[Unit]]:
    """Return the units for an accelerator, and those for the cores.

    An accelerator takes a host environment's seeds one by one, and waits for Python in each step.
    Only a large network makes up for that.
    """
    for_cores = [
        u for u in units if made.of(u.cell).on_host and not getattr(u.cell.config, "network", None)
    ]
    if units and not for_cores and workers not in (None, 1):
        raise UsageError(
            f"workers must be 1 on a GPU, not {workers}; set JAX_PLATFORMS=cpu to use the cores."
        )
    taken = {(unit.cell.env, unit.cell.agent) for unit in for_cores}
    others = [cell for cell in cells if (cell.env, cell.agent) not in taken]
    return pending_units(others, folder, block or MAX_SEEDS, made), for_cores


def _warn_of_mixtures(
    folder: StudyFolder, to_come: Mapping[str, Mapping[str, str]], warned: Sequence[str]
) -> list[str]:
    found = mixtures(folder.read_all(), to_come)
    for mixture in found:
        if mixture not in warned:
            warnings.warn(mixture, stacklevel=1)
    return found


def _save_details(unit: Unit, failure: Failure) -> str:
    if not failure.details:
        return ""
    unit.error_path.parent.mkdir(parents=True, exist_ok=True)
    unit.error_path.write_text(failure.details, encoding="utf-8")
    return f" (traceback in {unit.error_path})"


def _diverged(cells: Sequence[Cell], folder: StudyFolder) -> list[str]:
    return [
        f"{cell.agent} on {cell.env}, seed {seed}: went non-finite at update {update}"
        for cell in cells
        if (curves := folder.read(cell.env, cell.agent))
        for seed, update in curves.diverged.items()
        if seed in cell.config.seed_ids
    ]

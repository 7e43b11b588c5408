"""`ecppo study` and `ecppo report`."""

import shlex
import sys
from pathlib import Path
from typing import Any, Literal

import jax
import tyro

from ecppo.errors import UsageError
from ecppo.kernels.backend import Backend
from ecppo.report.scores import Metric
from ecppo.study.runner import run_study


def study(argv: list[str]) -> int:
    return tyro.cli(_study, args=argv, prog="ecppo study")


def report(argv: list[str]) -> int:
    return tyro.cli(_report, args=argv, prog="ecppo report")


def _study(
    plan: Path | None = None,
    /,
    *,
    out: Path,
    envs: tuple[str, ...] = (),
    agents: tuple[str, ...] = (),
    seeds: int | None = None,
    steps: float | None = None,
    preset: Literal["paper"] | None = None,
    backend: Backend | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    block: int | None = None,
    keep_policies: bool = True,
    keep_runs: bool = False,
    trust: bool = False,
) -> int:
    """Train a grid of environments, agents and seeds. Run it again to continue or to add seeds.

    Args:
        plan: A TOML plan. Flags override it.
        out: The study's folder. Seeds that it already holds are skipped.
        envs: The environments; with a plan, those of its environments to run now.
        agents: ppo, ensemble and laplace by default; also optimistic, or a name such as
            ppo-c0.1. With a plan, those of its agents to run now.
        seeds: Seeds per cell, 5 by default.
        steps: Environment steps per seed.
        preset: The paper's budgets and settings.
        backend: auto uses the native kernels wherever they load.
        workers: Local worker processes, by default one per core, or as many as fit in memory.
        scheduler: The address of a Dask scheduler, whose workers then do the training.
        block: Seeds per run: by default 1, or a whole cell on a local GPU.
        keep_policies: Save each seed's policy in OUT/policies/ENV/AGENT/seed-N.npz, unless the
            plan has keep_policies = false.
        keep_runs: Also keep each run folder, with its checkpoint and all its metrics.
        trust: Import the parts that the plan's init names, although you did not store it yourself.
    """
    flags = {"seeds": seeds, "steps": steps, "preset": preset, "backend": backend}
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    if plan is None and not envs:
        raise UsageError("name a plan file, or environments such as --envs CartPole-v1.")
    if scheduler is not None:
        # Even importing gymnax makes an array, at which JAX would reserve most of a worker's GPU.
        jax.config.update("jax_platforms", "cpu")
    failures = run_study(
        plan or {"envs": envs, **({"agents": agents} if agents else {})},
        out,
        envs=envs if plan else (),
        agents=agents if plan else (),
        workers=workers,
        scheduler=scheduler,
        block=block,
        keep_policies=None if keep_policies else False,
        keep_runs=keep_runs,
        trust=trust,
        **given,
    )
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    print(f"Draw the report with: ecppo report {shlex.quote(str(out))}")
    return 1 if failures else 0


def _report(
    study: Path,
    /,
    *,
    out: Path | None = None,
    baseline: str | None = None,
    metric: Metric | None = None,
    formats: tuple[Literal["png", "pdf", "svg"], ...] = (),
) -> int:
    """Write report.md, summary.csv and figures from the seeds that a study has finished.

    Args:
        study: The study's folder.
        out: Where to write, by default the study's folder.
        baseline: The agent to compare with, by default the PPO whose c is nearest 0.2.
        metric: The curve to score. last_return, the paper's, counts 0 until an episode ends. It is
            the default if a cell has the paper preset.
        formats: Formats to write each figure in, beside PNG. Later reports renew those files.
    """
    from ecppo.report.document import write_report  # Here, so that a study does not load SciPy.

    print(write_report(study, out, baseline=baseline, metric=metric, formats=formats))
    return 0

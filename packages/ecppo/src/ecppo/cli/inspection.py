"""`ecppo eval`, `ecppo plot` and `ecppo info`."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import tyro

from ecppo.core.intervals import mean_interval
from ecppo.errors import UsageError
from ecppo.kernels.backend import choose, default_platform
from ecppo.report.run_figures import plot_runs
from ecppo.run.evaluation import evaluate_with, evaluator_for
from ecppo.run.layout import plan_layout, usable_cores
from ecppo.run.stored import StoredRun
from ecppo.store.records import RUN_FILE, versions


@dataclass(frozen=True)
class _Evaluate:
    """Play whole episodes with each seed's latest policy. Intervals are 95% bootstrap ones."""

    folder: tyro.conf.Positional[Path]
    """The run folder."""
    episodes: int = 100
    """Episodes per seed."""
    greedy: bool = False
    """Take the most likely action, not a sampled one."""
    json: bool = False
    """Print one JSON object."""


@dataclass(frozen=True)
class _Plot:
    """Compare runs: return, uncertainty and effective clip range."""

    folders: tyro.conf.Positional[list[Path]]
    """Run folders, or a sweep's folder."""
    out: Path = Path("curves.png")
    """The image to write: .png, .pdf or .svg."""


def evaluate(argv: list[str]) -> int:
    options = tyro.cli(_Evaluate, args=argv, prog="ecppo eval")
    run = StoredRun(options.folder, {}).result()
    evaluator = evaluator_for(
        run.policy(), None, options.episodes, run.config.num_envs, greedy=options.greedy
    )
    by_seed = {}
    for seed in run.seeds:
        if seed not in run.failures:
            played = evaluate_with(evaluator, run.policy(seed), seed)
            by_seed[seed] = played.mean, played.low, played.high
    means = [mean for mean, _, _ in by_seed.values() if math.isfinite(mean)]
    overall = mean_interval(means) if means else (math.nan,) * 3
    if options.json:
        seeds = [{"seed": seed, **_as_json(interval)} for seed, interval in by_seed.items()]
        head = {
            "updates_done": run.updates_done,
            "episodes": options.episodes,
            "greedy": options.greedy,
        }
        print(json.dumps({**head, **_as_json(overall), "seeds": seeds}))
    else:
        actions = "greedy" if options.greedy else "sampled"
        print(f"{options.episodes} {actions} episodes per seed at update {run.updates_done:,}")
        for seed in run.seeds:
            outcome = _as_text(by_seed[seed]) if seed in by_seed else "failed in training"
            print(f"seed {seed}: {outcome}")
        if len(means) > 1:
            print(f"over {len(means)} seeds: {_as_text(overall)}")
    return int(len(means) < len(run.seeds))


def plot(argv: list[str]) -> int:
    options = tyro.cli(_Plot, args=argv, prog="ecppo plot")
    if not options.folders:
        raise UsageError("name at least one run folder.")
    runs = []
    for folder in options.folders:
        runs += sorted(path.parent for path in folder.glob(f"*/{RUN_FILE}")) or [folder]
    plot_runs(runs, options.out)
    print(f"Wrote {options.out}")
    return 0


def info(argv: list[str]) -> int:
    tyro.cli(lambda: None, args=argv, prog="ecppo info", description="Show what training will use.")
    print("versions:", ", ".join(f"{name} {version}" for name, version in versions().items()))
    devices = ", ".join(f"{device} ({device.device_kind})" for device in jax.local_devices())
    print(f"platform: {default_platform()}; devices: {devices}; cores: {usable_cores()}")
    print("layout:", plan_layout(max(usable_cores(), jax.local_device_count())).reason)
    for op in ("objective", "network"):
        choice = choose(op, "auto")
        print(f"{op}: {'native' if choice.native else 'reference'}, since {choice.reason}")
    if choose("network", "auto").native:
        from ecppo_kernels import _network_cpu  # type: ignore[attr-defined]

        print("instructions:", _network_cpu.instructions())
    return 0


def _as_text(interval: tuple[float, ...]) -> str:
    mean, low, high = interval
    return f"{mean:.4g}" + ("" if math.isnan(low) else f"  (95% interval {low:.4g} to {high:.4g})")


def _as_json(interval: tuple[float, ...]) -> dict[str, Any]:
    values = (float(value) if math.isfinite(value) else None for value in interval)
    return dict(zip(("mean", "low", "high"), values, strict=True))

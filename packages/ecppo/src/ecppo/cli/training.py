"""`ecppo train`, `ecppo resume` and `ecppo sweep`."""

import contextlib
import dataclasses
import math
import re
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import tyro

from ecppo.cli.flags import (
    Files,
    find_parts_here_if_trusted,
    parse_settings,
    parse_value,
    split_pairs,
)
from ecppo.config.logs import is_offline
from ecppo.report.run_figures import plot_runs
from ecppo.store.records import RUN_FILE
from ecppo.store.tables import METRICS_FILE
from ecppo.study import sweeps
from ecppo.training import runs
from ecppo.training.progress import printable
from ecppo.training.results import Result

_CURVES_FILE = "curves.png"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Sweep(Files):
    """Train for each combination of hyperparameters. Repeat it with the same --out to continue."""

    over: Annotated[list[str], tyro.conf.arg(metavar="NAME=V1,V2 ...")]
    """Traced hyperparameters and their values, such as clip=0.1,0.2 learning_rate=1e-3,5e-3."""


@dataclasses.dataclass(frozen=True)
class _Resume:
    """Continue a run from its checkpoint."""

    folder: tyro.conf.Positional[Path]
    """The run folder."""
    steps: float | None = None
    """A larger total budget per seed. The learning rate goes on as in a run of that budget."""
    trust: bool = False
    """Run the code that it names, although you did not store it yourself."""
    data: str | None = None
    """The run's log, if it has moved."""


def train(argv: list[str]) -> int:
    parsed, settings = parse_settings(argv, "train")
    out = _folder_for(parsed)
    with _resume_hint(out):
        result = runs.train(
            parsed.env, out=out, config=parsed.config, trust=parsed.trust, **settings
        )
    return _print_summary([result], out)


def resume(argv: list[str]) -> int:
    options = tyro.cli(_Resume, args=argv, prog="ecppo resume")
    folder = options.folder.expanduser()
    find_parts_here_if_trusted(folder, trust=options.trust)
    with _resume_hint(folder, options.steps):
        moved: dict[str, Any] = {} if options.data is None else {"data": options.data}
        result = runs.resume(folder, steps=options.steps, trust=options.trust, **moved)
    return _print_summary([result], folder)


def sweep(argv: list[str]) -> int:
    parsed, settings = parse_settings(argv, "sweep", _Sweep)
    pairs = split_pairs("over", parsed.over)
    over = {name: [parse_value(value) for value in text.split(",")] for name, text in pairs.items()}
    out = _folder_for(parsed)
    try:
        results = sweeps.sweep(
            parsed.env, over=over, out=out, config=parsed.config, trust=parsed.trust, **settings
        )
    except KeyboardInterrupt:
        again = [*argv, "--out", str(out)] if parsed.out is None else argv
        print(f"Continue with: ecppo sweep {shlex.join(again)}", file=sys.stderr)
        raise
    return _print_summary(results, out)


def _folder_for(parsed: Any) -> Path:
    if parsed.out is not None:
        return Path(parsed.out).expanduser()
    name = re.sub(
        r"[^\w-]+",
        "-",
        parsed.env or Path(getattr(parsed, "data", None) or parsed.config or "run").stem,
    )
    return Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"


@contextlib.contextmanager
def _resume_hint(folder: Path, steps: float | None = None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if (folder / RUN_FILE).exists():
            words = [str(folder), *([] if steps is None else ["--steps", f"{steps:.0f}"])]
            print(f"Continue with: ecppo resume {shlex.join(words)}", file=sys.stderr)
        raise


def _print_summary(results: list[Result], out: Path) -> int:
    for result in results:
        recent = result.recent_return()
        outcome = "no episode ended" if math.isnan(recent) else f"recent return {recent:.4g}"
        if is_offline(result.config):
            outcome = printable(result.verdict.text) if result.verdict else "no verdict"
        print(
            f"{result.folder}: {result.updates_done:,} updates, "
            f"{result.updates_done * result.config.batch_size:,} steps per seed; {outcome}"
        )
        for seed, update in result.failures.items():
            print(f"seed {seed} failed at update {update}")
    plot_runs([result.folder for result in results if result.folder], out / _CURVES_FILE)
    print(f"Wrote {out / _CURVES_FILE}, and {METRICS_FILE} and a checkpoint in the run's folder.")
    return int(any(result.failures for result in results))

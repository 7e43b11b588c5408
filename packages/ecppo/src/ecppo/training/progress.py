"""Progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import datetime
import math
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ecppo.config.logs import is_offline, task_of
from ecppo.config.settings import Config
from ecppo.learning.plan import loading_advice
from ecppo.training.results import Result

_SECONDS_BETWEEN_LINES = 5


@contextlib.contextmanager
def display(config: Config, backend: dict[str, str]) -> Iterator[Callable[[Result], None]]:
    """Announce a run, and give the function that shows its progress."""
    _log(
        f"{task_of(config)}, {config.agent}: {config.seeds} seed(s) × {config.updates:,} updates = "
        f"{config.updates * config.batch_size:,} {'gradient ' * is_offline(config)}steps each"
    )
    is_native = "native" in (backend.get("network"), backend.get("objective"))
    _log(
        f"{'native kernels' if is_native else 'JAX'} on {backend['platform']}; {backend['layout']}"
    )
    if "network" in backend and (advice := loading_advice(config.backend)):
        _log(advice)
    if not sys.stderr.isatty():
        _log("compiling")
        yield _plain_lines()
        return
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=None)
        try:
            yield lambda run: bar.update(
                task,
                total=run.total_updates,
                completed=run.updates_done,
                description=_describe(run),
            )
        finally:
            if bar.tasks[0].total is None:  # It ended before the first update.
                bar.remove_task(task)


def show_verdicts(result: Result) -> None:
    for seed, verdict in result.verdicts.items():
        _log(f"seed {seed}: {printable(verdict.text)}")


def printable(text: str) -> str:
    """Escape what a terminal would obey, since a verdict quotes the user's columns."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _plain_lines() -> Callable[[Result], None]:
    last = -math.inf

    def show(run: Result) -> None:
        nonlocal last
        is_due = time.monotonic() - last >= _SECONDS_BETWEEN_LINES
        if is_due or run.updates_done == run.total_updates:
            last = time.monotonic()
            _log(_describe(run))

    return show


def _describe(run: Result) -> str:
    steps_left = (run.total_updates - run.updates_done) * run.config.batch_size * run.config.seeds
    left = datetime.timedelta(seconds=round(steps_left / run.steps_per_second))
    recent = run.recent_return()
    return (
        f"update {run.updates_done:,}/{run.total_updates:,}  "
        f"return {'-' if math.isnan(recent) else format(recent, '.4g')}  "
        f"{run.steps_per_second:,.0f} steps/s  {left} left"
    )


def _log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)

"""Shows a study's progress and the time left: a bar on a terminal, and a line per unit."""

import datetime
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from ecppo.study.units import Unit

_SECONDS_BETWEEN_LINES = 60


class StudyProgress:
    """The time left assumes that the remaining steps go at the mean speed so far."""

    def __init__(self, units: Sequence[Unit], *, visible: bool) -> None:
        self._console = Console(stderr=True, quiet=not visible)
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            disable=not (visible and self._console.is_terminal),
        )
        self._earlier = {str(unit): unit.steps(unit.updates_done()) for unit in units}
        self._total = sum(unit.steps() for unit in units) - sum(self._earlier.values())
        self._task = self._bar.add_task("compiling", total=self._total)
        self._units, self._units_ended = len(units), 0
        self._steps: dict[str, int] = {}
        self._started = self._last_line = time.monotonic()

    def __enter__(self) -> "StudyProgress":
        self._bar.start()
        self._say(f"To train: {self._units:,} runs, {self._total:,} steps.")
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, unit: Unit, updates: int | None = None) -> None:
        self._steps[str(unit)] = unit.steps(updates) - self._earlier[str(unit)]
        done = sum(self._steps.values())
        self._bar.update(self._task, total=self._total, completed=done, description=self._left())
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._say(f"{done:,} of {self._total:,} steps ({self._left()})")

    def finish(self, unit: Unit) -> None:
        self.advance(unit)
        self._end(f"{unit}: done")

    def fail(self, unit: Unit, reason: str) -> None:
        self._total -= unit.steps() - self._earlier[str(unit)] - self._steps.get(str(unit), 0)
        self._end(f"{unit}: FAILED: {reason}")

    def _end(self, text: str) -> None:
        self._units_ended += 1
        self._say(f"[{self._units_ended}/{self._units}] {text} ({self._left()})")

    def _left(self) -> str:
        done = sum(self._steps.values())
        if not done:
            return "time left unknown"
        seconds = (time.monotonic() - self._started) * (self._total - done) / done
        return f"about {datetime.timedelta(seconds=round(seconds))} left"

    def _say(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

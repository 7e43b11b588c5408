"""Progress on stderr: a bar in a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield a function to call with the number of steps just done, by default one."""
    console = Console(stderr=True)
    last_line = time.monotonic()
    with Progress(
        console=console, disable=not console.is_terminal, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=total)

        def advance(steps: int = 1) -> None:
            nonlocal last_line
            bar.advance(task, steps)
            if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                sys.stderr.write(f"{title}: {bar.tasks[0].completed:,.0f} of {total:,}\n")

        yield advance

"""What the study's command and scripts share: their last words and their exit statuses."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path

import tyro

from ecppo.run.commands import exit_status, take_over_process


def conclude(failures: list[str], out: Path) -> int:
    """Say how a study ended, and return its exit status."""
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    print(f"Draw the report with: ecppo report {shlex.quote(str(out))}")
    return 1 if failures else 0


def run_tool(main: Callable[..., int | None]) -> int:
    """Call `main` with the script's flags, and end as the `ecppo` command does."""
    take_over_process()
    return exit_status(lambda: tyro.cli(main), sys.argv[1:])

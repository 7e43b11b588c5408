"""What scripts share: exit statuses like the `ecppo` command's, Markdown, and stored results."""

import json
import math
import re
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import tyro

import ecppo


def run_script(main: Callable[..., int | None]) -> int:
    """Call `main` with the script's flags. Bad input gives 2, and Ctrl-C or SIGTERM 130."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return tyro.cli(main) or 0
    except (ecppo.UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def report_failures(failures: Sequence[str]) -> int:
    """Print what `ecppo.run_study` returned, and give the exit status."""
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    return 1 if failures else 0


def plain(name: str) -> str:
    """A name as Markdown text."""
    return re.sub(r"([^\w .-]|_)", r"\\\1", name)


def figure(value: float, digits: int = 3, sign: str = "") -> str:
    if not math.isfinite(value):
        return "n/a"
    return f"{value:{sign}.0f}" if abs(value) >= 10**digits else f"{value:{sign}.{digits}g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (" | ".join(map(str, line)) for line in [header, ["---"] * len(header), *rows])
    return "\n".join(f"| {line} |" for line in lines)


def completed(path: Path, makers: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    """Measure the entries that a file lacks, and store each as it comes."""
    stored = json.loads(path.read_text()) if path.exists() else {}
    for key, make in makers.items():
        if key not in stored:
            stored[key] = make()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(stored, indent=1) + "\n")
    return stored

"""Numbers, names and tables as Markdown."""

import math
import re
from collections.abc import Iterable, Sequence

from ecppo.core.intervals import Interval

MISSING = "n/a"


def escape(name: str) -> str:
    """Escape `name`, so that it shows as plain text whatever markup it looks like."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!:@])", r"\\\1", name)


def number(value: float, digits: int = 4) -> str:
    if not math.isfinite(value):
        return MISSING
    return f"{value:.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"


def interval(value: Interval | None, digits: int = 4) -> str:
    if value is None:
        return MISSING
    estimate, low, high = (number(part, digits) for part in value)
    return estimate if MISSING in (low, high) else f"{estimate} [{low}, {high}]"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)

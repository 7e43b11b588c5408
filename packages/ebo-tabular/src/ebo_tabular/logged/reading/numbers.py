"""Numbers as spreadsheets write them, with a point or a comma before the decimals."""

import re
from typing import Literal, NamedTuple

from ebo_theory import InputError

DecimalMark = Literal["point", "comma"]

_MARKS = {"point": ".", "comma": ",", None: None}
_SPACES = " \u00a0\u202f\u2009'\u2019"
_PATTERNS = {
    mark: re.compile(
        rf"[+\u2212-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][+\u2212-]?\d+)?",
        re.ASCII,
    )
    for mark, grouping in (".,", ",.")
}
_TO_PYTHON = {
    mark: str.maketrans(f"{mark}\u2212", ".-", grouping + _SPACES)
    for mark, grouping in (".,", ",.")
}


class NumberStyle(NamedTuple):
    decimal: str | None = "."  # None leaves it to each column's values
    point_is_decimal: bool = True  # whether 1.234 needs no proof, as between commas


def decimal_mark(name: DecimalMark | None) -> str | None:
    if name not in _MARKS:
        raise InputError(f"decimal is {name!r}; choose 'point' or 'comma'")
    return _MARKS[name]


def readings(text: str) -> dict[str, float]:
    """Read a text under each decimal mark that fits it. 1,234 has two readings, and a word none."""
    marks = (mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text))
    return {mark: float(text.translate(_TO_PYTHON[mark])) for mark in marks}

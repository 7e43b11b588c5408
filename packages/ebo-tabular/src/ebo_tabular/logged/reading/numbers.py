"""Numbers as spreadsheets write them, with a point or a comma before the decimals."""

import re
from typing import Literal

from ebo_tabular.samplers.limits import MAX_MAGNITUDE
from ebo_theory import InputError

DecimalMark = Literal["point", "comma"]

_MARKS = {"point": ".", "comma": ",", None: None}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_SPACES = " \u00a0\u202f\u2009'\u2019"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
}


def decimal_mark(name: DecimalMark | None) -> str | None:
    if name not in _MARKS:
        raise InputError(f"decimal is {name!r}; choose 'point' or 'comma'")
    return _MARKS[name]


def readings(text: str) -> set[float]:
    """The numbers that a text may mean: two for 1,234, and none for a word."""
    text = text.replace("\u2212", "-")
    marks = (mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text))
    return {float(text.translate(_TO_PYTHON[mark])) for mark in marks}


def is_number(text: str) -> bool:
    return bool(readings(text))


class NumberColumn:
    """Reads one column of numbers, which must agree on their decimal mark.

    A value such as 1,234 has two readings. It takes the one that the column's other values prove,
    and is an error if they prove neither.
    """

    def __init__(self, name: str, decimal: str | None) -> None:
        self._name = name
        self._decimal = decimal
        self._reason = "as requested"
        self._values: list[float] = []
        self._undecided: list[tuple[int, str, str]] = []

    def append(self, text: str | float, place: str) -> None:
        if not isinstance(text, str):  # already a number, as in a data frame
            self._values.append(self._checked(text, str(text), place))
            return
        text = text.replace("\u2212", "-")
        if self._decimal and _PATTERNS[self._decimal].fullmatch(text):
            self._values.append(self._convert(text, self._decimal, place))
            return
        marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text)]
        if not marks:
            raise InputError(f"{place}: {self._name} is {text[:40]!r}; give a finite number")
        if self._decimal:
            raise InputError(
                f"{place}: {self._name} is {text[:40]!r}, but the decimal mark is "
                f"{self._decimal!r} ({self._reason}); use one mark throughout"
            )
        if len(marks) == 1:
            self._decimal, self._reason = marks[0], f"as on {place}"
        elif "." in text or "," in text:
            self._undecided.append((len(self._values), text, place))
        self._values.append(self._convert(text, marks[0], place))

    def finish(self, point_is_decimal: bool) -> list[float]:
        """All values. `point_is_decimal` says that 1.234 needs no proof, as between commas."""
        for index, text, place in self._undecided:
            decimal = self._decimal or ("." if point_is_decimal and "." in text else None)
            if decimal is None:
                raise InputError(
                    f"{place}: {self._name} {text!r} could have decimals or thousands; "
                    "name the decimal mark with --decimal point or --decimal comma"
                )
            self._values[index] = self._convert(text, decimal, place)
        return self._values

    def _convert(self, text: str, decimal: str, place: str) -> float:
        return self._checked(float(text.translate(_TO_PYTHON[decimal])), text, place)

    def _checked(self, value: float, text: str, place: str) -> float:
        if abs(value) > MAX_MAGNITUDE:
            raise InputError(
                f"{place}: {self._name} is {text[:40]!r}; rescale to at most {MAX_MAGNITUDE:g}"
            )
        return float(value)

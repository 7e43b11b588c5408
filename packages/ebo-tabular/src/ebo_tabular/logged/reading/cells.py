"""A column's texts, each kept once, and what they are: labels, numbers, truth values or vectors."""

import warnings
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.labels import Labels, natural_key
from ebo_tabular.logged.reading.numbers import NumberColumn, is_number
from ebo_tabular.samplers.limits import MAX_MAGNITUDE
from ebo_theory import InputError

ABSENT = -1
# Above this, neighbouring whole numbers are one float.
_LARGEST_EXACT = 2**53


class NumberStyle(NamedTuple):
    decimal: str | None = "."
    point_is_decimal: bool = True


class Cells:
    """Numbers each text as it first appears, and remembers in which column and place that was."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self._columns: list[str] = []
        self._places: list[str] = []
        self._codes = array("i")

    def add(self, text: str | None, column: str, place: str) -> None:
        code = ABSENT if text is None else self.texts.setdefault(text, len(self.texts))
        if code == len(self._places):
            self._columns.append(column)
            self._places.append(place)
        self._codes.append(code)

    @property
    def codes(self) -> NDArray[np.intp]:
        return np.asarray(self._codes, np.intp)

    def distinct(self) -> Iterator[tuple[str, str, str]]:
        """Each text, with its first column and place."""
        return zip(self.texts, self._columns, self._places, strict=True)

    def labels(self) -> tuple[tuple[str, ...], NDArray[np.intp]]:
        """The labels in natural order, and each text's index among them."""
        labels = Labels()
        indices = [labels.index(*entry) for entry in self.distinct()]
        ordered = tuple(sorted(labels.names, key=natural_key))
        position = {name: index for index, name in enumerate(ordered)}
        return ordered, np.array([position[labels.names[index]] for index in indices], np.intp)

    def numbers(self, style: NumberStyle) -> NDArray[np.float64] | None:
        """Each text's number, or None unless all are numbers."""
        if style.decimal == "." or (style.decimal is None and style.point_is_decimal):
            values = _plain_numbers(list(self.texts))
            if values is not None:
                return values
        if not all(map(is_number, self.texts)):
            return None
        column = NumberColumn(self._columns[0], style.decimal)
        for text, _, place in self.distinct():
            column.append(text, place)
        return np.array(column.finish(style.point_is_decimal))

    def values(self, name: str, style: NumberStyle) -> dict[str, NDArray]:
        """Each text's value, under `name`. Vectors become a column for each of their entries."""
        numbers = self.numbers(style)
        if numbers is not None and not _are_long_ids(numbers, self.texts):
            return {name: _whole_if_possible(numbers)}
        if {text.casefold() for text in self.texts} <= {"true", "false"}:
            return {name: np.array([text.casefold() == "true" for text in self.texts])}
        if all(text[:1] + text[-1:] in ("()", "[]") for text in self.texts):
            entries = [text[1:-1].replace(",", " ").split() for text in self.texts]
            if (vectors := _plain_numbers(entries)) is not None and vectors.size:
                return {f"{name}[{at}]": _whole_if_possible(x) for at, x in enumerate(vectors.T)}
        labels, indices = self.labels()
        return {name: np.array(labels)[indices]}

    def check_numbers_are_not_mixed(self, is_strict: bool) -> None:
        """One stray text among numbers would turn them all into categories."""
        others = [entry for entry in self.distinct() if not is_number(entry[0])]
        if 0 < len(others) <= len(self.texts) / 2:
            text, column, place = others[0]
            message = f"{place}: {column} is {text[:40]!r}, but most of its values are numbers"
            # Only whole numbers, such as 0, 1 and 2+, could be meant as categories.
            if is_strict and sum(map(str.isdecimal, self.texts)) + len(others) < len(self.texts):
                raise InputError(f"{message}; give a finite number")
            warnings.warn(f"{message}; all are read as categories", stacklevel=7)


def _plain_numbers(texts: Sequence) -> NDArray[np.float64] | None:
    try:
        values = np.array(texts, np.float64)
    except ValueError:
        return None
    # Python reads 1_2 as 12, but in a log it is a label.
    has_underscore = any("_" in text for text in texts)
    return values if (abs(values) <= MAX_MAGNITUDE).all() and not has_underscore else None


def _are_long_ids(numbers: NDArray, texts: dict[str, int]) -> bool:
    return abs(numbers).max() > _LARGEST_EXACT and all(map(str.isdecimal, texts))


def _whole_if_possible(numbers: NDArray) -> NDArray:
    is_whole = (numbers == numbers.round()).all() and abs(numbers).max() <= _LARGEST_EXACT
    return numbers.astype(np.int64) if is_whole else numbers + 0.0  # no negative zero

"""A column of a user's table, read as labels, numbers or truth values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ebo_tabular.logged.reading.labels import Labels, natural_key
from ebo_tabular.logged.reading.numbers import NumberStyle, readings
from ebo_tabular.samplers.limits import MAX_MAGNITUDE
from ebo_theory import InputError

# Above this, neighbouring whole numbers are one float.
_LARGEST_EXACT = 2**53
_FLAGS = dict.fromkeys(("true", "t", "yes", "y"), 1) | dict.fromkeys(
    ("false", "f", "no", "n", ""), 0
)


class Distinct(NamedTuple):
    texts: list[str]  # in the order in which they first appear
    codes: NDArray[np.intp]  # each row's index among them
    first_rows: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Column:
    """The cells are texts, or any objects from memory, which count as the text of their CSV."""

    name: str
    cells: NDArray
    origin: Callable[[int], tuple[str, str]]  # a row's column and place, for messages
    style: NumberStyle

    @classmethod
    def of(cls, name: str, cells: Sequence, place: Callable[[int], str]) -> "Column":
        return cls(name, np.fromiter(cells, object), lambda row: (name, place(row)), NumberStyle())

    def followed_by(self, other: "Column", rows: NDArray[np.intp]) -> "Column":
        """Append some rows of another column."""
        size, parts = len(self.cells), [self.cells, other.cells[rows]]
        if parts[0].dtype != parts[1].dtype:
            parts = [np.fromiter(part, object) for part in parts]  # keeps a float32's spelling
        return replace(
            self,
            cells=np.concatenate(parts),
            origin=lambda row: self.origin(row) if row < size else other.origin(rows[row - size]),
        )

    def place(self, row: int) -> str:
        return self.origin(row)[1]

    def error(self, row: int, complaint: str) -> InputError:
        name, place = self.origin(row)
        return InputError(f"{place}: {name} is {str(self.cells[row]).strip()[:40]!r}{complaint}")

    @cached_property
    def distinct(self) -> Distinct:
        cells = self.cells
        if cells.dtype == object and not _are_texts(cells):
            cells = np.fromiter(map(cell_text, cells), object)
        raw_codes, raw = pd.factorize(cells, use_na_sentinel=False)
        merged, texts = pd.factorize(np.fromiter(map(cell_text, raw), object))
        codes = merged[raw_codes]
        return Distinct(list(texts), codes, np.unique(codes, return_index=True)[1])

    def texts(self) -> list[str]:
        return [self.distinct.texts[code] for code in self.distinct.codes]

    def labels(self) -> tuple[tuple[str, ...], NDArray[np.intp]]:
        """Give the labels in natural order, and each row's index among them."""
        texts, codes, rows = self.distinct
        # R writes NA for a missing value, but among names it may be one.
        if "NA" in texts and len(texts) > 1 and all(readings(x) for x in texts if x != "NA"):
            name, place = self.origin(rows[texts.index("NA")])
            raise InputError(f"{place}: {name} is missing ('NA'); give it a label")
        labels = Labels()
        indices = [labels.index(x, *self.origin(row)) for x, row in zip(texts, rows, strict=True)]
        ordered = tuple(sorted(labels.names, key=natural_key))
        return ordered, pd.Index(ordered).get_indexer(labels.names)[indices][codes]

    def flags(self) -> NDArray[np.bool_]:
        texts, codes, rows = self.distinct
        values = [_FLAGS.get(x.casefold(), max(readings(x).values(), default=None)) for x in texts]
        for value, row in zip(values, rows, strict=True):
            if value not in (0, 1):
                raise self.error(row, "; give 1/0 or true/false")
        return np.array(values, bool)[codes]

    def numbers(self) -> NDArray[np.float64]:
        values = self.numbers_or_nan()
        if (wrong := ~(abs(values) <= MAX_MAGNITUDE)).any():
            row = int(wrong.argmax())
            remedy = f"rescale to at most {MAX_MAGNITUDE:g}"
            raise self.error(
                row, f"; {remedy if np.isfinite(values[row]) else 'give a finite number'}"
            )
        return values

    def numbers_or_nan(self) -> NDArray[np.float64]:
        """Read the numbers, with NaN for other cells. They must agree on their decimal mark."""
        if self.cells.dtype.kind in "biu" or self.cells.dtype == np.float64:
            return self.cells.astype(np.float64, copy=False)
        if self.cells.dtype.kind == "f":
            return self.cells.astype(str).astype(np.float64)  # 0.1 in float32 is 0.1
        if _are_texts(self.cells):
            return self._parse_texts()
        is_text = np.array([isinstance(cell, str | bytes) for cell in self.cells], bool)
        values = replace(self, cells=np.where(is_text, self.cells, ""))._parse_texts()
        values[~is_text] = list(map(_real, self.cells[~is_text]))
        return values

    def _parse_texts(self) -> NDArray[np.float64]:
        (mark, point_is_decimal), reason = self.style, "as requested"
        expects_point = mark == "." or (mark is None and point_is_decimal)
        if expects_point and (values := _plain_numbers(self.cells)) is not None:
            return values
        texts, codes, rows = self.distinct
        options = list(map(readings, texts))
        for option, row in zip(options, rows, strict=True):
            if mark is None and len(option) == 1:
                (mark,), reason = option, f"as on {self.place(row)}"
            elif mark and option and mark not in option:
                complaint = (
                    f", but the decimal mark is {mark!r} ({reason}); use one mark throughout"
                )
                raise self.error(row, complaint)
        for text, option, row in zip(texts, options, rows, strict=True) if mark is None else ():
            if len(set(option.values())) > 1 and not (point_is_decimal and "." in text):
                name, place = self.origin(row)
                raise InputError(
                    f"{place}: {name} {text!r} could have decimals or thousands; "
                    "name the decimal mark with --decimal point or --decimal comma"
                )
        return np.array([option.get(mark or ".", np.nan) for option in options])[codes]

    def values(self) -> dict[str, NDArray]:
        """Read each row as a number, a truth value or a label. A vector becomes several columns."""
        if self.cells.dtype.kind != "f" and {"true", "false"}.issuperset(
            map(str.casefold, self.distinct.texts)
        ):
            return {self.name: self.flags()}
        if self.cells.dtype.kind == "f" or all(map(readings, self.distinct.texts)):
            numbers = self.numbers_or_nan()
            largest = abs(numbers).max()
            are_ids = largest > _LARGEST_EXACT and all(map(str.isdecimal, self.distinct.texts))
            if largest <= MAX_MAGNITUDE and not are_ids:
                return {self.name: _whole_if_possible(numbers)}
        texts, codes, _ = self.distinct
        if all(text[:1] + text[-1:] in ("()", "[]") for text in texts):
            entries = [text[1:-1].replace(",", " ").split() for text in texts]
            if (vectors := _plain_numbers(entries)) is not None and vectors.size:
                parts = enumerate(vectors[codes].T)
                return {f"{self.name}[{at}]": _whole_if_possible(part) for at, part in parts}
        labels, indices = self.labels()
        return {self.name: np.array(labels)[indices]}


def cell_text(cell: Any) -> str:
    """Spell a cell as a CSV does. A grid position has one spelling, whatever holds it."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    cell = _plain(cell)
    return "" if not isinstance(cell, tuple) and pd.isna(cell) is True else str(cell).strip()


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.floating):
        return float(str(cell))
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return pd.Index([cell])[0]
    if hasattr(cell, "__array__") and not isinstance(cell, np.generic):
        cell = np.asanyarray(cell)
        return None if cell is np.ma.masked else _plain(list(cell) if cell.ndim else cell[()])
    if isinstance(cell, list | tuple):
        return _plain(cell[0]) if len(cell) == 1 else tuple(map(_plain, cell))
    return cell.item() if isinstance(cell, np.generic) else cell


def _real(cell: Any) -> float:
    cell = _plain(cell)
    return float(cell) if isinstance(cell, bool | float) else readings(str(cell)).get(".", math.nan)


def _are_texts(cells: NDArray) -> bool:
    return pd.api.types.infer_dtype(cells, skipna=False) == "string"


def _plain_numbers(texts: Any) -> NDArray[np.float64] | None:
    try:
        values = np.array(texts, np.float64)
    except (TypeError, ValueError):
        return None
    # Python reads 1_2 as 12, but in a log it is a label.
    joined = "".join(np.array(texts, object).ravel())
    return values if (abs(values) <= MAX_MAGNITUDE).all() and "_" not in joined else None


def _whole_if_possible(numbers: NDArray) -> NDArray:
    is_whole = (numbers == numbers.round()).all() and abs(numbers).max() <= _LARGEST_EXACT
    return numbers.astype(np.int64) if is_whole else numbers + 0.0  # no negative zero

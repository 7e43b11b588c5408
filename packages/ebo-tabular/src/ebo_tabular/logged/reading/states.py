"""States that are made of columns: their labels, their values, and finding one again."""

import ast
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ebo_tabular.logged.reading.columns import Column
from ebo_tabular.logged.reading.labels import Labels
from ebo_tabular.logged.reading.numbers import readings
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_theory import InputError


def combine(
    columns: Sequence[Column], features: bool
) -> tuple[tuple[str, ...], dict[str, NDArray], NDArray[np.intp]]:
    """Give the states' labels, each column's value in each state, and each row's state."""
    parts = feature_values(columns, is_strict=features)
    state = pd.DataFrame(parts, copy=False).groupby(list(parts)).ngroup().to_numpy(np.intp)
    firsts = np.unique(state, return_index=True)[1]
    table = {name: values[firsts] for name, values in parts.items()}
    labels = (str(row[0] if len(row) == 1 else row) for row in state_values(table))
    return tuple(labels), table, state


def feature_values(columns: Iterable[Column], is_strict: bool) -> dict[str, NDArray]:
    parts: dict[str, NDArray] = {}
    for column in columns:
        parts |= (values := column.values())
        if next(iter(values.values())).dtype.kind == "U":
            _check_numbers_are_not_mixed(column, is_strict)
    return parts


def _check_numbers_are_not_mixed(column: Column, is_strict: bool) -> None:
    """One stray text among numbers would turn them all into categories."""
    texts, _, rows = column.distinct
    others = [row for text, row in zip(texts, rows, strict=True) if not readings(text)]
    if 0 < len(others) <= len(texts) / 2:
        finding = column.error(others[0], ", but most of its values are numbers")
        # Only whole numbers, such as 0, 1 and 2+, could be meant as categories.
        if is_strict and sum(map(str.isdecimal, texts)) + len(others) < len(texts):
            raise InputError(f"{finding}; give a finite number")
        warnings.warn(f"{finding}; all are read as categories", stacklevel=8)


def state_values(columns: Mapping[str, NDArray]) -> list[tuple]:
    """List each state's values as Python's own types."""
    return list(zip(*(values.tolist() for values in columns.values()), strict=True))


def columns_of(log: Transitions) -> Mapping[str, NDArray]:
    """Give the state's columns. A log that has only labels gives what those spell."""
    if log.state_columns is not None:
        return log.state_columns
    return values_of(log.states, "state")


def action_columns_of(log: Transitions) -> Mapping[str, NDArray]:
    return log.action_columns or values_of(log.actions, "action")


def values_of(labels: Sequence[str], name: str) -> dict[str, NDArray]:
    # Labels such as 0,5 and 1,5 are numbers, but 0,1 and 0,0 may as well be a grid's positions.
    if any("," in label and label[0] not in "([" for label in labels):
        return {name: np.array(labels)}
    return Column.of(name, labels, lambda _: "the log").values()


class StateIndex:
    """This finds a log's states by their label or their columns. Others get further numbers."""

    def __init__(self, log: Transitions) -> None:
        self._log, self._columns = log, log.state_columns or {}
        self._names = list(log.states)

    @property
    def names(self) -> list[str]:
        return self._names if self._columns else self._labels.names

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self._log.states)

    @cached_property
    def _by_values(self) -> dict[tuple, int]:
        return {values: index for index, values in enumerate(state_values(self._columns))}

    @cached_property
    def _categories(self) -> dict[str, Labels]:
        texts = {name: x for name, x in self._columns.items() if x.dtype.kind not in "biuf"}
        return {name: Labels(map(str, np.unique(values))) for name, values in texts.items()}

    @cached_property
    def _numbers(self) -> dict[str, set[float]]:
        return {name: set(values.tolist()) for name, values in self._columns.items()}

    def index(self, cells: Sequence[str], place: str, point_is_decimal: bool = True) -> int:
        if not self._columns:
            return self._labels.index(cells[0], "state", place)
        parts = cells if len(cells) == len(self._columns) else _split(cells[0])
        if len(parts) != len(self._columns):
            raise InputError(
                f"{place}: the state {cells[0][:40]!r} has {len(parts)} values; give one for each "
                f"of {', '.join(self._columns)}"
            )
        named = zip(self._columns, parts, strict=True)
        values = tuple(self._value(name, text, place, point_is_decimal) for name, text in named)
        index = self._by_values.setdefault(values, len(self._names))
        if index == len(self._names):
            self._names.append(f"({', '.join(parts)})")
        return index

    def _value(self, name: str, text: str, place: str, point_is_decimal: bool) -> Any:
        if labels := self._categories.get(name):
            return labels.names[labels.index(text, name, place)]
        # Python counts True as 1, and 4.0 as 4, so every number can be looked up as a float.
        numbers = set(readings({"true": "1", "false": "0"}.get(text.casefold(), text)).values())
        if not numbers:
            raise InputError(f"{place}: {name} is {text[:40]!r}; give a value as the log has them")
        if point_is_decimal and "," not in text:
            return min(numbers, key=abs)
        if len(logged := numbers & self._numbers[name]) > 1:
            raise InputError(
                f"{place}: {name} {text!r} could have decimals or thousands, and the log has both; "
                "write it without a thousands separator, or with a fourth decimal"
            )
        return min(logged or numbers, key=abs)


def _split(text: str) -> list[str]:
    """Split `(4, 'north')`, or `4,north`, into its parts."""
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if isinstance(parts := ast.literal_eval(text), tuple | list):
            return [str(part) for part in parts]
    return [part.strip() for part in text.strip("()[] ").split(",")]

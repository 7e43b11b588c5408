"""Tables that are already in memory: data frames, arrays and lists."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ebo_tabular.logged.reading.header import Header, MissingColumns, Table, locate
from ebo_tabular.logged.reading.numbers import NumberStyle
from ebo_theory import InputError


def memory_table(source: Any, headers: Sequence[Header], decimal: str | None) -> Table:
    names, columns = _named_columns(source, headers)
    try:
        layout = locate(headers, list(map(str, names)), "the header")
    except MissingColumns as missing:
        raise missing.complaint(f"the header {names[:12]}", headers[0]) from None
    cells = {at: _as_array(columns[at], role) for role, at in layout.positions.items()}
    lengths = {role: len(cells[at]) for role, at in layout.positions.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns have the lengths {lengths}; give each one entry per row")
    for at in layout.unused:
        with suppress(InputError):  # a dict may hold more than columns
            if len(other := _as_array(columns[at], "")) in lengths.values():
                cells[at] = other
    return layout.table(cells, "row {}".format, NumberStyle(decimal))


def _named_columns(source: Any, headers: Sequence[Header]) -> tuple[list[Any], list[Any]]:
    if isinstance(source, pd.DataFrame):
        names, columns = list(source.columns), [column for _, column in source.items()]
        # As in the frame's CSV, its index comes first. Mere row numbers add nothing.
        if any(source.index.names) or not source.index.equals(pd.RangeIndex(len(source))):
            levels = [(at, x) for at, x in enumerate(source.index.names) if x not in names]
            names = [name or "" for _, name in levels] + names
            columns = [source.index.get_level_values(at) for at, _ in levels] + columns
        return names, columns
    if hasattr(source, "collect") and not hasattr(source, "__len__"):
        source = source.collect()  # a lazy frame of polars
    fields = source.dtype.names if isinstance(source, np.ndarray) else None
    if fields or isinstance(source, Mapping) or hasattr(source, "columns"):
        names = list(fields or getattr(source, "columns", source))
        return names, [source[name] for name in names]
    if isinstance(source, Iterator):
        source = list(source)
    if isinstance(source, bytes) or not (isinstance(source, Sequence) or np.ndim(source) > 0):
        raise InputError(
            f"cannot read a table from a {type(source).__name__}; give a path, an open file, "
            "a data frame, a dict of columns or a list of rows"
        )
    if len(source) == 0:
        raise InputError("there are no rows; give at least one")
    records = [getattr(row, "_asdict", lambda row=row: row)() for row in source]
    if all(isinstance(record, Mapping) for record in records):
        names = list(dict.fromkeys(name for record in records for name in record))
        return names, [[record.get(name) for record in records] for name in names]
    # Only a bandit's log has a header of three roles.
    short = [header for header in headers if header.required == ("state", "action", "reward")]
    widths = len(source), len(_as_array(source[0], "row 0"))
    is_short = widths[1] == 3 or (widths[0] == 3 and widths[1] not in (4, 5))
    header = short[0] if short and is_short else headers[0]
    optional = [role for role in header.optional if role != "truncated" or role in header.given]
    header = replace(header, optional=tuple(optional))
    columns = _unnamed_columns(source, header)
    names = [header.given.get(role, role) for role in (*header.required, *header.optional)]
    return names[: len(columns)], columns


def _unnamed_columns(source: Any, header: Header) -> list[Any]:
    """Read rows, or else a tuple or list of columns, with the roles in their usual order."""
    widths = range(len(header.required), len(header.required) + len(header.optional) + 1)
    entries = [_as_array(entry, f"row {index}") for index, entry in enumerate(source)]
    may_be_rows = len(entries[0]) in widths
    if len(entries) in widths and not hasattr(source, "shape"):
        # Tuples are rows by custom. Arrays could be either.
        if not may_be_rows:
            return entries
        if hasattr(source[0], "shape") or (isinstance(source, tuple) and type(source[0]) is list):
            raise InputError(
                f"{len(entries)} sequences of {len(entries[0])} could be rows or columns; "
                "give a dict of named columns"
            )
    for index, row in enumerate(entries):
        if not may_be_rows or len(row) != len(entries[0]):
            optional = "".join(f", and optionally {role}" for role in header.optional)
            raise InputError(
                f"row {index} has {len(row)} entries; give every row the same ones: "
                f"{', '.join(header.required)}{optional}"
            )
    return list(zip(*entries, strict=True))


def _as_array(values: Any, name: str) -> NDArray:
    """Keep plain numbers in their own type, and any other cells as objects."""
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        values = values.array
        # A missing value would turn the categories' integers into floats.
        return np.append(np.fromiter(values.categories, object), [None])[values.codes]
    if hasattr(values, "__array__") and not np.ma.isMaskedArray(values):
        array = np.asarray(values)
        # With a missing value, NumPy would round long integers.
        is_rounded = array.dtype.kind == "f" and "Int" in str(getattr(values, "dtype", ""))
        if array.ndim == 1 and array.dtype.kind in "biuf" and not is_rounded:
            return array
        values = values.to_list() if hasattr(values, "to_list") else array[()]
    if isinstance(values, str | bytes) or not (isinstance(values, Sequence) or np.ndim(values)):
        raise InputError(f"{name} is a single {type(values).__name__}; give a sequence")
    return np.fromiter(values, object)

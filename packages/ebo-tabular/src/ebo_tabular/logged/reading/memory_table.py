"""Tables that are already in memory: data frames, arrays and lists.

Their cells become the text that a CSV would hold, so that both give the same result.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ebo_tabular.logged.reading.header import Header, MissingColumns, Table, locate, split_names
from ebo_theory import InputError

_NUMERIC_ROLES = ("reward", "probability")
_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")


def memory_table(source: Any, headers: Sequence[Header]) -> Table:
    names, columns = _named_columns(source, headers)
    texts = [str(name) for name in names]
    try:
        found = locate(headers, texts, "the header")
    except MissingColumns as missing:
        raise missing.complaint(f"the header {names[:12]}", headers[0]) from None
    cells = {role: _as_list(columns[names[at]], role) for role, at in found.items()}
    lengths = {role: len(column) for role, column in cells.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns have the lengths {lengths}; give each one entry per row")
    return Table(list(found), _rows(cells), True, *split_names(texts, found))


def _named_columns(source: Any, headers: Sequence[Header]) -> tuple[list[Any], Any]:
    """The names of the columns, and something that gives a column for its name."""
    if hasattr(source, "collect") and not hasattr(source, "__len__"):
        source = source.collect()  # a lazy frame of polars
    if hasattr(source, "columns"):
        return list(source.columns), source
    if isinstance(source, Mapping):
        return list(source), source
    if isinstance(source, np.ndarray) and source.dtype.names:
        return list(source.dtype.names), source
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
        return names, {name: [record.get(name) for record in records] for name in names}
    # Only a bandit's log has a header of three roles.
    short = [header for header in headers if header.required == ("state", "action", "reward")]
    widths = len(source), len(_as_list(source[0], "row 0"))
    is_short = widths[1] == 3 or (widths[0] == 3 and widths[1] not in (4, 5))
    header = short[0] if short and is_short else headers[0]
    columns = _unnamed_columns(source, header)
    names = [header.given.get(role, role) for role in (*header.required, *header.optional)]
    return names[: len(columns)], dict(zip(names, columns, strict=False))


def _unnamed_columns(source: Any, header: Header) -> list[Any]:
    """Rows, or else a tuple or list of columns, with the roles in their usual order."""
    widths = range(len(header.required), len(header.required) + len(header.optional) + 1)
    entries = [_as_list(entry, f"row {index}") for index, entry in enumerate(source)]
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


def _as_list(values: Any, name: str) -> list[Any]:
    for method in ("to_list", "tolist"):
        if hasattr(values, method):
            values = getattr(values, method)()
            break
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise InputError(f"{name} is a single {type(values).__name__}; give a sequence")
    return list(values)


def _rows(columns: dict[str, list[Any]]) -> Iterator[tuple[str, list[Any]]]:
    readers = [_number if role in _NUMERIC_ROLES else cell_text for role in columns]
    for index, row in enumerate(zip(*columns.values(), strict=True)):
        yield f"row {index}", [read(cell) for read, cell in zip(readers, row, strict=True)]


def cell_text(cell: Any) -> str:
    if type(cell) is int or (type(cell) is float and not math.isnan(cell)):
        return str(cell)
    cell = _plain(cell)
    if type(cell).__name__ in _MISSING_TYPES or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return (
        cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    ).strip()


def _number(cell: Any) -> Any:
    cell = _plain(cell)
    return cell if isinstance(cell, int | float) and abs(cell) < math.inf else str(cell).strip()


def _plain(cell: Any) -> Any:
    """Python's own types for NumPy's, so that a grid position has one spelling."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return _plain(cell[0]) if len(cell) == 1 else tuple(map(_plain, cell))
    return cell

"""Finds a table in CSV text: its delimiter, header and rows."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ebo_tabular.logged.reading.columns import Column
from ebo_tabular.logged.reading.header import Header, Layout, MissingColumns, Table, key, locate
from ebo_tabular.logged.reading.numbers import NumberStyle
from ebo_theory import InputError

MAX_LINES_ABOVE_HEADER = 50
_LONGEST_HEADER = 100_000
_DELIMITERS = ",;\t|"
_CHUNK_ROWS = 20_000


def csv_table(lines: Iterator[str], headers: Sequence[Header], decimal: str | None) -> Table:
    """Read the table below the first line that has the required columns. Blank rows are skipped."""
    misses = []
    for number, line in enumerate(islice(lines, MAX_LINES_ABOVE_HEADER + 1), 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader(
                [line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True
            )
            cells = next(reader, [])
            try:
                layout = locate(headers, cells, f"line {number}")
            except MissingColumns as missing:
                misses.append((len(missing.names), number, missing))
                continue
            rows = _rows(lines, delimiter, list(map(key, cells)), layout, number)
            return _table(rows, layout, NumberStyle(decimal, delimiter == ","))
    required = [headers[0].given.get(role, role) for role in headers[0].required]
    nothing = 0, 1, MissingColumns(required)
    _, closest_line, closest = min(misses, key=lambda miss: miss[:2], default=nothing)
    raise closest.complaint(f"line {closest_line}", headers[0])


def _rows(
    lines: Iterator[str], delimiter: str, keys: list[str], layout: Layout, header_line: int
) -> Iterator[tuple[int, list[str]]]:
    positions = list(layout.positions.values())
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = max(index for index, name in enumerate(keys) if name or index in positions) + 1
    first = positions[0]
    next_line = header_line + 1
    try:
        for cells in reader:
            line, next_line = next_line, header_line + reader.line_num + 1
            if not "".join(cells).strip():
                continue
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                raise InputError(
                    f"line {line} has {len(cells)} cells but the header has {width}; give every "
                    f"row the same columns, and quote any value that holds {delimiter!r}"
                )
            # Logs that were joined end to end repeat their header.
            if cells[first][-1:].casefold() == keys[first][-1:] and (
                [key(cell) for cell in cells[:width]] == keys[:width]
            ):
                continue
            yield line, cells[:width]
    except csv.Error as error:
        raise InputError(f"line {next_line} is not valid CSV ({error}); check its quotes") from None


def _table(rows: Iterator[tuple[int, list[str]]], layout: Layout, style: NumberStyle) -> Table:
    """Gather the columns chunk by chunk, so that the text of a large file is never all held."""
    lines: list[int] = []
    parts: dict[int, list[NDArray]] = defaultdict(list)
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        numbers, cells = zip(*chunk, strict=True)
        lines += numbers
        for at, texts in enumerate(np.array(cells, object).T):
            if at in layout.unused or at in layout.positions.values():
                parts[at].append(_compact(texts, parts[at], style))
    whole = {at: np.empty(0, object) for at in layout.positions.values()}
    whole |= {at: np.concatenate(parts.pop(at)) for at in list(parts)}
    return layout.table(whole, lambda row: f"line {lines[row]}", style)


def _compact(texts: NDArray, earlier: list[NDArray], style: NumberStyle) -> NDArray:
    """Keep each text once. Fractions that are too many to be labels are kept as numbers."""
    if earlier[0].dtype != object if earlier else len(set(texts)) > _CHUNK_ROWS / 2:
        values, filled = np.full(len(texts), np.nan), texts != ""
        with suppress(InputError):  # whoever reads the column names the line
            values[filled] = Column("", texts[filled], lambda _: ("", ""), style).numbers()
            if earlier or (values[filled] % 1).any():
                return values
    codes, distinct = pd.factorize(texts)
    return distinct[codes]

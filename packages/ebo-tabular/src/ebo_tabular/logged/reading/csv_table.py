"""Finds a table in CSV text: its delimiter, header and rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TextIO

from ebo_tabular.logged.reading.header import (
    Header,
    MissingColumns,
    Table,
    key,
    locate,
    split_names,
)
from ebo_theory import InputError

MAX_LINES_ABOVE_HEADER = 50
MAX_LINE_LENGTH = 100_000
_DELIMITERS = ",;\t|"


def csv_table(text: TextIO, headers: Sequence[Header]) -> Table:
    """The table below the first line that has the required columns. Blank rows are skipped."""
    lines = _lines(text)
    misses = []
    for number, line in enumerate(islice(lines, MAX_LINES_ABOVE_HEADER + 1), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            try:
                found = locate(headers, cells, f"line {number}")
            except MissingColumns as missing:
                misses.append((len(missing.names), number, missing))
                continue
            rows = _rows(lines, delimiter, list(map(key, cells)), list(found.values()), number)
            return Table(list(found), rows, delimiter == ",", *split_names(cells, found))
    nothing = (
        0,
        1,
        MissingColumns([headers[0].given.get(role, role) for role in headers[0].required]),
    )
    _, closest_line, closest = min(misses, key=lambda miss: miss[:2], default=nothing)
    raise closest.complaint(f"line {closest_line}", headers[0])


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"line {number} has over {MAX_LINE_LENGTH:,} characters; give one row per line"
            )
        if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
            raise InputError(f"line {number} is not UTF-8 text; save the file as CSV in UTF-8")
        yield line


def _rows(
    lines: Iterator[str], delimiter: str, keys: list[str], positions: list[int], header_line: int
) -> Iterator[tuple[str, list[str]]]:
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
            yield f"line {line}", [cells[position].strip() for position in positions]
    except csv.Error as error:
        raise InputError(f"line {next_line} is not valid CSV ({error}); check its quotes") from None

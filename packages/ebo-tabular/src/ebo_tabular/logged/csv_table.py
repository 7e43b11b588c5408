"""Finds a table in a CSV file: its encoding, delimiter, header and rows."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from ebo_theory import InputError

MAX_LINES_ABOVE_HEADER = 50
MAX_LINE_LENGTH = 100_000
_DELIMITERS = ",;\t|"


class Table(NamedTuple):
    """`rows` yields the first line number and the wanted cells of each row that is not blank."""

    delimiter: str
    columns: list[str]
    rows: Iterator[tuple[int, list[str]]]


@contextmanager
def open_table(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[Table]:
    """Open the table whose header has the `required` columns, in any order and letter case."""
    try:
        with path.open("rb") as binary:
            encoding = json.detect_encoding(binary.peek(4))  # UTF-8, -16 or -32, as for MDP files
            # Keeping undecodable bytes lets a message name their line.
            with io.TextIOWrapper(binary, encoding, "surrogateescape", newline="") as text:
                yield _find_table(_lines(text), required, optional)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeError:
        raise InputError(f"{path} is not valid text; save it as CSV in UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"line {number} has over {MAX_LINE_LENGTH:,} characters; give one row per line"
            )
        if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
            raise InputError(f"line {number} is not UTF-8 text; save the file as CSV in UTF-8")
        yield line


def _key(name: str) -> str:
    """`Next State`, `next-state` and `nextState` all name one column."""
    return re.sub(r"[\W_]", "", name).casefold()


def _find_table(lines: Iterator[str], required: Sequence[str], optional: Sequence[str]) -> Table:
    fewest_missing, closest_line = list(required), 1
    for number, line in enumerate(islice(lines, MAX_LINES_ABOVE_HEADER + 1), 1):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            keys = [_key(cell) for cell in header]
            missing = [name for name in required if _key(name) not in keys]
            if not missing:
                columns = [name for name in chain(required, optional) if _key(name) in keys]
                for name in columns:
                    if keys.count(_key(name)) > 1:
                        raise InputError(f"line {number} has two {name} columns; keep one")
                positions = [keys.index(_key(name)) for name in columns]
                return Table(delimiter, columns, _rows(lines, delimiter, keys, positions, number))
            if len(missing) < len(fewest_missing):
                fewest_missing, closest_line = missing, number
    raise InputError(
        f"line {closest_line} lacks the column {', '.join(fewest_missing)}; "
        f"start the table with a header such as {','.join(required)}"
    )


def _rows(
    lines: Iterator[str], delimiter: str, keys: list[str], positions: list[int], header_line: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = max(index for index, key in enumerate(keys) if key) + 1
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
            if cells[first][-1:].casefold() == keys[first][-1] and (
                [_key(cell) for cell in cells[:width]] == keys[:width]
            ):
                continue
            yield line, [cells[position].strip() for position in positions]
    except csv.Error as error:
        raise InputError(f"line {next_line} is not valid CSV ({error}); check its quotes") from None

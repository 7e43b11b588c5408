"""One way to open a table, wherever the user holds it."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from ebo_tabular.logged.reading.csv_table import csv_table
from ebo_tabular.logged.reading.header import Header, Table
from ebo_tabular.logged.reading.memory_table import memory_table
from ebo_theory import InputError


@contextmanager
def open_table(
    source: Any, headers: Sequence[Header], what: str, decimal: str | None = None
) -> Iterator[Table]:
    """Open a path, open file, data frame or arrays. Errors name the file, or else `what`."""
    is_path = isinstance(source, str | PathLike)
    is_file = is_path or (hasattr(source, "read") and not hasattr(source, "columns"))
    name = source if is_path else getattr(source, "name", what) if is_file else what
    try:
        if is_file:
            yield csv_table(_text(source), headers, decimal)
        else:
            yield memory_table(source, headers, decimal)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}; check the path") from None
    except UnicodeError as error:
        where = f"{name}"
        if isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8":
            where += f": line {len(error.object[: error.end].splitlines())}"
        raise InputError(f"{where} is not UTF-8 text; save the file as CSV in UTF-8") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _text(source: Any) -> TextIO:
    """Read a path, or the rest of the user's file, which stays open."""
    if getattr(source, "closed", False):
        raise InputError("the file is closed; read it inside its `with` block, or give its path")
    content = Path(source).read_bytes() if isinstance(source, str | PathLike) else source.read()
    if isinstance(content, bytes):
        content = content.decode(json.detect_encoding(content))  # UTF-8, -16 or -32
    if "\0" in content:
        line = content.count("\n", 0, content.index("\0")) + 1
        raise InputError(f"line {line} holds a null byte; save the file as CSV in UTF-8")
    # A StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(content.encode()), "utf-8-sig", newline="")

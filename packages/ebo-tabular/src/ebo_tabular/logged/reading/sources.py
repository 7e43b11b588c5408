"""One way to open a table, wherever the user holds it."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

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
        if not is_file:
            yield memory_table(source, headers, decimal)
            return
        with Path(source).open("rb") if is_path else _rest_of(source) as binary:
            encoding = json.detect_encoding(binary.peek(4))  # UTF-8, -16 or -32, as for MDP files
            # Keeping undecodable bytes lets a message name their line.
            with io.TextIOWrapper(binary, encoding, "surrogateescape", newline="") as text:
                yield csv_table(text, headers, decimal)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}; check the path") from None
    except UnicodeError:
        raise InputError(f"{name} is not valid text; save it as CSV in UTF-8") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _rest_of(file: Any) -> io.BufferedReader:
    """Copy the rest of the user's file, so that it stays open."""
    if getattr(file, "closed", False):
        raise InputError("the file is closed; read it inside its `with` block, or give its path")
    content = file.read()
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    return io.BufferedReader(io.BytesIO(content))

"""Files that are whole or absent, never half-written."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ecppo.errors import UsageError


@contextlib.contextmanager
def write_atomically(path: Path, *, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the file into place only once it is on the disk."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as is not None and path.exists():
            path.replace(keep_old_as)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically, or leave it as it was and raise a UsageError that names it."""
    try:
        with write_atomically(path) as file:
            file.write(content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from None


def cache_folder() -> Path:
    """Return the folder for compiled programs and downloads."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ecppo"

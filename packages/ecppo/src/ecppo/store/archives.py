"""Archives of named arrays, which hold no pickle and notice damage."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ecppo.core.arrays import Arrays
from ecppo.migrations.files import upgrade_archive

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def json_array(value: Any) -> np.ndarray:
    return np.array(json.dumps(value).encode())


def write_archive(file: BinaryIO, version: int, arrays: Arrays) -> None:
    # Not savez's allow_pickle, which NumPy before 2.2 would store as one more array.
    assert not any(np.asarray(array).dtype.hasobject for array in arrays.values())
    contents: dict[str, Any] = {"format_version": version, "array_count": len(arrays) + 2}
    contents.update(arrays)
    np.savez(file, **contents)


def read_npz(path: Path) -> Arrays | None:
    """Return the arrays, or None if the file is damaged. NumPy parses none before its checksum."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                if stored.zip is None or stored.zip.testzip() is not None:
                    return None
                return dict(stored)
        except _DAMAGE:
            return None


def read_archive(path: Path) -> Arrays | None:
    """Return the arrays, with "format_version" among them, or None if the file is damaged."""
    if (arrays := read_npz(path)) is None:
        return None
    arrays = upgrade_archive(arrays)
    # No checksum covers the archive's directory, so damage there can hide arrays.
    is_whole = "format_version" in arrays and np.array_equal(
        arrays.get("array_count", 0), len(arrays)
    )
    return arrays if is_whole else None

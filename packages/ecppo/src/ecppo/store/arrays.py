"""Pytrees as named NumPy arrays, and archives of those that hold no pickle."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from ecppo.core.naming import leaf_names
from ecppo.errors import UsageError

Arrays = dict[str, np.ndarray]

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class MismatchError(UsageError):
    """Stored arrays do not fit the pytree that is to hold them."""


def to_arrays(tree: Any) -> Arrays:
    """Host copies of a pytree's leaves, under their stored names."""
    return {
        name: np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        for name, leaf in zip(leaf_names(tree), jax.tree.leaves(tree), strict=True)
    }


def from_arrays(arrays: Arrays, like: Any) -> Any:
    """The inverse of `to_arrays`, for a pytree with the structure and shapes of `like`."""
    names, (wanted, structure) = leaf_names(like), jax.tree.flatten(like)
    leaves = [_leaf(name, arrays.get(name), one) for name, one in zip(names, wanted, strict=True)]
    if unused := sorted(arrays.keys() - set(names)):
        raise MismatchError(f"{unused[0]} is stored, but has no place")
    return jax.tree.unflatten(structure, leaves)


def zeros_for(like: Any) -> Arrays:
    """The arrays of a pytree of zeros with the shapes of `like`."""
    return to_arrays(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like))


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Arrays, seeds: slice | int | None = None) -> Arrays:
    """The inverse of `under`. With `seeds`, only that part of each array's first axis."""
    return {
        name[len(prefix) + 1 :]: array if seeds is None else array[seeds, ...]
        for name, array in arrays.items()
        if f"{name}/".startswith(f"{prefix}/")
    }


def write_archive(file: BinaryIO, version: int, arrays: Arrays) -> None:
    # Not savez's allow_pickle, which NumPy before 2.2 would store as one more array.
    assert not any(np.asarray(array).dtype.hasobject for array in arrays.values())
    contents: dict[str, Any] = {"format_version": version, "array_count": len(arrays) + 2}
    contents.update(arrays)
    np.savez(file, **contents)


def read_npz(path: Path) -> Arrays | None:
    """None if the file is damaged. Checksums come first, so NumPy never parses a damaged array."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                if stored.zip is None or stored.zip.testzip() is not None:
                    return None
                return dict(stored)
        except _DAMAGE:
            return None


def read_archive(path: Path) -> Arrays | None:
    """The arrays, with "format_version" among them. None if the file is damaged."""
    if (arrays := read_npz(path)) is None:
        return None
    arrays.pop("allow_pickle", None)  # Format 1 has it if NumPy 2.0 or 2.1 wrote it.
    # No checksum covers the archive's directory, so damage there can hide arrays.
    is_whole = "format_version" in arrays and np.array_equal(
        arrays.get("array_count", 0), len(arrays)
    )
    return arrays if is_whole else None


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _leaf(name: str, array: Any, wanted: Any) -> Any:
    if array is None:
        raise MismatchError(f"{name} is needed, but is not stored")
    if is_key(wanted):
        array = jax.random.wrap_key_data(array)
    elif array.dtype.kind == "V":  # How NumPy stores bfloat16.
        array = array.view(wanted.dtype)
    if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
        raise MismatchError(
            f"{name} is stored as {array.dtype}{list(array.shape)}, but "
            f"{wanted.dtype}{list(wanted.shape)} is needed"
        )
    return array

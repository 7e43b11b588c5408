"""Checkpoints: one NPZ file of named arrays, replaced atomically, with the one before it kept."""

import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ecppo.errors import UsageError
from ecppo.files import write_atomically

FORMAT_VERSION = 1
LATEST, PREVIOUS = "checkpoint.npz", "checkpoint.previous.npz"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)

Arrays = dict[str, np.ndarray]


def require_known_version(version: Any, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise UsageError(
            f"{path} has format_version {version}, and this ecppo reads {FORMAT_VERSION}; "
            "upgrade ecppo."
        )


def to_arrays(tree: Any, prefix: str) -> Arrays:
    """Host copies of a pytree's leaves, named by their paths. These names are the stored format."""
    return {
        _name(prefix, path): np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(arrays: Arrays, prefix: str, like: Any, seeds: slice | int) -> Any:
    """The part `seeds` of each stored leaf, in a pytree of the structure and shapes of `like`."""

    def restore(path: Any, wanted: Any) -> Any:
        name = _name(prefix, path)
        leaf: Any = arrays[name][seeds] if name in arrays else None
        if leaf is not None and _is_key(wanted):
            leaf = jax.random.wrap_key_data(leaf)
        elif leaf is not None and leaf.dtype.kind == "V":  # How NumPy stores bfloat16.
            leaf = leaf.view(wanted.dtype)
        if leaf is None or (leaf.shape, leaf.dtype) != (wanted.shape, wanted.dtype):
            raise UsageError(
                f"the checkpoint has no {name} of shape {wanted.shape}; the run's environment, "
                "network, critic or optimiser has changed since it was trained."
            )
        return leaf

    return jax.tree.map_with_path(restore, like)


def save(folder: Path, arrays: Arrays) -> None:
    with write_atomically(folder / LATEST, keep_old_as=folder / PREVIOUS) as file:
        header: dict[str, Any] = {"format_version": FORMAT_VERSION, "array_count": len(arrays) + 2}
        np.savez(file, allow_pickle=False, **header, **arrays)


def load(folder: Path, *, set_aside_damaged: bool = False) -> Arrays | None:
    """The newest checkpoint that is whole, or None if none was written."""
    damaged: list[Path] = []
    for path in (folder / LATEST, folder / PREVIOUS):
        try:
            arrays = _read(path)
        except FileNotFoundError:
            continue
        if arrays is None:
            damaged.append(path)
            continue
        for bad in damaged:
            warnings.warn(f"{bad} is damaged; using {path.name}.", stacklevel=1)
            if set_aside_damaged:  # Or the next save would make it the previous checkpoint.
                bad.replace(bad.with_suffix(".damaged"))
        return arrays
    if damaged:
        raise UsageError(
            f"{damaged[0]} is damaged and there is no earlier checkpoint; restore it from a copy, "
            "or train again in a new folder."
        )
    return None


def _read(path: Path) -> Arrays | None:
    """None if the file is damaged."""
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as stored:
                if stored.zip.testzip() is not None:
                    return None
                require_known_version(stored["format_version"].item(), path)
                # No checksum covers the archive's directory, so damage there can hide arrays.
                return dict(stored) if stored["array_count"] == len(stored) else None
        except UsageError:
            raise
        except _DAMAGE:
            return None


def _name(prefix: str, path: Any) -> str:
    return f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}"


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)

"""MDP files, as JSON or NPZ."""

import difflib
import io
import json
import math
import os
import reprlib
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from ebo_theory.environments import PREFIX, gymnasium_mdp
from ebo_theory.inputs import InputError, as_number
from ebo_theory.mdp import MAX_TRANSITION_ENTRIES, MDP, require_mdp

FORMAT_VERSION = 1
MAX_JSON_BYTES = 200_000_000
_REQUIRED_KEYS = ("transitions", "rewards", "gamma")
_KEYS = (*_REQUIRED_KEYS, "policy", "start", "format_version")


def load_mdp(path: str | os.PathLike[str] | IO[Any], *, gamma: float | None = None) -> MDP:
    """Read an MDP from a JSON or NPZ file, whichever its content is.

    Args:
        path: A path or an open file with the keys `transitions`, `rewards`, `gamma`, and
            optionally `policy` and `start`. `gymnasium:ID` names a toy-text environment instead.
        gamma: A discount to use in place of the file's. An environment needs one.

    Returns:
        The validated MDP.

    Raises:
        InputError: If the file cannot be read or holds no valid MDP. It names the entry at fault.
    """
    is_path = isinstance(path, str | os.PathLike)
    if not is_path and not hasattr(path, "read"):
        raise InputError(
            f"cannot load an MDP from a {type(path).__name__}; give a path or an open file, "
            "or pass an environment to gymnasium_mdp"
        )
    name = str(path if is_path else getattr(path, "name", "the file"))
    if is_path and name.startswith(PREFIX):
        if gamma is None:
            raise InputError(f"{name} states no discount; give one with --gamma, such as 0.99")
        return gymnasium_mdp(name, gamma)
    try:
        with _open(path) as file:
            fields = _read_npz(file) if file.peek(2).startswith(b"PK") else _read_json(file)
        _check_version(fields.pop("format_version", FORMAT_VERSION))
        if gamma is not None:
            fields["gamma"] = gamma
        _check_keys(list(fields))
        return MDP(**fields)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}; give a JSON or NPZ file") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _open(source: Any) -> io.BufferedReader:
    if isinstance(source, str | os.PathLike):
        return Path(source).open("rb")
    try:
        content = source.read()
    except ValueError as error:  # closed, or opened with the wrong encoding
        raise InputError(f"{error}; give its path, or open it with mode 'rb'") from None
    return io.BufferedReader(io.BytesIO(content.encode() if isinstance(content, str) else content))


def save_mdp(mdp: MDP, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write an MDP to a file that `load_mdp` reads back exactly.

    Args:
        mdp: The MDP.
        path: Its suffix chooses the format: `.json` or `.npz`.
        overwrite: Whether an existing file may be replaced.

    Raises:
        InputError: If the suffix is unknown, the file exists, or it cannot be written.
    """
    require_mdp(mdp)
    path = Path(path)
    if path.suffix.lower() not in (".json", ".npz"):
        raise InputError(f"{path}: unknown format; end the name with .json or .npz")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass overwrite=True")
    content = _encode(mdp, path.suffix.lower())
    # A failed write must leave neither half a file nor a damaged earlier one.
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; choose a folder you can write to") from None
    finally:
        if partial.exists():
            partial.unlink()


def _encode(mdp: MDP, suffix: str) -> bytes:
    fields: dict[str, Any] = {"format_version": FORMAT_VERSION}
    fields |= {key: value for key, value in vars(mdp).items() if value is not None}
    if suffix == ".npz":
        buffer = io.BytesIO()
        np.savez(buffer, **fields)
        return buffer.getvalue()
    content = json.dumps(fields, default=np.ndarray.tolist).encode() + b"\n"
    _check_json_size(len(content))
    return content


def _check_json_size(num_bytes: int) -> None:
    if num_bytes > MAX_JSON_BYTES:
        raise InputError(f"JSON is limited to {MAX_JSON_BYTES:,} bytes; use NPZ for this MDP")


def _read_json(file: IO[bytes]) -> dict[str, Any]:
    if file.seekable():
        _check_json_size(file.seek(0, os.SEEK_END))
        file.seek(0)
    content = file.read(MAX_JSON_BYTES + 1)  # a pipe does not report its size
    _check_json_size(len(content))
    if not content.strip():
        raise InputError(f"the file is empty; give {', '.join(_REQUIRED_KEYS)} as JSON or NPZ")
    try:
        fields = json.loads(content, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 12].partition("\n")[0]
        raise InputError(
            f"not valid JSON at line {error.lineno}, column {error.colno}, near {found!r} "
            f"({error.msg}); give one object, with double quotes and no comments or trailing commas"
        ) from None
    except (ValueError, RecursionError):
        raise InputError("cannot be decoded; save it as UTF-8 JSON or as NPZ") from None
    if not isinstance(fields, dict):
        raise InputError(f"expected one JSON object with the keys {', '.join(_REQUIRED_KEYS)}")
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"the key {reprlib.repr(key)} appears twice; keep one")
        fields[key] = value
    return fields


def _read_npz(file: IO[bytes]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = _without_repeats([(n.removesuffix(".npy"), n) for n in archive.namelist()])
            # Unknown members stay unread: their names are enough for the error.
            return {
                key: _read_member(archive, key, member) if key in _KEYS else None
                for key, member in members.items()
            }
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # Each decompressor, and NumPy's header parser, reports damage with a type of its own.
        raise InputError("not a readable NPZ file; write it again with numpy.savez") from error


def _read_member(archive: zipfile.ZipFile, key: str, member: str) -> np.ndarray:
    """Check the header first: a small compressed file can describe a huge array."""
    npy = np.lib.format
    with archive.open(member) as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.kind not in "iuf":
            raise InputError(f"{key} holds values of type {dtype}; save it as floats, or omit it")
        if math.prod(shape) > MAX_TRANSITION_ENTRIES:
            raise InputError(
                f"{key} has shape {shape}, past the limit of {MAX_TRANSITION_ENTRIES:,} entries; "
                "use a smaller MDP"
            )
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _check_version(value: Any) -> None:
    version = as_number("format_version", value, minimum=1)
    if version > FORMAT_VERSION:
        raise InputError(
            f"format_version is {version:g}, and this release reads {FORMAT_VERSION}; "
            "upgrade ebo-theory"
        )


def _check_keys(keys: list[str]) -> None:
    for key in keys:
        if key not in _KEYS:
            close = difflib.get_close_matches(key.lower(), _KEYS, n=1)
            remedy = f"did you mean '{close[0]}'?" if close else f"use only {', '.join(_KEYS)}"
            raise InputError(f"unknown key {reprlib.repr(key)}; {remedy}")
    for key in _REQUIRED_KEYS:
        if key not in keys:
            raise InputError(f"the key '{key}' is missing; give {', '.join(_REQUIRED_KEYS)}")

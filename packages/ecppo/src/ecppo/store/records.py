"""run.json: a run's settings, status and provenance."""

import contextlib
import functools
import importlib.metadata
import json
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pydantic

from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.migrations.files import RUN_FORMAT, NewerFormatError, upgrade_record

RUN_FILE = "run.json"


class _Record(pydantic.BaseModel, defer_build=True, strict=True):
    """The entries that are read back."""

    status: Literal["running", "stopped", "finished"]
    updates_done: pydantic.NonNegativeInt
    earlier_steps: list[int]
    compile_seconds: float
    backend: dict[str, str]
    versions: dict[str, str]
    env_versions: dict[str, str]
    init_digest: str | None
    signature: str | None
    started_in_format: int
    config: dict[str, Any]
    spaces: dict[str, Any]


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("ecppo", "ecppo-kernels", "jax", "jaxlib", "flax", "optax", "gymnax", "gymnasium"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def write_record(folder: Path, record: dict[str, Any]) -> None:
    with write_atomically(folder / RUN_FILE) as file:
        file.write(json.dumps({"format_version": RUN_FORMAT} | record, indent=2).encode() + b"\n")


def read_record(folder: Path) -> dict[str, Any]:
    """Read run.json, and upgrade it to today's format."""
    path = folder / RUN_FILE
    if not path.is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
    with reporting_damage(path):
        record = upgrade_record(json.loads(path.read_bytes()), path)
        _Record.model_validate(record)
        return record


@contextlib.contextmanager
def reporting_damage(path: Path, remedy: str = "restore it from a copy") -> Iterator[None]:
    """Report an error in parsing the contents of `path` as damage to that file."""
    try:
        yield
    except NewerFormatError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, pydantic.ValidationError):
            fault = error.errors()[0]
            cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        raise UsageError(f"{path} is damaged ({cause}); {remedy}.") from None

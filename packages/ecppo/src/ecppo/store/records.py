"""run.json: a run's settings, status and provenance."""

import functools
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any, Literal

import pydantic

from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.store.migrations import RUN_FORMAT, upgrade_record, upgrade_settings

RUN_FILE = "run.json"


class _Record(pydantic.BaseModel, defer_build=True, strict=True):
    """The entries that are read back."""

    status: Literal["running", "stopped", "finished"]
    updates_done: pydantic.NonNegativeInt
    earlier_steps: list[int]
    compile_seconds: float
    backend: dict[str, str]
    versions: dict[str, str]
    config: dict[str, Any]
    spaces: dict[str, Any]


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("ecppo", "ecppo-kernels", "jax", "jaxlib", "flax", "optax", "gymnax", "gymnasium"):
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found


def write_record(folder: Path, record: dict[str, Any]) -> None:
    with write_atomically(folder / RUN_FILE) as file:
        file.write(json.dumps({"format_version": RUN_FORMAT} | record, indent=2).encode() + b"\n")


def read_record(folder: Path) -> dict[str, Any]:
    """In today's format, whichever it was written in."""
    path = folder / RUN_FILE
    if not path.is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
    try:
        record = upgrade_record(json.loads(path.read_bytes()), path)
        _Record.model_validate(record)
    except UsageError:
        raise
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise damaged(path, f"{fault['loc'][0]}: {fault['msg']}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None
    return record | {"config": upgrade_settings(record["config"])}


def damaged(path: Path, cause: object) -> UsageError:
    return UsageError(f"{path} is damaged ({cause}); restore it from a copy.")

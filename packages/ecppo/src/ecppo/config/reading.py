"""Settings are gathered from a call and a TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import webencodings

from ecppo.envs.make import vector_size
from ecppo.errors import UsageError


def gather(env: Any, file: str | Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a file's settings with a call's, which take precedence."""
    if not isinstance(file, str | Path | None):
        raise UsageError("config is the path of a TOML file; pass other settings as keywords.")
    given = {**settings, **({} if env is None else {"env": env})}
    gathered = merge({} if file is None else read_toml(file), given)
    if (size := vector_size(gathered.get("env"))) is not None:
        gathered.setdefault("num_envs", size)  # A vector brings its own.
        if gathered.get("seeds", 1) != 1:
            raise UsageError(
                "a vector environment object can serve one seed only; for more seeds, name the "
                "environment or pass a factory."
            )
    return gathered


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings so that later layers win. Tables, such as env_args, are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            both_tables = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
            merged[name] = {**merged[name], **value} if both_tables else value
    return merged


def read_toml(path: str | Path) -> dict[str, Any]:
    """Read settings from a TOML file. Top-level keys may have hyphens, as flags do."""
    try:
        text, _ = webencodings.decode(Path(path).expanduser().read_bytes(), "utf-8", "strict")
        table = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise UsageError(f"{path} has a key twice, with - and with _; keep one.")
    return settings

"""Tells the environments that any file may name from those that need the user's trust."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import parse_env_id

from ecppo.envs.names import EXTRAS

_OWN_PACKAGES = ("gymnasium", "ale_py")
# No dot, slash or colon, so neither a path, an address nor a module.
_WORDS = re.compile(r"[\w -]*")
_PLACES = re.compile(r"(^|_)(file|path|dir|directory|folder|root|url)(name)?s?($|_)", re.IGNORECASE)


def is_built_in(name: str) -> bool:
    """Say whether making the environment `name` runs only code of the supported libraries."""
    library, colon, rest = name.partition(":")
    if library != "gymnasium":
        return not colon or library in EXTRAS
    if ":" in rest:  # Gymnasium would import the module before the colon.
        return False
    try:
        wanted = parse_env_id(rest)[:2]
    except gymnasium.error.Error:
        return True  # Gymnasium refuses it in its own words.
    # Without a version, Gymnasium takes the latest.
    entries = [e for e in gymnasium.registry.values() if (e.namespace, e.name) == wanted]
    return all(_package_of(entry.entry_point) in _OWN_PACKAGES for entry in entries)


def are_plain(args: Any) -> bool:
    """Say whether a constructor's `args` hold only numbers and words, and name no file."""
    if isinstance(args, Mapping):
        return all(
            are_plain([name, value]) and not _PLACES.search(name) for name, value in args.items()
        )
    if isinstance(args, list):
        return all(map(are_plain, args))
    return not isinstance(args, str) or bool(_WORDS.fullmatch(args))


def _package_of(entry_point: Any) -> str:
    name = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    return re.split("[.:]", name or "")[0]

"""Environment names, and the libraries behind them."""

import contextlib
import importlib
import io
from collections.abc import Collection
from types import ModuleType
from typing import Any

from ecppo.errors import UsageError, suggest

JAX_SUITES = ("brax", "jumanji", "navix", "craftax")
EXTRAS = ("envpool", *JAX_SUITES)
"""Each is a prefix of names, a module, an extra of this package and an adapter."""
_MOST_LISTED = 40


def canonical_name(name: str) -> str:
    """Return a gymnax name as registered, given in any case and with or without its suffix."""
    if ":" in name:
        return name
    import gymnax  # Here, since it is slow to import and brings in matplotlib.

    known: list[str] = gymnax.registered_envs
    if name in known:
        return name
    matches = [
        full for full in known if name.lower() in (full.lower(), full.rsplit("-", 1)[0].lower())
    ]
    if len(matches) == 1:
        return matches[0]
    if name.lower().endswith((".csv", ".tsv", ".npz")):
        raise UsageError(f"{name!r} is no environment. To learn from a log, give it as --data.")
    raise UsageError(
        f"unknown environment {name!r}. {suggest(name, known)} "
        f"For another library's, write gymnasium:ID, {':ID, '.join(EXTRAS)}:ID; for your own, "
        "module:factory."
    )


def require_known(library: str, name: str, known: Collection[str]) -> None:
    """Raise a UsageError that offers the closest names, unless `library` has `name`."""
    if name not in known:
        advice = suggest(name, known)
        if len(known) > _MOST_LISTED and advice.startswith("Choose"):
            advice = f"It has {len(known)}, such as {next(iter(known))}."
        raise UsageError(f"{library} has no environment {name!r}. {advice}")


def import_library(module: str, extra: str) -> ModuleType:
    """Import an optional library, or raise a UsageError with the command that installs it."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # Brax prints, which would spoil --json.
            return importlib.import_module(module)
    except (ImportError, AttributeError) as error:  # The second comes of versions that clash.
        raise UsageError(
            f"cannot import {module} ({error}). Install it with: pip install 'ecppo[{extra}]'"
        ) from error


def library_of(env: Any) -> str | None:
    """Name the optional library that defines the class of `env`, or one that it extends."""
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    return next((library for library in EXTRAS if library in packages), None)

"""Keeps compiled programs on disk."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from ecppo.files import cache_folder

_UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def enable_persistent_cache() -> None:
    """Turn on JAX's disk cache. It is global, so only commands and their workers call this."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = cache_folder() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home folder only costs time.
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
        drop_unreadable_entries(folder)


def drop_unreadable_entries(folder: Path) -> None:
    """Delete the cache entries that JAX cannot read, since it never replaces a file that exists.

    JAX's warning names only the function, so all entries of that name go.
    """
    show = warnings.showwarning

    def repair(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if (match := re.match(_UNREADABLE, str(message))) is None:
            show(message, *arguments, **keywords)
            return
        for entry in folder.glob(f"{match[1]}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = repair

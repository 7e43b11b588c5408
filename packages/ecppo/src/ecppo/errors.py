"""The exception for mistakes that the caller can correct."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad input. The message names the value and the remedy; the command line exits with 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known names closest to `name`, or all of them."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=2, cutoff=0.7)
    if close:
        return f"Did you mean {' or '.join(by_lower[option] for option in close)}?"
    return f"Choose from: {', '.join(by_lower.values()) or '(none)'}."

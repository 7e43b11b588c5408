"""The exception for mistakes that the caller can correct."""

import difflib
import sys
from collections.abc import Callable, Iterable


class UsageError(ValueError):
    """Bad input. The message names the value and the remedy; the command line exits with 2."""


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command, with a message in place of a traceback for bad input (2) or Ctrl-C (130)."""
    try:
        return command() or 0
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known names closest to `name`, or all of them."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=2, cutoff=0.7)
    if close:
        return f"Did you mean {' or '.join(by_lower[option] for option in close)}?"
    return f"Choose from: {', '.join(by_lower.values()) or '(none)'}."

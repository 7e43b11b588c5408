"""The exception for mistakes that the caller can correct."""

import contextlib
import difflib
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any


class UsageError(ValueError):
    """Bad input. The message names the value and the remedy; the command line exits with 2."""


@contextlib.contextmanager
def prefix_errors(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 80
        self.maxlist = self.maxtuple = self.maxdict = 8
        self.maxlevel = 3

    def repr_instance(self, value: Any, level: int) -> str:
        text, shape = super().repr_instance(value, level), getattr(value, "shape", None)
        is_array = isinstance(shape, tuple) and hasattr(value, "__len__")
        if is_array and ("\n" in text or "..." in text):
            return f"<{type(value).__name__} of shape {list(value.shape)}>"
        return " ".join(text.split())


def shown(value: Any) -> str:
    """Return a value's `repr` on one short line for a message, even if it is a data frame."""
    return _Brief().repr(value)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known names closest to `name`, or all of them."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=2, cutoff=0.7)
    if close:
        return f"Did you mean {' or '.join(by_lower[option] for option in close)}?"
    return f"Choose from: {', '.join(by_lower.values()) or '(none)'}."

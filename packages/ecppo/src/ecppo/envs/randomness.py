"""Notices draws from the global random generators, which a run's seed does not fix."""

import contextlib
import random
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np


def global_state() -> tuple[Any, ...]:
    """Return a value that changes whenever `np.random` or `random` is drawn from."""
    state: Any = np.random.get_state(legacy=False)  # noqa: NPY002
    words = [np.asarray(part).tobytes() for part in state["state"].values()]
    return words, state["has_gauss"], random.getstate()


@contextlib.contextmanager
def keeping_global_state() -> Iterator[None]:
    """Undo the draws from `np.random` and `random` that are made inside."""
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)


def warn_of_global_draws(remedy: str) -> None:
    """Say that an environment drew from them; `remedy` says what to draw from instead."""
    warnings.warn(
        "The environment draws from the global np.random or random, so the seed does not fix it, "
        f"and a run cannot be repeated or resumed exactly. {remedy}",
        stacklevel=1,
    )

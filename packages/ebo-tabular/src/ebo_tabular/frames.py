"""Results as data frames, from whichever library the user has."""

import importlib
from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from ebo_theory import InputError

FrameLibrary = Literal["pandas", "polars"]


def to_frame(columns: Mapping[str, ArrayLike], library: FrameLibrary) -> Any:
    if library not in ("pandas", "polars"):
        raise InputError(f"library is {library!r}; choose 'pandas' or 'polars'")
    try:
        return importlib.import_module(library).DataFrame(dict(columns))
    except ImportError:
        raise InputError(f"a data frame needs {library}; run: pip install {library}") from None

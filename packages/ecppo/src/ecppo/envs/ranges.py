"""Finds discrete observations outside their space, which one-hot would turn into all zeros."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError


def out_of_range(spaces: Spaces, observations: Any) -> Any:
    """Return for each one-hot integer a value that is outside its range, or else -inf.

    Observations may have any leading axes. They stay in NumPy unless they are traced.
    """
    parts, found = spaces.parts_by_path(observations, "an observation"), []
    xp: Any = jnp if any(isinstance(x, jax.core.Tracer) for x in parts.values()) else np
    for path, ranges in spaces.integer_ranges().items():
        sizes, starts = np.array(ranges).T
        values = xp.asarray(parts[path], np.float32).reshape(-1, len(ranges))
        fits = (values >= starts) & (values < starts + sizes) & (values == xp.floor(values))
        found.append(xp.where(fits, -np.inf, values).max(axis=0, initial=-np.inf))
    return xp.concatenate(found)


def out_of_range_error(spaces: Spaces, found: np.ndarray) -> UsageError | None:
    """Make the error for what `out_of_range` found, if it found anything."""
    if not (is_outside := found != -np.inf).any():
        return None
    places = [
        (f"{path}[{index}]" if len(ranges) > 1 else path, size, start)
        for path, ranges in spaces.integer_ranges().items()
        for index, (size, start) in enumerate(ranges)
    ]
    name, size, start = places[is_outside.argmax()]
    return UsageError(
        f"observation{name} is {found[is_outside.argmax()]:g}, but its discrete space holds only "
        f"{start} to {start + size - 1}. Correct the observation or the space."
    )


def require_in_range(spaces: Spaces, observations: Any) -> None:
    """Raise a UsageError for a discrete observation outside its space, unless it is traced."""
    if spaces.integer_ranges():
        found = out_of_range(spaces, observations)
        if isinstance(found, np.ndarray) and (error := out_of_range_error(spaces, found)):
            raise error

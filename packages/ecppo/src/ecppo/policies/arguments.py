"""Checks what a caller hands to a Policy or a Learner."""

import contextlib
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError


def broadcast_leading(array: Any, leading: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    """Broadcast `array` to the `leading` axes. Raise a ValueError unless it ends in `shape`."""
    if np.shape(array)[np.ndim(array) - len(shape) :] != shape:
        raise ValueError
    return (np if isinstance(array, np.ndarray) else jnp).broadcast_to(array, (*leading, *shape))


def flat_features(spaces: Spaces, observations: Any, flatten: Any = None) -> Any:
    """Flatten an array of plain numbers in NumPy, which is quick, and others as `spaces` does."""
    shape, is_encoded = spaces.shapes, spaces.categories or spaces.one_hot or spaces.bytes_kept
    if type(observations) is np.ndarray and isinstance(shape, list) and not is_encoded:
        leading = observations.shape[: observations.ndim - len(shape)]
        if observations.shape == (*leading, *shape) and observations.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                return observations.astype(np.float32).reshape(*leading, math.prod(shape))
    return (flatten or spaces.flatten)(observations)


def checked_mask(spaces: Spaces, mask: Any, observations: Any, leading: tuple[int, ...]) -> Any:
    """Return the given mask, or else the one inside the observations, or None without masks."""
    if mask is None and (mask := spaces.mask_of(observations)) is not None:
        mask |= ~mask.any(axis=-1, keepdims=True)  # A dead end, such as a trapped snake's.
    if mask is None:
        if spaces.masked:
            raise UsageError("this policy was trained with action masks; pass mask=... too.")
        return None
    if not spaces.masked:
        raise UsageError("this policy was trained without action_mask, so it takes no mask.")
    size = spaces.actions.size
    allowed = broadcast_leading(flat_mask(mask, leading, size) != 0, leading, (size,))
    if not isinstance(allowed, jax.core.Tracer):
        starts = np.cumsum([0, *getattr(spaces.actions, "sizes", ())[:-1]])
        if not np.logical_or.reduceat(np.asarray(allowed), starts, axis=-1).all():
            raise UsageError("the mask bars every action of a choice; allow at least one.")
    return allowed


def flat_mask(mask: Any, leading: tuple[int, ...], size: int) -> Any:
    """Flatten a mask to [..., size] from any shape, or from one array for each choice."""
    with contextlib.suppress(ValueError, TypeError):
        parts = _choices(mask)
        if sum(part.shape[-1] for part in parts if part.ndim) != size:  # A list of whole masks.
            parts = [_as_array(mask)]
        xp = np if all(isinstance(part, np.ndarray) for part in parts) else jnp
        array = xp.concatenate(parts, axis=-1)
        for axis in reversed(range(array.ndim)):
            if math.prod(array.shape[axis:]) == size:
                flat = array.reshape(*array.shape[:axis], size)
                with contextlib.suppress(ValueError):
                    broadcast_leading(flat, leading, (size,))
                    return flat
    raise UsageError(f"mask must have {size} entries for each observation.")


def _choices(mask: Any) -> list[Any]:
    if isinstance(mask, tuple | list) and any(isinstance(x, tuple) or np.ndim(x) for x in mask):
        return [a for x in mask for a in (_choices(x) if isinstance(x, tuple) else [_as_array(x)])]
    return [_as_array(mask)]


def _as_array(value: Any) -> Any:
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    array = jnp.asarray(value) if is_traced else np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError
    return array


def checked_rows(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return a float32 copy of finite numbers of this shape, with a row for each environment."""
    try:
        if (array := np.asarray(value)).dtype.kind not in "biuf":
            raise TypeError
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    except (ValueError, TypeError):
        raise UsageError(
            f"{name} must be numbers of shape {list(shape)}, with a row for every environment."
        ) from None
    if array.shape != shape:
        raise UsageError(
            f"{name} must have shape {list(shape)} for num_envs={shape[0]}, not "
            f"{list(array.shape)}."
        )
    _require(name, np.isfinite(array), array, "finite in float32")
    return array


def checked_flags(name: str, value: Any, count: int) -> np.ndarray:
    with contextlib.suppress(ValueError):
        if (flags := np.asarray(value)).dtype == bool and flags.shape == (count,):
            return flags
    array = checked_rows(name, value, (count,))
    _require(name, (array == 0) | (array == 1), array, "true or false")
    return array != 0


def checked_observations(name: str, spaces: Spaces, observations: Any, count: int) -> Any:
    """Return a NumPy copy of each environment's observation, laid out as `spaces.shapes`."""
    parts, ranges = spaces.parts_by_path(observations, name), spaces.integer_ranges()
    for path, shape in spaces.shapes_by_path().items():
        parts[path] = part = checked_rows(name + path, parts[path], (count, *shape))
        if path in ranges:
            sizes, starts = np.array(ranges[path]).T
            numbers = part.reshape(count, -1)
            is_valid = (numbers >= starts) & (numbers < starts + sizes) & (numbers % 1 == 0)
            _require(name + path, is_valid, numbers, "in the discrete space")
        elif spaces.bytes_kept or path in spaces.byte_parts:
            _require(name + path, (part >= 0) & (part <= 255), part, "bytes")
    return spaces.nest(parts)


def _require(name: str, is_valid: np.ndarray, array: np.ndarray, what: str) -> None:
    if not is_valid.all():
        place = tuple(np.argwhere(~is_valid)[0])
        raise UsageError(f"{name} must be {what}, but env {place[0]} has {array[place]:g}.")

"""Conversion of users' values to float64, with errors that name the entry at fault."""

import math
import numbers
import reprlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Seed: TypeAlias = int | np.random.Generator

# Wide enough for float32 rows, and narrow enough to catch a mistyped digit.
ROW_SUM_TOLERANCE = 1e-5
_MAX_NESTING = 8


class InputError(ValueError):
    """A value or file that cannot be used. The message names it and gives the remedy."""


def entry_name(name: str, index: Any) -> str:
    return name + "".join(f"[{position}]" for position in index)


def as_number(name: str, value: Any, *, minimum: float = -math.inf) -> float:
    if isinstance(value, bool | str | bytes | list | tuple) or value is None:
        raise InputError(f"{name} is {reprlib.repr(value)}; give one number, without quotes")
    array = as_array(name, value)
    if array.ndim:
        raise InputError(f"{name} has shape {array.shape}; give one number")
    if array < minimum:
        raise InputError(f"{name} is {float(array):g}; give a number of at least {minimum:g}")
    return float(array)


def as_count(name: str, value: Any, *, minimum: int = 1, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} is {reprlib.repr(value)}; give a whole number")
    count = int(value)
    if count < minimum:
        raise InputError(f"{name} is {count}; give at least {minimum}")
    if count > maximum:
        raise InputError(f"{name} is {count}; give at most {maximum:,}")
    return count


def as_discount(value: Any) -> float:
    gamma = as_number("gamma", value)
    if not 0 <= gamma < 1:
        raise InputError(f"gamma is {gamma}; give a discount with 0 <= gamma < 1, such as 0.99")
    return gamma


def as_generator(seed: Seed) -> np.random.Generator:
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(as_count("seed", seed, minimum=0))


def as_array(name: str, value: Any) -> Array:
    """Return `value` as finite float64, copying only where its type requires it."""
    if isinstance(value, list | tuple):
        _nested_shape(name, value, depth=0)
    raw = np.asarray(value)
    if raw.dtype.kind not in "iuf" and not isinstance(value, list | tuple | int):
        raise InputError(f"{name} holds values of type {raw.dtype}; give real numbers")
    try:
        array = raw.astype(np.float64, copy=False)
    except OverflowError:
        raise InputError(f"{name} holds a number too large for float64; rescale it") from None
    finite = np.isfinite(array)
    if not finite.all():
        index = np.unravel_index(finite.argmin(), array.shape)
        raise InputError(f"{entry_name(name, index)} is {array[index]}; give a finite number")
    return array


def _nested_shape(name: str, value: Any, depth: int) -> tuple[int, ...]:
    """Walk nested lists: NumPy would read true as 1, and cannot say which row is short."""
    if not isinstance(value, list | tuple):
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            return ()
        if hasattr(value, "shape"):
            return as_array(name, value).shape
        raise InputError(f"{name} is {reprlib.repr(value)}; give a number, without quotes")
    if depth > _MAX_NESTING:
        raise InputError(f"{name} is nested too deeply; give a table of numbers")
    if set(map(type, value)) <= {int, float}:
        return (len(value),)
    shapes = [_nested_shape(f"{name}[{i}]", item, depth + 1) for i, item in enumerate(value)]
    for position, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise InputError(
                f"{name}[{position}] has shape {shape} but {name}[0] has shape {shapes[0]}; "
                "give every row the same length"
            )
    return (len(value), *shapes[0])


def as_distributions(name: str, array: Array) -> Array:
    """Return a copy of `array` whose last axis sums to 1, forgiving only rounding."""
    outside = (array < 0) | (array > 1e6)
    if outside.any():
        index = np.unravel_index(outside.argmax(), array.shape)
        raise InputError(
            f"{entry_name(name, index)} is {array[index]:g}; give a probability from 0 to 1"
        )
    sums = array.sum(axis=-1)
    errors = np.abs(sums - 1)
    if errors.max() > ROW_SUM_TOLERANCE:
        index = np.unravel_index((errors > ROW_SUM_TOLERANCE).argmax(), errors.shape)
        remedy = "for a terminal state, use a self-loop with reward 0"
        if sums[index] > 0 or array.ndim != 3:
            remedy = "correct the row, or divide it by its sum"
        raise InputError(f"{entry_name(name, index)} sums to {sums[index]:.8g}, not 1; {remedy}")
    # Rows that are right to float64 rounding stay as they are, so files round-trip exactly.
    rounding = array.shape[-1] * np.finfo(np.float64).eps
    return array / np.where(errors > rounding, sums, 1.0)[..., None]


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def as_samples(name: str, value: Any, table_shape: tuple[int, ...] | None = None) -> Array:
    samples = as_array(name, value)
    if samples.ndim != 3 or samples.size == 0 or table_shape not in (None, samples.shape[1:]):
        table = ", ".join(map(str, table_shape or "SA"))
        raise InputError(f"{name} has shape {samples.shape}; expected samples [N, {table}]")
    return samples

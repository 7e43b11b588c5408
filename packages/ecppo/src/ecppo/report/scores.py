"""Reduces learning curves, [..., updates], to one number each."""

import math
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Metric = Literal["recent_return", "last_return"]
"""The curves that can be scored. The second is the paper's."""


def curve_mean(curves: np.ndarray) -> np.ndarray:
    """Return the area under each curve by the trapezoidal rule, divided by its length."""
    intervals = curves.shape[-1] - 1
    return np.trapezoid(curves, axis=-1) / intervals if intervals else curves[..., 0]


def final(curves: np.ndarray) -> np.ndarray:
    """Return the mean over the last tenth of each curve."""
    return curves[..., -math.ceil(curves.shape[-1] / 10) :].mean(axis=-1)


def smoothed(curves: np.ndarray) -> np.ndarray:
    """Smooth as the paper does: point k is the mean of updates k to k + budget // 100 - 1."""
    width = max(1, curves.shape[-1] // 100)
    return mean_of_present(sliding_window_view(curves, width, axis=-1), axis=-1)


def mean_of_present(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the mean without the NaNs, which stand for updates in which no episode ended."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.sum(~np.isnan(values), axis)


def standard_error(values: np.ndarray) -> np.ndarray:
    """Return the mean's standard error over the first axis, or NaN for under two non-NaNs."""
    count = np.sum(~np.isnan(values), axis=0)
    squares = np.nansum((values - mean_of_present(values, axis=0)) ** 2, axis=0)
    with np.errstate(invalid="ignore"):
        return np.sqrt(squares / (count * (count - 1)))

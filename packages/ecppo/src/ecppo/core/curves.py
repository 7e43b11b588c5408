"""A study stores its learning curves smoothed and rounded."""

from collections.abc import Mapping

import numpy as np

# Bits kept of float32's 23: a relative error of at most 6.2e-5 for returns, and 0.2% otherwise.
MANTISSA_BITS = {
    "recent_return": 13,
    "last_return": 13,
    "episode_return": 13,
    "clip_scale": 8,
    "uncertainty": 8,
}


def recent_returns(means: np.ndarray, counts: np.ndarray, window: int) -> np.ndarray:
    """Return each update's mean over the latest `window` episodes, rounded up to whole updates.

    Until so many have ended it is the mean of the first ones, since neither 0 nor the few shortest
    episodes say how well the agent began. It is NaN for a seed that ended none.

    Args:
        means: The mean return of the episodes that ended in each update, [seeds, updates].
        counts: Their number.
        window: The number of episodes.
    """
    counts = np.where(np.isnan(means), 0, np.nan_to_num(counts)).astype(np.float64)
    padding = (0, 0), (1, 0)
    ended = np.pad(counts.cumsum(axis=1), padding)
    totals = np.pad((np.where(counts > 0, means, 0) * counts).cumsum(axis=1), padding)
    curves = np.full(counts.shape, np.nan)
    for curve, number, total in zip(curves, ended, totals, strict=True):
        if enough := min(window, number[-1]):
            stops = np.maximum(np.arange(1, len(number)), np.searchsorted(number, enough))
            starts = np.searchsorted(number, number[stops] - enough, side="right") - 1
            curve[:] = (total[stops] - total[starts]) / (number[stops] - number[starts])
    return curves


def compact(metrics: Mapping[str, np.ndarray], num_envs: int = 1) -> dict[str, np.ndarray]:
    """Return the metrics that a study keeps, rounded so that they compress well."""
    means = np.asarray(metrics["episode_return"], np.float64)
    undeclared, counts = np.full(means.shape, np.nan), metrics.get("episodes")
    recent = recent_returns(
        means, np.full(means.shape, num_envs) if counts is None else counts, num_envs
    )
    metrics = {**metrics, "recent_return": recent}
    rounded = {}
    for name, bits in MANTISSA_BITS.items():
        fraction, exponent = np.frexp(np.asarray(metrics.get(name, undeclared), np.float64))
        levels = 2.0 ** (bits + 1)
        rounded[name] = np.ldexp(np.round(fraction * levels) / levels, exponent).astype(np.float32)
    return rounded

"""From states and actions to features."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ebo_theory import InputError

FOURIER_FEATURES = 300
_AMPLITUDE = (2 / FOURIER_FEATURES) ** 0.5
MAX_CATEGORIES = 100
MAX_INPUTS = 300


def encode(columns: Mapping[str, NDArray], logged: NDArray) -> NDArray[np.float32]:
    """Make inputs [labels, k]: standardise numbers over `logged`, and one-hot the categories."""
    levels = {
        name: np.unique(values, return_inverse=True)
        for name, values in columns.items()
        if values.dtype.kind not in "biuf"
    }
    for name, (categories, _) in levels.items():
        if len(categories) > MAX_CATEGORIES:
            raise InputError(
                f"the column {name!r} has {len(categories):,} categories, such as "
                f"{str(categories[0])[:40]!r}, and features take {MAX_CATEGORIES}; merge them, or "
                "leave the column out. Numbers are categories if neighbouring ones are not alike"
            )
    width = len(columns) + sum(len(categories) - 1 for categories, _ in levels.values())
    if width > MAX_INPUTS:
        raise InputError(
            f"the state has {width:,} numbers and categories, and features take {MAX_INPUTS}; "
            "leave some columns out"
        )
    parts = []
    for name, values in columns.items():
        if name in levels:
            # Two categories lie as far apart as the two values of a standardised, even flag.
            parts.append(np.sqrt(2) * np.eye(len(levels[name][0]))[levels[name][1]])
            continue
        if not np.isfinite(values).all():
            raise InputError(f"the column {name!r} holds NaN or infinity; give finite numbers")
        centred = values - values[logged].mean()
        scale = centred[logged].std() if np.ptp(centred[logged]) else abs(centred).max() or 1
        parts.append(centred[:, None] / scale)
    return np.hstack(parts, dtype=np.float32)


class Basis:
    """A basis has a constant, the inputs, and random Fourier features of one length scale."""

    def __init__(
        self, states: NDArray, actions: NDArray, length: float, rng: np.random.Generator
    ) -> None:
        self._states, self._actions = states, actions
        self._frequencies = (
            rng.standard_normal((states.shape[1], FOURIER_FEATURES), np.float32) / length
        )
        self._of_actions = rng.standard_normal((actions.shape[1], FOURIER_FEATURES)) / length
        self._offsets = rng.uniform(0, 2 * np.pi, FOURIER_FEATURES)

    @cached_property
    def _waves(self) -> NDArray[np.float32]:
        """These are the cosines and the sines [2, A, d] of every action's phases."""
        phases = self._actions @ self._of_actions + self._offsets
        return np.float32(_AMPLITUDE) * np.array([np.cos(phases), np.sin(phases)], np.float32)

    def __call__(self, state: NDArray, policy: NDArray) -> NDArray[np.float64]:
        """Compute features [n, d] of states [n], at actions [n] or averaged over chances [n, A]."""
        inputs = self._states[state]
        angles = inputs @ self._frequencies
        if policy.ndim == 1:
            actions = self._actions[policy]
            angles += actions @ self._of_actions.astype(np.float32) + self._offsets.astype(
                np.float32
            )
            fourier = np.float32(_AMPLITUDE) * np.cos(angles)
        else:
            policy = policy.astype(np.float32)
            actions, (cos, sin) = policy @ self._actions, self._waves
            fourier = np.cos(angles) * policy.dot(cos) - np.sin(angles) * policy.dot(sin)
        return np.hstack([np.ones((len(state), 1)), inputs, actions, fourier])

"""From states and actions to features."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ebo_theory import InputError

FOURIER_FEATURES = 300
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
        phases = actions @ rng.standard_normal((actions.shape[1], FOURIER_FEATURES)) / length
        phases += rng.uniform(0, 2 * np.pi, FOURIER_FEATURES)
        self._cos, self._sin = np.sqrt(2 / FOURIER_FEATURES) * np.array(
            [np.cos(phases), np.sin(phases)]
        )
        self._cos, self._sin = self._cos.astype(np.float32), self._sin.astype(np.float32)

    def __call__(self, state: NDArray, policy: NDArray) -> NDArray[np.float64]:
        """Compute features [n, d] of states [n], averaged over action probabilities [n, A]."""
        inputs, policy = self._states[state], policy.astype(np.float32)
        angles = inputs @ self._frequencies
        fourier = np.cos(angles) * policy.dot(self._cos)
        fourier -= np.sin(angles) * policy.dot(self._sin)
        return np.hstack([np.ones((len(state), 1)), inputs, policy @ self._actions, fourier])

"""Which rows would tell a policy's value, as ranges of the log's columns."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.features.support import Support
from ebo_tabular.logged.reading.states import action_columns_of, columns_of
from ebo_tabular.logged.reading.transitions import Transitions

_MOST_COLUMNS = 3
_QUANTILES = 0.1, 0.9


def ranges_to_collect(log: Transitions, policy: NDArray, support: Support) -> tuple[str, str]:
    """Describe the states where the policy goes and rows are few, and its actions there."""
    need = support.occupancy * support.leverages
    if policy.ndim == 1:
        of_actions = np.bincount(policy.clip(0), need * (policy >= 0), len(log.actions))
    else:
        of_actions = need @ policy
    states = _ranges(columns_of(log), need, log.state)
    return states, _ranges(action_columns_of(log), of_actions, log.action)


def _ranges(columns: Mapping[str, NDArray], weights: NDArray, logged: NDArray) -> str:
    """Name the columns whose needed values are rarest in the log."""
    found = []
    for name, values in columns.items():
        if values.dtype.kind in "iuf":
            low, high = np.quantile(values, _QUANTILES, weights=weights, method="inverted_cdf")
            digits = int(
                np.clip(2 + np.log10(max(-low, high, 1e-30) / (high - low or np.inf) + 1), 3, 9)
            )
            ends = dict.fromkeys(f"{float(f'{end:.{digits}g}'):.12g}" for end in (low, high))
            text, is_within = " to ".join(ends), (low <= values) & (values <= high)
        else:
            categories, index = np.unique(values, return_inverse=True)
            likeliest = np.bincount(index, weights).argmax()
            text, is_within = str(categories[likeliest]), index == likeliest
        found.append((is_within[logged].mean(), f"{name} {text}"))
    return ", ".join(text for _, text in sorted(found)[:_MOST_COLUMNS])

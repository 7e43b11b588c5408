"""Tells numbers that are identifiers from magnitudes: their neighbours have other residuals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

# In standard deviations. Taking a magnitude for a category costs only precision.
_SIGNIFICANT = 4
# A model's own error in a magnitude is smooth, so neighbouring values share more of it than this.
_MOST_CORRELATION = 0.5


class Variable(NamedTuple):
    """A variable is a column of the states or actions, with its value's rank in each row."""

    of_action: bool
    name: str
    rank: NDArray
    is_magnitude: bool


def variables(columns: Mapping[str, NDArray], of_row: NDArray, of_action: bool) -> list[Variable]:
    """List the columns whose values repeat."""
    found = []
    for name, values in columns.items():
        levels, rank = np.unique(values[of_row], return_inverse=True)
        if 2 * len(levels) <= len(of_row):
            is_magnitude = values.dtype.kind in "iuf" and len(levels) > 2
            found.append(Variable(of_action, name, rank, is_magnitude))
    return found


def roughest(candidates: list[Variable], residuals: NDArray) -> Variable | None:
    """Find the magnitude along which the residuals are roughest, if that is beyond chance."""
    residuals = residuals / (abs(residuals).max() or 1)
    found, highest = None, float(_SIGNIFICANT)
    for variable in candidates:
        # An identifier may matter only together with the action, or an action with the state.
        others = [other.rank for other in candidates if other.of_action != variable.of_action]
        for groups in [0 * variable.rank, *others] if variable.is_magnitude else []:
            if (score := _roughness(variable.rank, groups, residuals)) > highest:
                found, highest = variable, score
    return found


def _roughness(rank: NDArray, groups: NDArray, residuals: NDArray) -> float:
    """Score how much more the rows of one value covary than those of neighbouring values do.

    The unit is the score's standard deviation under random signs of the residuals.
    """
    n, total, squares, fourths = (
        sparse.coo_array((residuals**power, (rank, groups))).toarray() for power in (0, 1, 2, 4)
    )
    n = n.clip(1)
    weights = np.sqrt((n[1:] - 1) * (n[:-1] - 1)) / (n[1:] * n[:-1])
    within, between = ((total**2 - squares) / n).sum(), (weights * total[1:] * total[:-1]).sum()
    variance = (2 * (squares**2 - fourths) / n**2).sum()
    variance += (weights**2 * squares[1:] * squares[:-1]).sum()
    if variance <= 0 or within <= 0 or between > _MOST_CORRELATION * within:
        return 0.0
    return float((within - between) / np.sqrt(variance))

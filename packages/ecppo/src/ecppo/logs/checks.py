"""Refuses a log whose numbers cannot be learned from, and names the place."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from ecppo.core.columns import Columns
from ecppo.core.distributions import Categorical, Gaussian
from ecppo.errors import UsageError
from ecppo.logs.log import Log

FEWEST_ROWS = 20
# A table may have rounded an action at its bound by this share of the range.
_ROUNDING = 1e-3


def checked(log: Log, place: Callable[[int], str], names: Columns | None = None) -> Log:
    """Return the log with actions as its spaces have them. `names` are those of its table."""
    if len(log) < FEWEST_ROWS:
        raise UsageError(f"the log has {len(log)} transitions; give at least {FEWEST_ROWS}.")
    spaces, actions = log._spaces, log._spaces.actions
    names = names or Columns.numbered(spaces.raw_size, math.prod(actions.shape))

    def require(rows: np.ndarray, is_right: np.ndarray, columns: list[str], remedy: str) -> None:
        if not is_right.all():
            row, at = np.unravel_index(is_right.argmin(), is_right.shape)
            raise UsageError(
                f"the log's {place(int(row))}: {columns[at]} is {rows[row, at]:g}; {remedy}."
            )

    finite, largest = "give a finite number that fits in float32", np.finfo(np.float32).max
    require(log.rewards[:, None], abs(log.rewards[:, None]) <= largest, ["reward"], finite)
    for rows, prefix in (log.observations, ""), (log.next_observations, "the next "):
        columns = [prefix + name for name in names.features]
        require(rows, np.isfinite(rows), columns, finite)
        for at, (size, first) in _integer_columns(log).items():
            remedy = f"give a whole number from {first} to {first + size - 1}"
            cells = rows[:, at : at + 1]
            require(cells, np.isin(cells, first + np.arange(size)), [columns[at]], remedy)
    taken = log.actions
    if isinstance(actions, Gaussian):
        low, high = actions.bounds("float32", inward=False)
        slack = _ROUNDING * np.where(actions.is_bounded, high - low, 0)
        is_within = (low - slack <= taken) & (taken <= high + slack)
        remedy = "give the action as it was taken, within the action space's bounds"
        require(taken, is_within, names.action, remedy)
        return dataclasses.replace(log, actions=taken.astype(np.float32).clip(low, high))
    if isinstance(actions, Categorical):
        choices = taken - actions.start
        is_within = (choices >= 0) & (choices < (actions.grid or actions.size)) & (choices % 1 == 0)
        require(taken, is_within, names.action, "give one of the action space's whole numbers")
    return dataclasses.replace(log, actions=taken.astype(np.int32))


def _integer_columns(log: Log) -> dict[int, list[int]]:
    """Map each column of the observations that holds an integer to its size and its start."""
    columns, ranges, start = dict[int, list[int]](), log._spaces.integer_ranges(), 0
    for path, shape in log._spaces.shapes_by_path().items():
        columns |= dict(enumerate(ranges.get(path, []), start))
        start += math.prod(shape)
    return columns

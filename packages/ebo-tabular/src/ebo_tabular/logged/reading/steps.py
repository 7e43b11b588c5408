"""A log as plain columns, for a learner that needs no labels of its states."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.chaining import chain_rows, check_choices
from ebo_tabular.logged.reading.columns import Column
from ebo_tabular.logged.reading.episodes import Gaps, LastRows
from ebo_tabular.logged.reading.layouts import ColumnNames, given_names, log_headers
from ebo_tabular.logged.reading.numbers import DecimalMark, decimal_mark
from ebo_tabular.logged.reading.sources import open_table
from ebo_tabular.logged.reading.states import feature_values
from ebo_tabular.logged.reading.transitions import ENDED


@dataclass(frozen=True, eq=False)
class Steps:
    """These are a log's transitions in the order of time, as `read_steps` returns them.

    Attributes:
        states: Each column of the state by its name, as numbers, truth values or texts.
        state: Each transition's row in `states`.
        next_state: The row of its next state, or -1 where the episode ended.
        actions: Each column of the action by its name, with one entry per transition.
        reward: Each transition's reward.
        is_cut: Whether the table says that the next transition does not follow this one.
        place: Names the line or the row of a transition, for a message.
    """

    states: dict[str, NDArray]
    state: NDArray[np.intp]
    next_state: NDArray[np.intp]
    actions: dict[str, NDArray]
    reward: NDArray[np.float64]
    is_cut: NDArray[np.bool_]
    place: Callable[[int], str]


def read_steps(
    path: Any,
    *,
    gamma: float | None = None,
    decimal: DecimalMark | None = None,
    columns: ColumnNames | None = None,
    last_rows: LastRows | None = None,
    gaps: Gaps | None = None,
) -> Steps:
    """Read a log as `read_transitions` does, but leave its columns as they are.

    Args:
        path: As for `read_transitions`.
        gamma: At 0 the log needs no next states.
        decimal: As for `read_transitions`.
        columns: As for `read_transitions`.
        last_rows: As for `read_transitions`.
        gaps: As for `read_transitions`.

    Returns:
        The transitions.

    Raises:
        InputError: If the log is malformed. It names the line, or the row counted from 0.

    Examples:
        >>> steps = read_steps({"t": [0, 1, 2], "s": [5, 6, 8], "a": [1, 2, 0], "r": [0, 0, 0]})
        >>> steps.states["s"][steps.next_state].tolist()
        [6, 8]
    """
    check_choices(last_rows, gaps)
    headers = log_headers(given_names(columns), gamma == 0, {})
    with open_table(path, headers, "the log", decimal_mark(decimal)) as table:
        chain = chain_rows(table, gamma, last_rows, gaps)
        states, actions = (
            _values(chain.state_columns(table)),
            _values(table.starting_with("action")),
        )
        reward, place = _widened(table.columns["reward"]).numbers(), table.columns["action"].place
    kept = chain.is_transition[chain.order]
    is_cut = chain.truncated[chain.order] | np.append(~kept[1:], True)
    if chain.begins is not None:
        is_cut[:-1] |= chain.begins[1:]
    rows = chain.order[kept]
    return Steps(
        states,
        rows,
        chain.following[rows],
        {name: values[rows] for name, values in actions.items()},
        reward[rows],
        is_cut[kept] & (chain.following[rows] != ENDED),
        lambda transition: place(rows[transition]),
    )


def _values(columns: Iterable[Column]) -> dict[str, NDArray]:
    return feature_values(map(_widened, columns), is_strict=True)


def _widened(column: Column) -> Column:
    """No number becomes a label here, so a float32 need not take the slow way through its text."""
    is_float = column.cells.dtype.kind == "f"
    return (
        replace(column, cells=column.cells.astype(np.float64, copy=False)) if is_float else column
    )

"""Reading a log from a table."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.limits import (
    FEATURES_HINT,
    MAX_FEATURE_ACTIONS,
    MAX_LOGGED_STATES,
    check_table_size,
    too_many_states,
)
from ebo_tabular.logged.reading.chaining import chain_rows, check_choices
from ebo_tabular.logged.reading.choices import PolicyColumn
from ebo_tabular.logged.reading.columns import Column
from ebo_tabular.logged.reading.episodes import Gaps, LastRows
from ebo_tabular.logged.reading.header import Table
from ebo_tabular.logged.reading.layouts import ColumnNames, given_names, log_headers
from ebo_tabular.logged.reading.numbers import DecimalMark, decimal_mark
from ebo_tabular.logged.reading.sources import open_table
from ebo_tabular.logged.reading.states import combine, values_of
from ebo_tabular.logged.reading.transitions import ENDED, Transitions, episode_starts

# One state can have several spellings, so only this many prove early that there are too many.
_MOST_SPELLINGS = 4 * MAX_LOGGED_STATES
_NEARLY_ALL = 0.9
_FEWEST_ROWS_TO_JUDGE = 30


class ReadOptions(NamedTuple):
    """These are the arguments of `read_transitions`."""

    decimal: DecimalMark | None
    columns: ColumnNames | None
    features: bool
    last_rows: LastRows | None
    gaps: Gaps | None


def read_transitions(
    path: Any,
    *,
    decimal: DecimalMark | None = None,
    columns: ColumnNames | None = None,
    features: bool = False,
    last_rows: LastRows | None = None,
    gaps: Gaps | None = None,
) -> Transitions:
    """Read a log with the columns state, action, reward, next_state and optionally done.

    Without next_state, a row leads to the following one of its episode, by the columns episode,
    time or truncated. An episode's last row is then left out, unless it is done. Where the order,
    the grouping or the ends are uncertain, an error names the argument that settles them.

    Args:
        path: A CSV, by its path or as an open file; a pandas or polars frame; a dict of columns;
            a list or array of rows; or a tuple of columns. Unnamed ones are in the order above.
        decimal: The numbers' decimal mark, "point" or "comma". It is needed only if no value of
            a column shows which it is.
        columns: The log's own names, such as `{"reward": "profit"}`, or all of them in the order
            above. The header `s,a,r,sp` needs none. A state, an action or an episode may have
            a list of columns, and so may "ignore", for those that say nothing about the order or
            the ends. Numbered columns, such as state_0 and state_1, need no names.
        features: Read it for `fit(features=True)`, which has no limit on the states.
        last_rows: Whether an episode's last row is "done" or "truncated", where no column says.
        gaps: Whether to "cut" the log where regular times skip a step, or to "chain" the rows
            across it. By default it is cut, unless such steps are the rule or depend on the action.

    Returns:
        The log, with labels replaced by indices.

    Raises:
        InputError: If the log is malformed or too large. It names the line, or the row counted
            from 0.

    Examples:
        >>> log = read_transitions([("new", "run", 9, "worn"), ("worn", "fix", -2, "new")])
        >>> log.actions, log.action.tolist()
        (('fix', 'run'), [1, 0])
    """
    return read_log(path, ReadOptions(decimal, columns, features, last_rows, gaps), None, {})[0]


def read_log(
    source: Any, options: ReadOptions, gamma: float | None, policies: Mapping[str, str]
) -> tuple[Transitions, dict[str, PolicyColumn]]:
    """Read the log, and those of the named `policies` that are columns of it."""
    check_choices(options.last_rows, options.gaps)
    headers = log_headers(given_names(options.columns), gamma == 0, policies)
    with open_table(source, headers, "the log", decimal_mark(options.decimal)) as table:
        hint = "" if options.features else _nearly_unique_columns(table)
        log, rows, state = _transitions(table, options, gamma, hint and f", since {hint}")
        if not options.features:
            place = table.columns["action"].place
            check_table_size(log, lambda row: place(rows[row]), hint and f", since {hint}")
    if hint:
        warnings.warn(f"{hint}, so the log can tell little; {FEATURES_HINT}", stacklevel=3)
    found = policies.keys() & table.columns.keys()
    return log, {role: PolicyColumn(state, table.columns[role]) for role in found}


def _transitions(
    table: Table, options: ReadOptions, gamma: float | None, hint: str
) -> tuple[Transitions, NDArray, NDArray]:
    """Give the log, the table's rows that it holds, and the states of all the table's rows."""
    chain = chain_rows(table, gamma, options.last_rows, options.gaps)
    labels, state_columns, states = _states(
        list(chain.state_columns(table)), options.features, hint
    )
    state, rows, begins = states[: len(chain.order)], chain.order, chain.begins
    next_state = np.where(chain.following == ENDED, ENDED, states[chain.following])
    if begins is None and table.starting_with("next_state") and chain.truncated.any():
        begins = episode_starts(state, np.where(chain.truncated, ENDED, next_state))
    actions, action_columns, action = _actions(table.starting_with("action"), options.features)
    reward, kept = table.columns["reward"].numbers(), chain.is_transition[rows]
    arrays = state[rows], action[rows], reward[rows], next_state[rows]
    log = Transitions(labels, actions, *arrays, state_columns, begins, action_columns)
    return log.take(kept), rows[kept], state


def _actions(
    columns: list[Column], features: bool
) -> tuple[tuple[str, ...], dict[str, NDArray] | None, NDArray[np.intp]]:
    if len(columns) > 1 or (features and len(columns[0].distinct.texts) > MAX_FEATURE_ACTIONS):
        return combine(columns, features)
    labels, indices = columns[0].labels()
    values = values_of(labels, columns[0].name) if features else None
    return labels, values, indices


def _states(
    columns: list[Column], features: bool, hint: str
) -> tuple[tuple[str, ...], dict[str, NDArray] | None, NDArray[np.intp]]:
    for column in [] if features else columns:
        if len(firsts := column.distinct.first_rows) > _MOST_SPELLINGS:
            raise too_many_states(f"by {column.place(firsts[_MOST_SPELLINGS])}", hint)
    if len(columns) > 1 or features:
        return combine(columns, features)
    labels, indices = columns[0].labels()
    return labels, None, indices


def _nearly_unique_columns(table: Table) -> str:
    """Say in which of the state's columns nearly every value is new, if in any."""
    names = [
        repr(column.name)
        for column in table.starting_with("state")
        if len(column.distinct.texts) >= _NEARLY_ALL * max(len(column.cells), _FEWEST_ROWS_TO_JUDGE)
    ]
    return f"nearly every value in the column {' and '.join(names)} is new" if names else ""

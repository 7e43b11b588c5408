"""Reading a log from a table."""

import warnings
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.limits import (
    FEATURES_HINT,
    MAX_LOGGED_STATES,
    check_table_size,
    too_many_states,
)
from ebo_tabular.logged.reading.cells import Cells, NumberStyle
from ebo_tabular.logged.reading.choices import PolicyColumn
from ebo_tabular.logged.reading.header import Table
from ebo_tabular.logged.reading.layouts import (
    ColumnNames,
    given_names,
    log_headers,
    warn_of_unused_ends,
)
from ebo_tabular.logged.reading.numbers import DecimalMark, NumberColumn, decimal_mark
from ebo_tabular.logged.reading.ordering import order_rows
from ebo_tabular.logged.reading.sources import open_table
from ebo_tabular.logged.reading.states import combine
from ebo_tabular.logged.reading.transitions import ENDED, Transitions
from ebo_theory import InputError

_TRUE = ("1", "1.0", "1,0", "true", "t", "yes", "y")
_FALSE = ("0", "0.0", "0,0", "false", "f", "no", "n", "")
_FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
# One state can have several spellings, so only this many prove early that there are too many.
_MOST_SPELLINGS = 4 * MAX_LOGGED_STATES
_NAMED_BY_ROLE = ("state", "action", "next_state")
_NEARLY_ALL = 0.9
_FEWEST_ROWS_TO_JUDGE = 30


def read_transitions(
    path: Any,
    *,
    decimal: DecimalMark | None = None,
    columns: ColumnNames | None = None,
    features: bool = False,
) -> Transitions:
    """Read a log with the columns state, action, reward, next_state and optionally done.

    Without next_state, a row leads to the following one of its episode, by the columns episode,
    time or truncated. An episode's last row is then left out, unless it is done.

    Args:
        path: A CSV, by its path or as an open file; a pandas or polars frame; a dict of columns;
            a list or array of rows; or a tuple of columns. Unnamed ones are in the order above.
        decimal: The numbers' decimal mark, "point" or "comma". It is needed only if no value of
            a column shows which it is.
        columns: The log's own names, such as `{"reward": "profit"}`, or all of them in the order
            above. The header `s,a,r,sp` needs none. A state may have a list of columns.
        features: Read it for `fit(features=True)`, which has no limit on the states.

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
    return read_log(path, decimal, columns, features, None, {})[0]


def read_log(
    source: Any,
    decimal: DecimalMark | None,
    columns: ColumnNames | None,
    features: bool,
    gamma: float | None,
    policies: Mapping[str, str],
) -> tuple[Transitions, dict[str, PolicyColumn]]:
    """The log, and those of the named `policies` that are columns of it."""
    mark, headers = decimal_mark(decimal), log_headers(given_names(columns), gamma == 0, policies)
    with open_table(source, headers, "the log") as table:
        rows = _Rows(table, NumberStyle(mark, table.point_is_decimal), features)
        if gamma != 0:
            warn_of_unused_ends(table)
        labels, state_columns, state, next_state = rows.states()
        actions, action = rows.cells["action"].labels()
        order, begins, next_state = rows.link(state, next_state, gamma)
        arrays = state, action[rows.cells["action"].codes], rows.rewards, next_state
        state_of, action_of, reward, after = (x[order] for x in arrays)
        log = Transitions(
            labels, actions, state_of, action_of, reward, after, state_columns, begins
        )
        if not features:
            hint = rows.nearly_unique_columns()
            check_table_size(log, lambda row: rows.places[order[row]], hint and f", since {hint}")
            if hint:
                warnings.warn(f"{hint}, so the log can tell little; {FEATURES_HINT}", stacklevel=4)
    found = policies.keys() & rows.cells.keys()
    return log, {role: PolicyColumn(state, rows.cells[role]) for role in found}


class _Rows:
    """A table's cells by role. A state's column also holds the next state's, in turns."""

    def __init__(self, table: Table, style: NumberStyle, features: bool) -> None:
        self._style, self._features, self._roles = style, features, table.roles
        at = {role: index for index, role in enumerate(table.roles)}
        self._names = {role: table.names[at[role]] for role in at if role.startswith("state")}
        self._has_next = any(role.startswith("next_state") for role in at)
        unread = ("reward", "done", "truncated", "next_state")
        self.cells = {role: Cells() for role in at if not role.startswith(unread)}
        self.places: list[str] = []
        self._read(table, at)

    def _read(self, table: Table, at: Mapping[str, int]) -> None:
        def column(role: str, cells: Cells) -> tuple[int, str, Cells]:
            return at[role], role if role in _NAMED_BY_ROLE else table.names[at[role]], cells

        own = [column(role, cells) for role, cells in self.cells.items()]
        nexts = [column(f"next_{r}", self.cells[r]) for r in self._names if self._has_next]
        rewards, flags = NumberColumn("reward", self._style.decimal), array("b")
        spellings = set()
        for place, texts in table.rows:
            self.places.append(place)
            for role in ("done", "truncated"):
                flags.append(role in at and _flag(texts[at[role]], role, place))
            for index, name, cells in own:
                cells.add(texts[index], name, place)
            for index, name, cells in nexts:
                cells.add(None if flags[-2] else texts[index], name, place)
            rewards.append(texts[at["reward"]], place)
            if not self._features:
                spellings.add(tuple(texts[: len(self._names)]))
                if len(spellings) > _MOST_SPELLINGS:
                    hint = self.nearly_unique_columns()
                    raise too_many_states(f"by {place}", hint and f", since {hint}")
        if not self.places:
            raise InputError("the header has no rows below it; give at least one transition")
        self.rewards = np.array(rewards.finish(table.point_is_decimal))
        self._done, self._truncated = np.asarray(flags, bool).reshape(-1, 2).T

    def states(self) -> tuple[tuple[str, ...], dict[str, NDArray] | None, NDArray, NDArray | None]:
        """The labels, their columns, each row's state, and its next state if the log has it."""
        if len(self._names) > 1 or self._features:
            named = {name: self.cells[role] for role, name in self._names.items()}
            labels, columns, indices = combine(named, self._style, self._features)
        else:
            (labels, of_text), columns = self.cells["state"].labels(), None
            indices = np.append(of_text, ENDED)[self.cells["state"].codes]
        if self._has_next:
            return labels, columns, indices[::2], indices[1::2]
        return labels, columns, indices, None

    def link(
        self, state: NDArray, next_state: NDArray | None, gamma: float | None
    ) -> tuple[NDArray, NDArray | None, NDArray]:
        """The rows to keep in their order, which of them begin an episode, and all next states."""
        if next_state is None and gamma == 0:
            return np.arange(len(state)), None, np.full(len(state), ENDED)
        if next_state is not None and not self.cells.keys() & {"episode", "time"}:
            return np.arange(len(state)), None, next_state
        episodes, times = self.cells.get("episode"), self.cells.get("time")
        order, is_last = order_rows(episodes, times, self._style, self.places)
        done, truncated = self._done[order], self._truncated[order]
        stops = is_last | done | truncated
        begins = np.append(True, stops[:-1])
        if next_state is not None:
            return order, begins, next_state
        if episodes is not None and "done" not in self._roles and gamma == 1:
            done = is_last & ~truncated
        elif episodes is not None and not {"done", "truncated"} & set(self._roles):
            warnings.warn(
                f"the log has no done column, so its {is_last.sum():,} episodes count as cut off, "
                "and the last row of each is left out. If they really end there, add one.",
                stacklevel=5,
            )
        next_state = np.empty_like(state)
        next_state[order] = np.where(done, ENDED, np.roll(state[order], -1))
        if not (kept := done | ~stops).any():
            raise InputError(
                "no row has a following one in its episode; mark the rows as done, or give gamma 0"
            )
        return order[kept], begins[kept], next_state

    def nearly_unique_columns(self) -> str:
        """Says in which of the state's columns nearly every value is new, if any."""
        step, names = 1 + self._has_next, []
        for role, name in self._names.items():
            codes = self.cells[role].codes[::step]
            if len(np.unique(codes)) >= _NEARLY_ALL * max(len(codes), _FEWEST_ROWS_TO_JUDGE):
                names.append(repr(name))
        return f"nearly every value in the column {' and '.join(names)} is new" if names else ""


def _flag(text: str, role: str, place: str) -> bool:
    if (flag := _FLAGS.get(text.casefold())) is None:
        raise InputError(f"{place}: {role} is {text[:40]!r}; give 1/0 or true/false")
    return flag

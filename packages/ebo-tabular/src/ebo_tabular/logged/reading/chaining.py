"""Which rows of a table are transitions, and where each one's next state stands."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.columns import Column, cell_text
from ebo_tabular.logged.reading.episodes import Gaps, LastRows, order_rows, read_ends
from ebo_tabular.logged.reading.header import Table
from ebo_tabular.logged.reading.transitions import ENDED
from ebo_tabular.logged.reading.unused import check_ends
from ebo_theory import InputError


class Chain(NamedTuple):
    """The state's columns have the table's rows, and below them any next states that it names."""

    order: NDArray[np.intp]  # the table's rows in the order of time
    begins: NDArray[np.bool_] | None  # in that order, if a column tells
    is_transition: NDArray[np.bool_]  # this and the rest are in the table's order
    following: NDArray[np.intp]  # the next state's row in the state's columns, or ENDED
    truncated: NDArray[np.bool_]
    leading_on: NDArray[np.intp]  # the rows whose next states stand below

    def state_columns(self, table: Table) -> Iterator[Column]:
        own, following = table.starting_with("state"), table.starting_with("next_state")
        for at, column in enumerate(own):
            yield column.followed_by(following[at], self.leading_on) if following else column


def check_choices(last_rows: LastRows | None, gaps: Gaps | None) -> None:
    for name, value, kind in ("last_rows", last_rows, LastRows), ("gaps", gaps, Gaps):
        if value not in (None, *get_args(kind)):
            raise InputError(
                f"{name} is {value!r}; choose {' or '.join(map(repr, get_args(kind)))}"
            )


def chain_rows(
    table: Table, gamma: float | None, last_rows: LastRows | None, gaps: Gaps | None
) -> Chain:
    if not len(table.columns["action"].cells):
        raise InputError("the header has no rows below it; give at least one transition")
    named = table.starting_with("next_state")
    done, truncated = read_ends(table, bool(named))
    order, episodes = np.arange(len(done)), None
    if gamma != 0:
        check_ends(table, done, truncated, bool(named))
    if table.columns.keys() & {"episode", "time", "date"} if named else gamma != 0:
        # Without a discount, episodes can only end.
        must_end = gamma == 1 and "episode" in table.columns and "done" not in table.columns
        last_rows = last_rows or ("done" if must_end and not named else None)
        episodes = order_rows(table, done, truncated, bool(named), last_rows, gaps)
        order, done = episodes.order, episodes.done[episodes.order.argsort()]
    elif last_rows == "done" and gamma != 0:
        raise InputError("last_rows needs episodes; name their column with --columns episode=NAME")

    following, leading_on = np.full(len(done), ENDED), np.empty(0, np.intp)
    if named:
        # A row that was cut off may lack its next state.
        leading_on = np.flatnonzero(~done & ~_is_blank(named[0], truncated))
        following[leading_on] = len(done) + np.arange(len(leading_on))
    elif episodes is not None:
        at = np.flatnonzero(episodes.is_followed)
        following[order[at]] = order[at + 1]
    is_bandit = not named and episodes is None
    if not (is_transition := done | (following != ENDED) | is_bandit).any():
        raise InputError(
            "no row has a following one in its episode; mark the rows as done, or give gamma 0"
        )
    begins = None if episodes is None else episodes.begins
    return Chain(order, begins, is_transition, following, truncated, leading_on)


def _is_blank(column: Column, rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    is_blank = np.zeros(len(rows), bool)
    is_blank[rows] = [cell_text(cell) in ("", "NA") for cell in column.cells[rows]]
    return is_blank

"""Which row follows which, and where episodes begin and end."""

import warnings
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import chi2_contingency

from ebo_tabular.logged.reading.header import Table, key
from ebo_tabular.logged.reading.times import find_gaps, read_times, with_dates
from ebo_tabular.logged.reading.unused import check_order
from ebo_theory import InputError

LastRows = Literal["done", "truncated"]
Gaps = Literal["cut", "chain"]

# If this share of an episode's rows are adjacent, one that comes much later has a reused id.
_ADJACENT_SHARE = 0.75
_SIGNIFICANCE = 1e-4


class Episodes(NamedTuple):
    """`order` sorts the rows, and the other arrays are in that order."""

    order: NDArray[np.intp]
    begins: NDArray[np.bool_]
    done: NDArray[np.bool_]
    is_followed: NDArray[np.bool_]  # by the next row of the order


def read_ends(table: Table, has_next: bool) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Read which rows end their episode, and which are cut off."""
    none, marks = np.zeros(len(table.columns["action"].cells), bool), table.columns.get("done")
    done = none if marks is None else marks.flags()
    if "truncated" not in table.columns or (has_next and marks is None):
        return done, none
    try:
        truncated = table.columns["truncated"].flags()
    except InputError as error:
        raise InputError(
            f"{error}, or --columns ignore={table.columns['truncated'].name}"
        ) from None
    # Gymnasium's programs often log `done = terminated or truncated`.
    if marks is not None and "termina" not in key(marks.name) and done[truncated].all():
        done = done & ~truncated
    return done, truncated


def order_rows(
    table: Table,
    done: NDArray[np.bool_],
    truncated: NDArray[np.bool_],
    has_next: bool,
    last_rows: LastRows | None,
    gaps: Gaps | None,
) -> Episodes:
    """Sort the rows. Without next states, it stops wherever a successor would be a guess."""
    episode, time = np.zeros(len(done), np.intp), _times(table)
    for column in table.starting_with("episode"):
        labels, codes = column.labels()
        episode = np.unique(episode * len(labels) + codes, return_inverse=True)[1]
    order = np.argsort(episode, kind="stable") if time is None else np.lexsort((time, episode))
    goes_on = np.append(np.diff(episode[order]) == 0, False)
    if time is not None:
        _check_ties(table, order, goes_on[:-1] & (np.diff(time[order]) == 0))
    done, truncated = done[order], truncated[order]
    is_followed = goes_on & ~done & ~truncated
    begins = np.append(True, ~is_followed[:-1])
    unmarked = ~goes_on & ~done & ~truncated
    if not has_next:
        links = np.flatnonzero(is_followed)
        earlier, later = order[links], order[links + 1]
        check_order(table, episode, earlier, later)
        if gaps != "chain":
            is_followed[links[_gaps(table, time, earlier, later, gaps)]] = False
        if (
            last_rows is None
            and "episode" in table.columns
            and "done" not in table.columns
            and unmarked.any()
        ):
            raise InputError(
                f"the log has no done column, so do its {unmarked.sum():,} episodes end at their "
                "last rows, or are they cut off there? Give --last-rows done if nothing follows "
                "them, or --last-rows truncated if only the logging stopped"
            )
    return Episodes(order, begins, done | (unmarked & (last_rows == "done")), is_followed)


def _times(table: Table) -> NDArray | None:
    time, date = table.columns.get("time"), table.columns.get("date")
    if time is not None and date is not None:
        return with_dates(time, date)
    return None if (column := time or date) is None else read_times(column)


def _check_ties(table: Table, order: NDArray, is_tied: NDArray) -> None:
    if is_tied.any():
        first, second = map(table.columns["action"].place, order[is_tied.argmax() :][:2])
        others = ", ".join(column.name for column in table.unused[:8])
        remedy = "name the column that tells episodes apart with --columns episode=NAME"
        if "episode" in table.columns:
            remedy = "give each row of an episode its own"
        raise InputError(
            f"{second} has the same time as {first}; {remedy}"
            + f" (the unused columns are {others})" * bool(others)
        )


def _gaps(
    table: Table, time: NDArray | None, earlier: NDArray, later: NDArray, gaps: Gaps | None
) -> NDArray[np.bool_]:
    """Mark the links across which rows are missing."""
    if time is not None:
        found = find_gaps(time[later] - time[earlier])
    else:
        found = later - earlier > 1
        found &= found.sum() <= (1 - _ADJACENT_SHARE) * len(found)
    if gaps == "cut" or not found.any():
        return found
    action = table.columns["action"]
    first, second = (action.place(rows[found.argmax()]) for rows in (earlier, later))
    finding = f"{found.sum():,} of {len(found):,} steps cross a gap, as from {first} to {second}"
    counts = pd.crosstab(action.distinct.codes[earlier], found)
    # An action may simply take longer, and dropping its slow rows would bias its value.
    if time is not None and (found.mean() > 0.5 or chi2_contingency(counts).pvalue < _SIGNIFICANCE):
        raise InputError(
            f"{finding}; give --gaps cut if rows are missing there, or --gaps chain if some steps "
            "just take longer"
        )
    warnings.warn(
        f"{finding}, and are left out. If no rows are missing there, give --gaps chain",
        stacklevel=7,
    )
    return found

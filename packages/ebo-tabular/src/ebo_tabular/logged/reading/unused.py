"""Refuses a log whose unused columns could change which row follows which, or where it ends."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ebo_tabular.logged.reading.columns import Column
from ebo_tabular.logged.reading.header import Table, key
from ebo_tabular.logged.reading.times import find_gaps, read_times
from ebo_theory import InputError

_LIKE_DONE = re.compile(
    r"done|termina[lt]|absorb|gameover|^(is|has|episode)?(end|ends|ended|finished|last|final|over)$"
)
_LIKE_TRUNCATED = re.compile("trunc|timed?out|timelimit|cutoff|censor")
_LIKE_TIME = re.compile(
    r"(\b|_)(time|date|day|week|month|year|ts|step|tick|seq|period|index|unnamed)(\b|_)|stamp|_at$"
)
_LIKE_ID = re.compile(r"(\b|_)(id|machine|device|unit|user|patient|session|run|env|worker|seed)$")
_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+|\d:\d\d|[A-Za-z]{3} \d+,? \d{4}|\d [A-Za-z]+ \d{4}")
# Fewer steps can all go one way, or all differ, by chance.
_FEWEST_STEPS = 10


def check_ends(table: Table, done: NDArray, truncated: NDArray, has_next: bool) -> None:
    """Stop at a column that is named like the ends of episodes, and marks other rows."""
    for column in table.unused:
        name = key(column.name)
        if _LIKE_DONE.search(name) and "done" not in table.named:
            marks = _marks(column)
            if marks.any() and (marks != done).any() and (marks != done | truncated).any():
                raise _unsettled(column, "could mark the ends of episodes", "done", [column])
        elif _LIKE_TRUNCATED.search(name) and "truncated" not in table.named:
            matters = ~truncated & (done | (not has_next))
            if (_marks(column) & matters).any():
                raise _unsettled(
                    column, "could mark episodes that were cut off", "truncated", [column]
                )


def _marks(column: Column) -> NDArray[np.bool_]:
    try:
        return column.flags()
    except InputError:  # perhaps a reason that is given only at an end
        is_filled = np.array(column.texts()) != ""
        return is_filled & ~is_filled.all()


def check_order(table: Table, episode: NDArray, earlier: NDArray, later: NDArray) -> None:
    """Stop at a column by which the rows `later` might not follow the rows `earlier`."""
    has_time = bool(table.columns.keys() & {"time", "date"})
    times = [x for x in table.unused if not has_time and _could_be_time(x, episode, earlier, later)]
    ids = [x for x in table.unused if x not in times and _could_be_id(x, table, earlier, later)]
    if times:
        doubt = "could be a time, by which the rows are out of order or some are missing"
        raise _unsettled(times[0], doubt, "time", times + ids)
    if ids:
        likeliest = max(ids, key=lambda column: _is_named(column, _LIKE_ID))
        doubt = "could tell apart episodes, whose rows do not follow each other"
        raise _unsettled(likeliest, doubt, "episode", ids, table.starting_with("episode"))


def _could_be_time(column: Column, episode: NDArray, earlier: NDArray, later: NDArray) -> bool:
    is_date = bool(_DATE.search(str(column.cells[0])))
    is_like_time = is_date or _is_named(column, _LIKE_TIME)
    try:
        times = read_times(column)
    except InputError:
        codes = column.distinct.codes if is_like_time else episode
        return bool((codes[earlier] != codes[later]).any())
    steps = times[later] - times[earlier]
    if (np.diff(times) == 1).all() or (
        np.count_nonzero(steps) < _FEWEST_STEPS and not is_like_time
    ):
        return False
    if (steps >= 0).all():
        missing = find_gaps(steps[steps > 0]).sum() / max(len(steps), 1)
        return bool(missing > 0 and (is_like_time or (steps.all() and missing < 0.5)))
    order = np.lexsort((times, episode))
    ticks = np.diff(times[order])[np.diff(episode[order]) == 0]
    is_counter = ticks.all() and np.mean(ticks == np.median(ticks)) > 0.5
    return bool(is_like_time or is_counter or (steps <= 0).all())


def _could_be_id(column: Column, table: Table, earlier: NDArray, later: NDArray) -> bool:
    if "episode" in table.columns and not _is_named(column, _LIKE_ID):
        return False
    if column.cells.dtype.kind == "f" and np.nansum(column.cells % 1):
        return False
    texts, codes, _ = column.distinct
    is_measured = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", text) for text in texts)
    if is_measured or 1.5 * len(texts) > len(codes) or (codes[earlier] == codes[later]).all():
        return False
    # What follows from the state and the action, such as a policy, says nothing new.
    keys = [x.distinct.codes for x in (*table.starting_with("state"), table.columns["action"])]
    values = pd.Series(codes).groupby(keys).nunique()
    return bool(values.max() > 1 or 2 * len(values) > len(codes))


def _is_named(column: Column, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", column.name).casefold()))


def _unsettled(
    column: Column, doubt: str, role: str, suspects: list[Column], beside: Sequence[Column] = ()
) -> InputError:
    def setting(name: str, columns: Sequence[Column]) -> str:
        text = f"{name}={','.join(each.name for each in columns)}"
        return f'"{text}"' if " " in text else text

    return InputError(
        f"the column {column.name!r} {doubt}; if so, give --columns "
        f"{setting(role, [*beside, column])}, and if not, --columns {setting('ignore', suspects)}"
    )

"""Which row follows which, in a log that has episodes or times."""

import warnings
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.cells import Cells, NumberStyle
from ebo_tabular.logged.reading.numbers import is_number
from ebo_theory import InputError

# With this share of equal steps in time, a longer one probably means that rows are missing.
_REGULAR_SHARE = 0.9


def order_rows(
    episodes: Cells | None, times: Cells | None, style: NumberStyle, places: Sequence[str]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The rows in order and, in that order, whether each is the last of its episode."""
    episode = (
        np.zeros(len(places), int) if episodes is None else episodes.labels()[1][episodes.codes]
    )
    time = np.arange(len(places)) if times is None else _times(times, style)[times.codes]
    order = np.lexsort((time, episode))
    goes_on = np.diff(episode[order]) == 0
    steps, earlier, later = (x[goes_on] for x in (np.diff(time[order]), order[:-1], order[1:]))
    if (steps == 0).any():
        at = (steps == 0).argmax()
        remedy = "name the column that tells episodes apart with --columns episode=NAME"
        raise InputError(
            f"{places[later[at]]} has the same time as {places[earlier[at]]}; "
            + (remedy if episodes is None else "give each row of an episode its own")
        )
    usual = np.isclose(steps, np.median(steps), 0.25, 0) if len(steps) else np.ones(1, bool)
    if _REGULAR_SHARE <= usual.mean() < 1:
        at = usual.argmin()
        warnings.warn(
            f"{places[later[at]]} is taken to follow {places[earlier[at]]}, though "
            + ("other episodes' rows lie" if times is None else "an unusual time lies")
            + f" between them ({(~usual).sum():,} such steps). If it does not follow, give it an "
            "episode of its own.",
            stacklevel=6,
        )
    return order, np.append(~goes_on, True)


def _times(cells: Cells, style: NumberStyle) -> NDArray[np.float64]:
    if (numbers := cells.numbers(style)) is not None:
        return numbers
    seconds, are_numbers = [], is_number(next(iter(cells.texts)))
    for text, column, place in cells.distinct():
        if are_numbers and is_number(text):
            continue
        try:
            moment = datetime.fromisoformat("" if are_numbers else text.replace("/", "-"))
        except ValueError:
            raise InputError(
                f"{place}: {column} is {text[:40]!r}; give every time as a number, or every one "
                "as in 2025-01-31 or 2025-01-31 08:30"
            ) from None
        seconds.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return np.array(seconds)

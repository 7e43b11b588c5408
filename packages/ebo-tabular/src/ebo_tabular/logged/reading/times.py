"""A column of times, and the gaps in it."""

import re
from datetime import date, timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ebo_tabular.logged.reading.columns import Column

_DAY = 86_400
_YEAR_FIRST = re.compile(r"\d{4}([-/.](0?\d|1[0-2])\b|\d{4}|-?Q[1-4]$)")
_WEEK = re.compile(r"^([12]\d{3})-W([0-5]\d)(?:-([1-7]))?")
_TWELVE_HOURS = re.compile(r"[\d:.]+\s?[AaPp][Mm]$")
_DURATION = re.compile(r"\d+:\d\d|-?[\d.]+ ?[a-z]|P\w+")
# With this share of steps at whole multiples of one unit, the times are regular.
_REGULAR_SHARE = 0.9
_JITTER = 0.25
_FEWEST_EQUAL_STEPS = 3


def read_times(column: Column) -> NDArray[np.float64]:
    """Read numbers as they are, and dates, times of day and durations as seconds."""
    times = column.numbers_or_nan()
    if not np.isnan(times[0]):
        _check_periods(column, times)
    else:
        times = _seconds(pd.Series(column.distinct.texts, dtype=object))[column.distinct.codes]
    if (wrong := ~np.isfinite(times)).any():
        raise column.error(
            int(wrong.argmax()),
            "; give every time as a number, or every one as in 2025-01-31 or 2025-01-31 08:30",
        )
    return times


def _seconds(texts: pd.Series) -> NDArray[np.float64]:
    if texts.str.match(_TWELVE_HOURS).any():
        texts = "1970-01-01 " + texts
    elif not _YEAR_FIRST.match(texts[0]) and _DURATION.match(texts[0]):
        texts = texts.where(texts.str.match(_DURATION)).str.replace(",", "")
        texts = texts.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        return pd.to_timedelta(texts, errors="coerce").dt.total_seconds().to_numpy()
    texts = texts.str.replace(_WEEK, _day_of_week, regex=True)
    # In 01/02/2025 the day and the month could be either way round.
    moments = pd.to_datetime(
        texts.where(texts.str.match(_YEAR_FIRST)), errors="coerce", utc=True, format="mixed"
    )
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _day_of_week(match: re.Match[str]) -> str:
    year, week, day = map(int, match.groups("1"))
    return str(date.fromisocalendar(year, 1, day) + timedelta(weeks=week - 1))


def _check_periods(column: Column, times: NDArray) -> None:
    """Refuse 2025.9 beside 2025.10, which may be two months or two decimal numbers."""
    if not (times % 1).any() or not np.allclose(100 * times, np.round(100 * times), 0, 1e-6):
        return
    texts, _, rows = column.distinct
    parts = [re.fullmatch(r"(\d+)\.([1-9]\d?)", text) for text in texts]
    if not all(parts):
        return
    wholes, counts = np.array([part.groups() for part in parts if part], float).T
    like_years = ((abs(wholes - 2000) < 200) & (counts <= 53)).all()
    if counts.min() < 10 <= counts.max() and (like_years or not (counts % 10).all()):
        raise column.error(
            rows[(counts >= 10).argmax()],
            ", which is ambiguous: as a decimal number .10 comes before .9, and as a month or week "
            "after it; write 2025-10, or give all times the same number of decimals",
        )


def with_dates(times: Column, dates: Column) -> NDArray[np.float64]:
    """Combine a column of dates with one of the times within each day."""
    within = read_times(times)
    if not np.isnan(times.numbers_or_nan()[0]):
        ticks = np.diff(np.unique(within))
        within = _DAY * (within - within.min()) / (ticks.sum() + ticks.min(initial=np.inf))
    elif _YEAR_FIRST.match(times.distinct.texts[0]):
        return within
    return read_times(dates) * (1 if np.isnan(dates.numbers_or_nan()[0]) else _DAY) + within


def find_gaps(steps: NDArray) -> NDArray[np.bool_]:
    """Mark the positive steps in time that skip rows. Irregular times show none."""
    if len(steps) < _FEWEST_EQUAL_STEPS:
        return np.zeros(len(steps), bool)
    multiples = steps / np.median(steps[steps <= 1.5 * np.quantile(steps, 0.1)])
    if np.mean(abs(multiples - multiples.round().clip(1)) <= _JITTER) < _REGULAR_SHARE:
        multiples = steps / np.median(steps)
        if np.mean(abs(multiples - 1) <= _JITTER) < 0.5:
            return np.zeros(len(steps), bool)
    return (multiples > 1.5) & (np.sum(abs(multiples - 1) <= _JITTER) >= _FEWEST_EQUAL_STEPS)

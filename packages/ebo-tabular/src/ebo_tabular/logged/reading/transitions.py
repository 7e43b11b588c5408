"""Logged transitions, and reading them from a table."""

from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.header import LOG_ROLES, ColumnNames, Header, Table, given_names
from ebo_tabular.logged.reading.labels import Labels, natural_key
from ebo_tabular.logged.reading.numbers import DecimalMark, NumberColumn, decimal_mark
from ebo_tabular.logged.reading.sources import open_table
from ebo_tabular.samplers.limits import MAX_MAGNITUDE, check_size
from ebo_theory import InputError

ENDED = -1
_TRUE = ("1", "1.0", "1,0", "true", "t", "yes", "y")
_FALSE = ("0", "0.0", "0,0", "false", "f", "no", "n", "")
_DONE = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)


@dataclass(frozen=True, eq=False)
class Transitions:
    """A log, as `read_transitions` returns it. Each array has one entry per row.

    Attributes:
        states: The labels of the states, in natural order (s2 before s10).
        actions: The labels of the actions, likewise.
        state: The index of the row's state in `states`.
        action: The index of its action in `actions`.
        reward: Its reward.
        next_state: The index of its next state, or -1 where the episode ended.

    Raises:
        InputError: If the arrays differ in length, or an entry is out of range.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    state: NDArray[np.intp]
    action: NDArray[np.intp]
    reward: NDArray[np.float64]
    next_state: NDArray[np.intp]

    def __post_init__(self) -> None:
        for name in ("states", "actions"):
            object.__setattr__(self, name, tuple(map(str, getattr(self, name))))
        self._convert("state", np.intp, 0, len(self.states) - 1)
        self._convert("action", np.intp, 0, len(self.actions) - 1)
        self._convert("reward", np.float64, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self._convert("next_state", np.intp, ENDED, len(self.states) - 1)

    def _convert(self, name: str, dtype: type, low: float, high: float) -> None:
        values = np.asarray(getattr(self, name))
        kinds, wanted = ("iu", "indices") if dtype is np.intp else ("biuf", "numbers")
        if values.dtype.kind not in kinds or values.shape != (np.size(self.state) or 1,):
            raise InputError(
                f"{name} holds {values.dtype} of shape {values.shape}; give {wanted}, one per row, "
                "or pass labelled columns to read_transitions"
            )
        values = values.astype(dtype, copy=False)
        if (outside := ~((low <= values) & (values <= high))).any():
            at = outside.argmax()
            raise InputError(
                f"{name}[{at}] is {values[at]}; give {wanted} from {low:g} to {high:g}"
            )
        object.__setattr__(self, name, values)


def read_transitions(
    path: Any, *, decimal: DecimalMark | None = None, columns: ColumnNames | None = None
) -> Transitions:
    """Read a log with the columns state, action, reward, next_state and optionally done.

    Args:
        path: A CSV, by its path or as an open file; a pandas or polars frame; a dict of columns;
            a list or array of rows; or a tuple of columns. Unnamed ones are in the order above.
        decimal: The rewards' decimal mark, "point" or "comma". It is needed only if no reward
            shows which it is.
        columns: The log's own names, such as `{"reward": "profit"}`, or all of them in the order
            above. The header `s,a,r,sp` needs none.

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
    rewards = NumberColumn("reward", decimal_mark(decimal))
    header = Header(LOG_ROLES[:4], LOG_ROLES[4:], given_names(columns))
    with open_table(path, header, "the log") as table:
        return _read_rows(table, rewards)


def _read_rows(table: Table, rewards: NumberColumn) -> Transitions:
    states, actions = Labels(), Labels()
    indices = array("i")
    pairs_checked = 0
    for place, (state, action, reward, next_state, *done) in table.rows:
        ended = _DONE.get(done[0].casefold()) if done else False
        if ended is None:
            raise InputError(f"{place}: done is {done[0][:40]!r}; give 1/0 or true/false")
        indices.append(states.index(state, "state", place))
        indices.append(actions.index(action, "action", place))
        indices.append(ENDED if ended else states.index(next_state, "next_state", place))
        rewards.append(reward, place)
        if len(states.names) * len(actions.names) > pairs_checked:
            pairs_checked = len(states.names) * len(actions.names)
            try:
                check_size(len(states.names), len(actions.names))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
    if not indices:
        raise InputError("the header has no rows below it; give at least one transition")
    state_names, state_order = _in_natural_order(states.names)
    action_names, action_order = _in_natural_order(actions.names)
    columns = np.asarray(indices).reshape(-1, 3).T
    return Transitions(
        states=state_names,
        actions=action_names,
        state=state_order[columns[0]],
        action=action_order[columns[1]],
        reward=np.array(rewards.finish(table.point_is_decimal)),
        next_state=state_order[columns[2]],
    )


def _in_natural_order(names: list[str]) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """The sorted labels, and each old index's new one. Index -1 stays -1."""
    ordered = tuple(sorted(names, key=natural_key))
    position = {name: index for index, name in enumerate(ordered)}
    return ordered, np.array([*(position[name] for name in names), ENDED])

"""Logged transitions, and reading them from CSV."""

import re
import unicodedata
from array import array
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.csv_numbers import NumberColumn
from ebo_tabular.logged.csv_table import Table, open_table
from ebo_tabular.samplers.limits import check_size
from ebo_theory import InputError

DecimalMark = Literal["point", "comma"]

ENDED = -1
MAX_LABEL_LENGTH = 200
_REQUIRED = ("state", "action", "reward", "next_state")
_MARKS = {"point": ".", "comma": ",", None: None}
_TRUE = ("1", "1.0", "1,0", "true", "t", "yes", "y")
_FALSE = ("0", "0.0", "0,0", "false", "f", "no", "n", "")
_DONE = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
# Under these names the end of an episode would be ignored without a word.
_DONE_SYNONYMS = ("terminated", "terminal", "is_terminal", "is_done", "dones")
_MISSING = ("", "nan", "n/a", "#n/a", "null")


@dataclass(frozen=True, eq=False)
class Transitions:
    """A log, as `read_transitions` returns it.

    Attributes:
        states, actions: The labels, in natural order (s2 before s10).
        state, action, reward, next_state: One entry per row. Labels are given by their index,
            and `next_state` is -1 where the episode ended.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    state: NDArray[np.intp]
    action: NDArray[np.intp]
    reward: NDArray[np.float64]
    next_state: NDArray[np.intp]


class _Labels:
    """Numbers the labels of states or actions as they appear."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._by_text: dict[str, int] = {}
        self._by_folded_name: dict[str, tuple[int, int]] = {}

    def index(self, text: str, column: str, line: int) -> int:
        if text not in self._by_text:
            self._by_text[text] = self._add(text, column, line)
        return self._by_text[text]

    def _add(self, text: str, column: str, line: int) -> int:
        if text.casefold() in _MISSING:
            raise InputError(f"line {line}: {column} is missing ({text!r}); give it a label")
        if len(text) > MAX_LABEL_LENGTH:
            raise InputError(f"line {line}: {column} has over {MAX_LABEL_LENGTH} characters")
        # One blank cell makes pandas write a whole column of integers as 3.0.
        name = re.sub(r"^(-?\d+)[.,]0$", r"\1", unicodedata.normalize("NFC", text))
        index, first_line = self._by_folded_name.setdefault(
            name.casefold(), (len(self.names), line)
        )
        if index == len(self.names):
            self.names.append(name)
        elif self.names[index] != name:
            raise InputError(
                f"line {line}: {column} {name!r} differs only in case from {self.names[index]!r} "
                f"on line {first_line}; spell them alike, or rename one"
            )
        return index

    def in_natural_order(self) -> tuple[tuple[str, ...], NDArray[np.intp]]:
        """The sorted labels, and each old index's new one. Index -1 stays -1."""
        ordered = tuple(sorted(self.names, key=_natural_key))
        position = {name: index for index, name in enumerate(ordered)}
        return ordered, np.array([*(position[name] for name in self.names), ENDED])


def _natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def read_transitions(
    path: str | PathLike[str], *, decimal: DecimalMark | None = None
) -> Transitions:
    """Read a CSV with the columns state, action, reward, next_state and optionally done.

    `decimal` names the rewards' decimal mark. It is needed only if no reward shows which it is.
    """
    if decimal not in _MARKS:
        raise InputError(f"decimal is {decimal!r}; choose 'point' or 'comma'")
    with open_table(Path(path), _REQUIRED, ("done", *_DONE_SYNONYMS)) as table:
        return _read_rows(table, NumberColumn("reward", _MARKS[decimal]))


def _read_rows(table: Table, rewards: NumberColumn) -> Transitions:
    extra = table.columns[len(_REQUIRED) :]
    if len(extra) > 1:
        raise InputError(f"the columns {' and '.join(extra)} both mark episode ends; keep one")
    states, actions = _Labels(), _Labels()
    indices = array("i")
    pairs_checked = 0
    for line, (state, action, reward, next_state, *done) in table.rows:
        ended = _DONE.get(done[0].casefold()) if done else False
        if ended is None:
            raise InputError(f"line {line}: {extra[0]} is {done[0][:40]!r}; give 1/0 or true/false")
        indices.append(states.index(state, "state", line))
        indices.append(actions.index(action, "action", line))
        indices.append(ENDED if ended else states.index(next_state, "next_state", line))
        rewards.append(reward, line)
        if len(states.names) * len(actions.names) > pairs_checked:
            pairs_checked = len(states.names) * len(actions.names)
            try:
                check_size(len(states.names), len(actions.names))
            except InputError as error:
                raise InputError(f"line {line}: {error}") from None
    if not indices:
        raise InputError("the header has no rows below it; give at least one transition")
    state_names, state_order = states.in_natural_order()
    action_names, action_order = actions.in_natural_order()
    columns = np.asarray(indices).reshape(-1, 3).T
    return Transitions(
        states=state_names,
        actions=action_names,
        state=state_order[columns[0]],
        action=action_order[columns[1]],
        reward=np.array(rewards.finish(point_is_decimal=table.delimiter == ",")),
        next_state=state_order[columns[2]],
    )

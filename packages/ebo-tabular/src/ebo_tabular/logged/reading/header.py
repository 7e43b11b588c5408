"""Which column of a table plays which role."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ebo_theory import InputError

_NAMES = {
    # Under its other names, the end of an episode would be ignored without a word.
    "done": ("done", "terminated", "terminal", "is_terminal", "is_done", "dones"),
    "probability": ("probability", "prob", "p"),
    "episode": ("episode", "episode_id", "trajectory", "trajectory_id"),
    "time": ("time", "timestamp", "datetime", "date", "step", "timestep", "t"),
    "truncated": ("truncated", "truncations", "timeout", "timeouts"),
}
# These count only if no column has a name above.
_SECOND_NAMES = {"done": ("terminals", "terminations", "termination", "is_terminated")}
# These count only if the header lacks a full name, since a column `d` may mean anything.
_OTHER_NAMES = {
    "state": ("s", "states", "obs", "observation", "observations"),
    "action": ("a", "actions"),
    "reward": ("r", "rewards"),
    "next_state": (
        *("sp", "s_next", "next_s", "s_prime", "next_states"),
        *("next_obs", "next_observation", "next_observations"),
    ),
    "done": ("d", *_SECOND_NAMES["done"]),
}


class Table(NamedTuple):
    """`rows` yields each row's place, such as "line 3", and its cells in the order of `roles`."""

    roles: list[str]
    rows: Iterator[tuple[str, list[Any]]]
    point_is_decimal: bool
    names: list[str]  # of the columns that play the roles
    unused: list[str]


class MissingColumns(Exception):
    def __init__(self, names: list[str]) -> None:
        self.names = names

    def complaint(self, place: str, header: "Header") -> InputError:
        usual = (header.given.get(role, role) for role in header.required)
        remedy = f"start the table with a header such as {','.join(usual)}"
        if "reward" in header.required:
            remedy += ", or name its own columns with --columns"
        if all(key(name).startswith(("next", "episode")) for name in self.names):
            remedy += ". Next states can come from a column episode or time, and gamma 0 needs none"
        return InputError(f"{place} lacks the column {', '.join(self.names)}; {remedy}")


def key(name: str) -> str:
    """`Next State`, `next-state` and `nextState` all name one column, as do `sp` and `s'`."""
    return "sp" if name.strip().casefold() in ("s'", "s′", "s’") else _letters(name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@dataclass(frozen=True)
class Header:
    """The roles that a table must and may have, and the names that the user gave to some.

    A `given` name must be there. One that is merely `known`, from the log, may be. So may a
    `wanted` one, whose column can play a second role. A state of several columns has a role for
    each, such as "state:stock".
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    given: Mapping[str, str] = field(default_factory=dict)
    known: Mapping[str, str] = field(default_factory=dict)
    wanted: Mapping[str, str] = field(default_factory=dict)

    def locate(self, cells: Sequence[str], place: str) -> dict[str, int]:
        """Each role's position, or `MissingColumns`."""
        try:
            return self._locate(cells, place, _SECOND_NAMES)
        except MissingColumns:
            known = {role: (name,) for role, name in self.known.items()}
            return self._locate(cells, place, _OTHER_NAMES | known)

    def _locate(
        self, cells: Sequence[str], place: str, others: Mapping[str, tuple[str, ...]]
    ) -> dict[str, int]:
        named = {role: _positions_of(name, cells) for role, name in self.given.items()}
        taken = {position for positions in named.values() for position in positions}
        keys = {at: key(cell) for at, cell in enumerate(cells) if at not in taken}
        found = {}
        for role in (*self.required, *self.optional):
            full, short = (
                [at for at, text in keys.items() if text in map(key, names)]
                for names in (_NAMES.get(role, (role,)), others.get(role, ()))
            )
            found[role] = named.get(role, full or short)
        found |= {role: _positions_of(name, cells) for role, name in self.wanted.items()}
        needed = dict.fromkeys((*self.required, *self.given))
        if missing := [self.given.get(role, role) for role in needed if not found[role]]:
            raise MissingColumns(missing)
        for role, positions in found.items():
            if len(positions) > 1:
                both = " and ".join(cells[at].strip() for at in positions)
                remedy = "keep one" + ", or name it with --columns" * ("reward" in self.required)
                raise InputError(f"{place} has two {role} columns, {both}; {remedy}")
        return {role: positions[0] for role, positions in found.items() if positions}


def locate(headers: Sequence[Header], cells: Sequence[str], place: str) -> dict[str, int]:
    """The positions under the first header that fits, or the `MissingColumns` of the closest."""
    misses = []
    for header in headers:
        try:
            return header.locate(cells, place)
        except MissingColumns as missing:
            misses.append((len(missing.names), -len(header.required), missing))
    raise min(misses, key=lambda miss: miss[:2])[2]


def split_names(cells: Sequence[str], found: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """The names of the columns that were found, and of the others."""
    names = [cell.strip() for cell in cells]
    unused = [name for at, name in enumerate(names) if at not in found.values()]
    return [names[at] for at in found.values()], unused


def _positions_of(name: str, cells: Sequence[str]) -> list[int]:
    exact = [at for at, cell in enumerate(cells) if cell.strip() == name]
    return exact or [at for at, cell in enumerate(cells) if key(cell) == key(name) != ""]

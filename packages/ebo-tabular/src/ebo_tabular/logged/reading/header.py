"""Which column of a table plays which role."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from numpy.typing import NDArray

from ebo_tabular.logged.reading.columns import Column
from ebo_tabular.logged.reading.numbers import NumberStyle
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


# Messages call these columns by their roles, and the others by their own names.
_NAMED_BY_ROLE = ("state", "action", "reward", "next_state", "done", "truncated", "probability")


class Table(NamedTuple):
    """A user's table has columns that play a role, and those that the user did not mention."""

    columns: dict[str, Column]
    unused: list[Column]
    named: frozenset[str]  # the roles whose columns the user chose

    def starting_with(self, role: str) -> list[Column]:
        """List the columns of a role that may have several."""
        return [x for name, x in self.columns.items() if name.partition(":")[0] == role]


class Layout(NamedTuple):
    """A layout says where in a header each role is."""

    names: list[str]
    positions: dict[str, int]
    unused: list[int]
    named: frozenset[str]

    def table(
        self, cells: Mapping[int, NDArray], place: Callable[[int], str], style: NumberStyle
    ) -> Table:
        def column(role: str, at: int) -> Column:
            is_alone = not any(other.startswith(f"{role}:") for other in self.positions)
            title = role if role in _NAMED_BY_ROLE and is_alone else self.names[at]
            return Column(self.names[at], cells[at], lambda row: (title, place(row)), style)

        by_role = {role: column(role, at) for role, at in self.positions.items()}
        return Table(by_role, [column("", at) for at in self.unused if at in cells], self.named)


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


def numbered_columns(role: str, cells: Sequence[str]) -> tuple[str, ...]:
    """Find a role's columns that are named like state_0 or obs[1], in the order of the numbers."""
    for name in (role, *_OTHER_NAMES[role]):
        matches = [re.fullmatch(rf"{key(name)}(\d{{1,9}})", key(cell)) for cell in cells]
        found = [(int(x[1]), cell.strip()) for x, cell in zip(matches, cells, strict=True) if x]
        if found and len(name) > 1:  # s1 and s2 may as well be a state and the next.
            return tuple(cell for _, cell in sorted(found))
    return ()


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@dataclass(frozen=True)
class Header:
    """A header lists the roles that a table must and may have, and the user's names for some.

    A `given` name must be there. One that is merely `known`, from the log, may be. So may a
    `wanted` one, whose column can play a second role. A state of several columns has a role for
    each, such as "state:stock".
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    given: Mapping[str, str] = field(default_factory=dict)
    known: Mapping[str, str] = field(default_factory=dict)
    wanted: Mapping[str, str] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()

    def locate(self, cells: Sequence[str], place: str) -> Layout:
        """Find each role's position, or raise `MissingColumns`."""
        cells = [cell.strip() or f"Unnamed: {at}" for at, cell in enumerate(cells)]
        try:
            return self._locate(cells, place, _SECOND_NAMES)
        except MissingColumns:
            known = {role: (name,) for role, name in self.known.items()}
            return self._locate(cells, place, _OTHER_NAMES | known)

    def _locate(
        self, cells: Sequence[str], place: str, others: Mapping[str, tuple[str, ...]]
    ) -> Layout:
        named = {role: _positions_of(name, cells) for role, name in self.given.items()}
        taken = {position for positions in named.values() for position in positions}
        taken |= {at for name in self.ignored for at in _positions_of(name, cells)}
        keys = {at: key(cell) for at, cell in enumerate(cells) if at not in taken}
        found = {}
        for role in (*self.required, *self.optional):
            full, short = (
                [at for at, text in keys.items() if text in map(key, names)]
                for names in (_NAMES.get(role, (role,)), others.get(role, ()))
            )
            found[role] = named.get(role, full or short)
        times = {keys.get(at): at for at in found.get("time", ())}
        if times.keys() == {"date", "time"}:
            found |= {role: [at] for role, at in times.items() if role}
        found |= {role: _positions_of(name, cells) for role, name in self.wanted.items()}
        needed = dict.fromkeys((*self.required, *self.given))
        if missing := [self.given.get(role, role) for role in needed if not found[role]]:
            raise MissingColumns(missing)
        for role, positions in found.items():
            if len(positions) > 1:
                both = " and ".join(cells[at] for at in positions)
                remedy = "keep one" + ", or name it with --columns" * ("reward" in self.required)
                raise InputError(f"{place} has two {role} columns, {both}; {remedy}")
        by_role = {role: positions[0] for role, positions in found.items() if positions}
        unused = [at for at in keys if at not in by_role.values()]
        return Layout(list(cells), by_role, unused, frozenset(self.given))


def locate(headers: Sequence[Header], cells: Sequence[str], place: str) -> Layout:
    """Use the first header that fits, or raise the `MissingColumns` of the closest."""
    misses = []
    for header in headers:
        try:
            return header.locate(cells, place)
        except MissingColumns as missing:
            misses.append((len(missing.names), -len(header.required), missing))
    raise min(misses, key=lambda miss: miss[:2])[2]


def _positions_of(name: str, cells: Sequence[str]) -> list[int]:
    exact = [at for at, cell in enumerate(cells) if cell == name]
    return exact or [at for at, cell in enumerate(cells) if key(cell) == key(name) != ""]

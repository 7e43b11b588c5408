"""Which column of a table plays which role."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ebo_theory import InputError

ColumnNames: TypeAlias = Mapping[str, str] | Sequence[str]

LOG_ROLES = ("state", "action", "reward", "next_state", "done")
_NAMES = {
    # Under its other names, the end of an episode would be ignored without a word.
    "done": ("done", "terminated", "terminal", "is_terminal", "is_done", "dones"),
    "probability": ("probability", "prob", "p"),
}
# These count only if the header lacks a full name, since a column `d` may mean anything.
_OTHER_NAMES = {
    "state": ("s", "states", "obs", "observation", "observations"),
    "action": ("a", "actions"),
    "reward": ("r", "rewards"),
    "next_state": (
        *("sp", "s_next", "next_s", "s_prime", "next_states"),
        *("next_obs", "next_observation", "next_observations"),
    ),
    "done": ("d", "terminals", "terminations"),
}


class Table(NamedTuple):
    """`rows` yields each row's place, such as "line 3", and its cells in the order of `roles`."""

    roles: list[str]
    rows: Iterator[tuple[str, list[Any]]]
    point_is_decimal: bool


class MissingColumns(Exception):
    def __init__(self, names: list[str]) -> None:
        self.names = names


def key(name: str) -> str:
    """`Next State`, `next-state` and `nextState` all name one column, as do `sp` and `s'`."""
    return "sp" if name.strip().casefold() in ("s'", "s′", "s’") else _letters(name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@dataclass(frozen=True)
class Header:
    """The roles that a table must and may have, and the names that the user gave to some.

    A `given` name must be there. One that is merely `known`, from the log, may be.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    given: Mapping[str, str] = field(default_factory=dict)
    known: Mapping[str, str] = field(default_factory=dict)

    def locate(self, cells: Sequence[str], place: str) -> dict[str, int]:
        """Each role's position, or `MissingColumns`."""
        try:
            return self._locate(cells, place, {})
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
        needed = dict.fromkeys((*self.required, *self.given))
        if missing := [self.given.get(role, role) for role in needed if not found[role]]:
            raise MissingColumns(missing)
        for role, positions in found.items():
            if len(positions) > 1:
                both = " and ".join(cells[at].strip() for at in positions)
                raise InputError(f"{place} has two {role} columns, {both}; keep one")
        return {role: positions[0] for role, positions in found.items() if positions}

    def complaint(self, place: str, missing: Sequence[str]) -> InputError:
        remedy = f"start the table with a header such as {','.join(self.required)}"
        if "reward" in self.required:
            remedy += ", or name its own columns with --columns"
        return InputError(f"{place} lacks the column {', '.join(missing)}; {remedy}")


def _positions_of(name: str, cells: Sequence[str]) -> list[int]:
    exact = [at for at, cell in enumerate(cells) if cell.strip() == name]
    return exact or [at for at, cell in enumerate(cells) if key(cell) == key(name) != ""]


def given_names(columns: ColumnNames | None) -> dict[str, str]:
    """The user's name for each role: from a mapping, `role=name` texts, or names in order."""
    if not columns:
        return {}
    if isinstance(columns, Mapping):
        pairs = [(str(role), str(name)) for role, name in columns.items()]
    else:
        texts = [columns] if isinstance(columns, str) else [str(name) for name in columns]
        texts = texts[0].split(",") if len(texts) == 1 else texts
        if all("=" in text for text in texts):
            pairs = [(text.partition("=")[0], text.partition("=")[2]) for text in texts]
        elif len(texts) in (4, 5):
            pairs = list(zip(LOG_ROLES, texts, strict=False))
        else:
            raise InputError(
                f"columns is {texts}; give the names for state, action, reward, next_state and "
                "optionally done in that order, or pairs such as reward=profit"
            )
    roles, names = {key(role): role for role in LOG_ROLES}, {}
    for role, name in pairs:
        if key(role) not in roles:
            raise InputError(
                f"columns maps {role!r} to {name!r}; put one of {', '.join(LOG_ROLES)} first, "
                "and your name for it second"
            )
        names[roles[key(role)]] = name.strip()
    if len(set(names.values())) < len(pairs):
        raise InputError(f"columns is {columns!r}; give each role once, and its own column")
    return names

"""The sets of columns that a log or a policy may have, given the names that the user chose."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ebo_tabular.logged.reading.header import (
    Header,
    Layout,
    MissingColumns,
    key,
    locate,
    numbered_columns,
)
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_theory import InputError

ColumnNames: TypeAlias = Mapping[str, str | Sequence[str]] | Sequence[str]
GivenNames: TypeAlias = Mapping[str, tuple[str, ...]]

_POSITIONAL_ROLES = ("state", "action", "reward", "next_state", "done")
_ORDER_ROLES = ("episode", "time", "truncated")
_ROLES = {key(role): role for role in (*_POSITIONAL_ROLES, *_ORDER_ROLES, "date", "ignore")}
_ROLES_WITH_SEVERAL = ("state", "action", "next_state", "episode", "ignore")


def given_names(columns: ColumnNames | None) -> GivenNames:
    """Read the user's names for each role from a mapping, `role=name` texts, or names in order."""
    names: dict[str, tuple[str, ...]] = {}
    pairs = _role_name_pairs(columns) if columns else []
    for text, name in pairs:
        if (role := _ROLES.get(key(text))) is None:
            raise InputError(
                f"columns maps {text!r} to {name!r}; put one of {', '.join(_ROLES.values())} "
                "first, and your name for it second"
            )
        parts = name if isinstance(name, Sequence) and not isinstance(name, str) else [name]
        names[role] = tuple(str(part).strip() for part in parts)
        if not parts or (len(parts) > 1 and role not in _ROLES_WITH_SEVERAL):
            raise InputError(f"columns maps {role} to {name!r}; give it one column")
    # The time and the episode may also be a part of the state.
    used = [
        name for role, parts in names.items() if role not in ("time", "episode") for name in parts
    ]
    if len(names) < len(pairs) or len(set(used)) < len(used):
        raise InputError(f"columns is {columns!r}; give each role once, and its own column")
    return names


def _role_name_pairs(columns: ColumnNames) -> list[tuple[str, object]]:
    if isinstance(columns, Mapping):
        return [(str(r), n.tolist() if hasattr(n, "tolist") else n) for r, n in columns.items()]
    texts = [columns] if isinstance(columns, str) else [str(name) for name in columns]
    if len(texts) == 1:
        has_roles = key(texts[0].partition("=")[0]) in _ROLES and "=" in texts[0]
        texts = re.split(",(?=[^,]*=)" if has_roles else ",", texts[0])
    if all("=" in text for text in texts):
        return [(text.partition("=")[0], text.partition("=")[2]) for text in texts]
    if len(texts) in (4, 5):
        return list(zip(_POSITIONAL_ROLES, texts, strict=False))
    raise InputError(
        f"columns is {texts}; give the names for state, action, reward, next_state and "
        "optionally done in that order, or pairs such as reward=profit or state=stock,orders"
    )


def log_headers(names: GivenNames, is_bandit: bool, wanted: Mapping[str, str]) -> list[Header]:
    """List a log's headers: first with next states, and then with what can stand in for them."""
    # A comma parts a state's columns, unless a column has one in its name.
    parted = {
        role: tuple(part.strip() for name in parts for part in name.split(","))
        for role, parts in names.items()
        if role in _ROLES_WITH_SEVERAL and len(parts) == 1
    }
    readings = [names] if {**names, **parted} == names else [{**names, **parted}, names]
    headers = [each for reading in readings for each in _headers(reading, is_bandit, wanted)]
    if not headers:
        raise InputError(
            "columns gives state and next_state different numbers of columns; name the same "
            "ones, in the same order"
        )
    return [
        *headers,
        _Numbered(headers[0].required, names=names, is_bandit=is_bandit, wanted=wanted),
    ]


@dataclass(frozen=True, kw_only=True)
class _Numbered(Header):
    """This finds a role that the user did not name in columns such as state_0 and state_1."""

    names: GivenNames
    is_bandit: bool

    def locate(self, cells: Sequence[str], place: str) -> Layout:
        found = {
            role: numbered_columns(role, cells)
            for role in ("state", "action", "next_state")
            if role not in self.names and not (role == "next_state" and "state" in self.names)
        }
        if not any(found.values()):
            raise MissingColumns(list(self.required))
        names = {**self.names, **{role: family for role, family in found.items() if family}}
        return locate(log_headers(names, self.is_bandit, self.wanted)[:-1], cells, place)


def _headers(names: GivenNames, is_bandit: bool, wanted: Mapping[str, str]) -> Iterator[Header]:
    own, following = names.get("state", ()), names.get("next_state")
    if following and len(following) != max(len(own), 1):
        return
    suffixes = [f":{name}" for name in own] if len(own) > 1 else [""]
    states, next_states = ([role + end for end in suffixes] for role in ("state", "next_state"))
    given = {role: parts[0] for role, parts in names.items() if role not in _ROLES_WITH_SEVERAL}
    given |= dict(zip(states, own, strict=False))
    for role in "action", "episode":
        given |= {f"{role}:{x}" if at else role: x for at, x in enumerate(names.get(role, ()))}

    def header(more: Sequence[str], optional: Sequence[str], nexts: Sequence[str] = ()) -> Header:
        all_given = given | dict(zip(next_states, nexts, strict=False))
        required = (*states, "action", "reward", *more)
        ordering = [role for role in _ORDER_ROLES if role in given or role in optional]
        others = [x for x in dict.fromkeys(("done", *ordering, *given)) if x not in required]
        return Header(required, tuple(others), all_given, {}, wanted, names.get("ignore", ()))

    if following or len(own) <= 1:
        yield header(next_states, ("truncated",), following or ())
    if following:
        return
    for pattern in ("next_{}", "{}_next") if own else ():
        yield header(next_states, ("truncated",), [pattern.format(name) for name in own])
    if is_bandit:
        yield header((), ())
    else:
        yield from (header([role], _ORDER_ROLES) for role in _ORDER_ROLES)


def pair_headers(log: Transitions, names: GivenNames, optional: tuple[str, ...]) -> list[Header]:
    """List the headers of a table of states and actions, which may use the log's names."""
    known = {role: parts[0] for role, parts in names.items() if len(parts) == 1}
    headers = [Header(("state", "action"), optional, known=known)]
    if len(log.state_columns or ()) > 1:
        given = {f"state:{name}": name for name in log.state_columns or ()}
        headers.append(Header((*given, "action"), optional, given, known))
    return headers

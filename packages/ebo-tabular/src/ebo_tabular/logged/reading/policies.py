"""Policies, ruled-out actions and start states, read against the labels of a log."""

import difflib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.limits import check_feature_actions
from ebo_tabular.logged.reading.choices import Choice, Choices, action_shares
from ebo_tabular.logged.reading.columns import Column, cell_text
from ebo_tabular.logged.reading.header import Table
from ebo_tabular.logged.reading.labels import Labels
from ebo_tabular.logged.reading.layouts import GivenNames, pair_headers
from ebo_tabular.logged.reading.sources import open_table
from ebo_tabular.logged.reading.states import StateIndex
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_theory import InputError

# People write a third as 0.33.
_SUM_TOLERANCE = 0.0201


def read_policy(
    source: Any,
    log: Transitions,
    available: NDArray[np.bool_] | None,
    what: str,
    names: GivenNames,
    growing: Labels | None = None,
) -> NDArray[np.float64]:
    """Read action probabilities [S, A]. A state that the log never leaves may have all zeros.

    If the actions' labels are `growing`, those that the log lacks are added, and get columns too.
    """
    shape = len(log.states), len(log.actions)
    allowed = np.broadcast_to(True if available is None else available, shape)
    actions, states = growing or Labels(log.actions), StateIndex(log)
    cells = []
    with _open_choices(source, log, states, what, names) as (choices, has_shares):
        places: dict[tuple[int, int], str] = {}
        for place, state, action, cell in choices:
            pair = state, actions.index(action, "action", place)
            if pair in places:
                raise InputError(
                    f"{place} repeats {states.names[state]!r}, {action!r} of {places[pair]}; "
                    "keep one"
                )
            places[pair] = place
            # A probability has no thousands, so a comma can only be its decimal mark.
            cells.append(cell.replace(",", ".") if isinstance(cell, str) else cell)
        shares = Column.of("probability", cells, list(places.values()).__getitem__).numbers()
        if growing:
            check_feature_actions(len(actions.names))
            allowed = np.pad(
                allowed, [(0, 0), (0, len(actions.names) - shape[1])], constant_values=True
            )
        policy, listed = np.zeros(allowed.shape), np.zeros(shape[0], bool)
        for (s, a), share in zip(places, shares, strict=True):
            if not 0 <= share <= 1:
                raise InputError(f"{places[s, a]}: probability is {share:g}; give one from 0 to 1")
            if s < shape[0]:
                listed[s] = True
                if share > 0:
                    _check_action(actions.names[a], a, allowed[s], log, places[s, a])
                    policy[s, a] = share
        unknown = states.names[shape[0] :]
        _check_listed(listed, unknown, log)
        _check_sums(policy, listed, log, has_shares)
    _warn_of_unknown(what, "states", unknown)
    return policy / np.where(listed, policy.sum(axis=1), 1)[:, None]


@contextmanager
def _open_choices(
    source: Any, log: Transitions, states: StateIndex, what: str, names: GivenNames
) -> Iterator[tuple[Iterable[Choice], bool]]:
    """Yield the choices, and whether they come with probabilities."""
    if (choices := _choices_by_index(source, log, what)) is not None:
        try:
            yield choices, True
        except InputError as error:
            raise InputError(f"{what}: {error}") from None
        return
    headers = pair_headers(log, names, ("probability",))
    with open_table(_as_rows(source, log), headers, what) as table:
        yield _table_choices(table, states), "probability" in table.columns


def _choices_by_index(source: Any, log: Transitions, what: str) -> Iterable[Choice] | None:
    """Read the forms of a policy in which no state needs to be looked up."""
    if isinstance(source, Choices):
        return source.each
    if not _is_array(source, log, what):
        return None
    return (
        Choice(f"row {s}", s, log.actions[a], share)
        for (s, a), share in zip(
            np.argwhere(source).tolist(), source[source != 0].tolist(), strict=True
        )
    )


def _table_choices(table: Table, states: StateIndex) -> Iterator[Choice]:
    actions, shares = table.columns["action"], table.columns.get("probability")
    cells = zip(*(column.texts() for column in table.starting_with("state")), strict=True)
    for row, (parts, action) in enumerate(zip(cells, actions.texts(), strict=True)):
        state = states.index(parts, place := actions.place(row), actions.style.point_is_decimal)
        yield Choice(place, state, action, 1.0 if shares is None else shares.cells[row])


def _check_action(name: str, index: int, allowed: NDArray, log: Transitions, place: str) -> None:
    if index >= len(allowed):
        raise InputError(
            f"{place}: the log never takes the action {name!r}, so it cannot tell its value; "
            f"{_suggestion(name, log.actions)}"
        )
    if not allowed[index]:
        raise InputError(f"{place}: the action {name!r} is ruled out in this state; choose another")


def _check_listed(listed: NDArray, unknown: list[str], log: Transitions) -> None:
    if missing := [log.states[state] for state in np.unique(log.state) if not listed[state]]:
        hint = f" (the log has no {_some(unknown)})" if unknown else ""
        raise InputError(
            f"there is no action for the state {_some(missing)}{hint}; "
            "give one for each state of the log"
        )


def _check_sums(policy: NDArray, listed: NDArray, log: Transitions, has_shares: bool) -> None:
    totals = policy.sum(axis=1)
    if (wrong := listed & (abs(totals - 1) > _SUM_TOLERANCE)).any():
        name, total = log.states[wrong.argmax()], totals[wrong.argmax()]
        raise InputError(
            f"the probabilities of state {name!r} sum to {total:g}; make them sum to 1"
            if has_shares
            else f"state {name!r} has {total:g} actions; keep one, or add a probability column"
        )


def read_available(
    source: Any, only_logged: bool, log: Transitions, names: GivenNames
) -> NDArray[np.bool_]:
    """Find which actions each state offers, [S, A], given the pairs that `source` rules out."""
    available = np.ones((len(log.states), len(log.actions)), bool)
    if only_logged:
        available[log.state] = False
        available[log.state, log.action] = True
    if _is_array(source, log, "unavailable"):
        available &= source == 0
    elif source is not None:
        states, actions = StateIndex(log), Labels(log.actions)
        rows = _as_rows(source, log)
        headers = pair_headers(log, names, ("probability",) if rows is not source else ())
        with open_table(rows, headers, "unavailable") as table:
            for place, s, action, _ in _table_choices(table, states):
                a = actions.index(action, "action", place)
                if s < len(log.states) and a < len(log.actions):
                    available[s, a] = False
        _warn_of_unknown("unavailable", "states", states.names[len(log.states) :])
        _warn_of_unknown("unavailable", "actions", actions.names[len(log.actions) :])
    if stuck := [log.states[state] for state in np.flatnonzero(~available.any(axis=1))]:
        raise InputError(
            f"every action of the state {_some(stuck)} is ruled out; leave it one, or mark the "
            "rows that lead to it as done"
        )
    return available


def read_start(start: Any, log: Transitions) -> NDArray[np.float64]:
    """Read start probabilities [S] from a label, several labels, or a mapping to weights."""
    if isinstance(start, Mapping):
        weighted = list(start.items())
    else:
        is_one = isinstance(start, str) or not isinstance(start, Iterable) or _is_state(start, log)
        weighted = [(label, 1) for label in ([start] if is_one else start)]
    states, shares = StateIndex(log), np.zeros(len(log.states))
    for label, weight in weighted:
        text = cell_text(label)
        if (index := states.index([text], "start")) >= len(log.states):
            raise InputError(
                f"start: the log has no state {text!r}; {_suggestion(text, log.states)}"
            )
        if not isinstance(weight, int | float | np.number) or not 0 <= weight < np.inf:
            raise InputError(f"start gives {text!r} the weight {weight!r}; give a number from 0 up")
        shares[index] += weight
    if not shares.any():
        raise InputError("start has no state with any weight; give at least one")
    return shares / shares.sum()


def _is_state(start: Any, log: Transitions) -> bool:
    """Tell whether a sequence is one state's columns, and not a list of states."""
    if getattr(start, "shape", None) == () or cell_text(start) in log.states:
        return True
    several = len(log.state_columns or ()) > 1
    return several and not any(cell_text(part).count(",") for part in start)


def _is_array(source: Any, log: Transitions, what: str) -> bool:
    if not isinstance(source, np.ndarray) or source.dtype.kind not in "biuf":
        return False
    if source.shape != (shape := (len(log.states), len(log.actions))):
        raise InputError(
            f"{what} has shape {source.shape}; give a table of {shape} in the order of the "
            "log's states and actions, or a dict from state to action"
        )
    return True


def _as_rows(source: Any, log: Transitions) -> Any:
    """Turn a mapping from states into rows, and leave any other source as it is."""
    if hasattr(source, "to_dict") and not hasattr(source, "columns"):
        source = source.to_dict()  # a pandas Series, indexed by state
    if not isinstance(source, Mapping) or {"state", "action"} <= source.keys():
        return source
    if log.state_columns and log.state_columns.keys() <= source.keys():
        return source
    return [(state, *pair) for state, choice in source.items() for pair in action_shares(choice)]


def _suggestion(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {_some(known)}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _warn_of_unknown(what: str, kind: str, names: Sequence[str]) -> None:
    if names:
        message = f"{what} names {kind} that are not in the log, and play no part: {_some(names)}"
        warnings.warn(message, stacklevel=4)

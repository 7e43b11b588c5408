"""Policies, ruled-out actions and start states, read against the labels of a log."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.header import Header
from ebo_tabular.logged.reading.labels import Labels
from ebo_tabular.logged.reading.memory_table import cell_text
from ebo_tabular.logged.reading.numbers import NumberColumn
from ebo_tabular.logged.reading.sources import open_table
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_theory import InputError

# People write a third as 0.33.
_SUM_TOLERANCE = 0.0201


def read_policy(
    source: Any,
    log: Transitions,
    available: NDArray[np.bool_] | None,
    what: str,
    names: Mapping[str, str],
) -> NDArray[np.float64]:
    """Action probabilities [S, A]. A state that the log never leaves needs none."""
    shape = len(log.states), len(log.actions)
    allowed = np.ones(shape, bool) if available is None else available
    states, actions = Labels(log.states), Labels(log.actions)
    header = Header(("state", "action"), ("probability",), known=names)
    with open_table(_as_rows(source, log, what), header, what) as table:
        shares = NumberColumn("probability", ".")
        places: dict[tuple[int, int], str] = {}
        for place, (state, action, *rest) in table.rows:
            pair = states.index(state, "state", place), actions.index(action, "action", place)
            if pair in places:
                raise InputError(
                    f"{place} repeats {state!r}, {action!r} of {places[pair]}; keep one"
                )
            places[pair] = place
            cell = rest[0] if rest else 1.0
            # A probability has no thousands, so a comma can only be its decimal mark.
            shares.append(cell.replace(",", ".") if isinstance(cell, str) else cell, place)
        policy, listed = np.zeros(shape), np.zeros(shape[0], bool)
        for (s, a), share in zip(places, shares.finish(point_is_decimal=True), strict=True):
            if not 0 <= share <= 1:
                raise InputError(f"{places[s, a]}: probability is {share:g}; give one from 0 to 1")
            if s < shape[0]:
                listed[s] = True
                if share > 0:
                    _check_action(actions.names[a], a, allowed[s], log, places[s, a])
                    policy[s, a] = share
        unknown = states.names[shape[0] :]
        _check_listed(listed, unknown, log)
        _check_sums(policy, listed, log, has_shares="probability" in table.roles)
    _warn_of_unknown(what, "states", unknown)
    # Under the prior all actions of such a state are alike.
    policy[~listed] = allowed[~listed]
    return policy / policy.sum(axis=1, keepdims=True)


def _check_action(name: str, index: int, allowed: NDArray, log: Transitions, place: str) -> None:
    if index >= len(log.actions):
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
    source: Any, only_logged: bool, log: Transitions, names: Mapping[str, str]
) -> NDArray[np.bool_]:
    """Which actions each state offers, [S, A], given the pairs that `source` rules out."""
    available = np.ones((len(log.states), len(log.actions)), bool)
    if only_logged:
        available[log.state] = False
        available[log.state, log.action] = True
    if source is not None:
        states, actions = Labels(log.states), Labels(log.actions)
        rows = _as_rows(source, log, "unavailable")
        header = Header(
            ("state", "action"), ("probability",) if rows is not source else (), known=names
        )
        with open_table(rows, header, "unavailable") as table:
            for place, (state, action, *_) in table.rows:
                s, a = states.index(state, "state", place), actions.index(action, "action", place)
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
    """The shares [S] of a label, of several labels, or of a mapping from label to weight."""
    if isinstance(start, Mapping):
        weighted = list(start.items())
    else:
        is_one = cell_text(start) in log.states or isinstance(start, str) or np.ndim(start) == 0
        weighted = [(label, 1) for label in ([start] if is_one else start)]
    states, shares = Labels(log.states), np.zeros(len(log.states))
    for label, weight in weighted:
        text = cell_text(label)
        if (index := states.index(text, "the state", "start")) >= len(log.states):
            raise InputError(
                f"start: the log has no state {text!r}; {_suggestion(text, log.states)}"
            )
        if not isinstance(weight, int | float | np.number) or not 0 <= weight < np.inf:
            raise InputError(f"start gives {text!r} the weight {weight!r}; give a number from 0 up")
        shares[index] += weight
    if not shares.any():
        raise InputError("start has no state with any weight; give at least one")
    return shares / shares.sum()


def _as_rows(source: Any, log: Transitions, what: str) -> Any:
    """Rows for a table [S, A] or a mapping from states; any other source as it is."""
    if isinstance(source, np.ndarray) and source.dtype.kind in "biuf":
        if source.shape != (shape := (len(log.states), len(log.actions))):
            raise InputError(
                f"{what} has shape {source.shape}; give a table of {shape} in the order of the "
                "log's states and actions, or a dict from state to action"
            )
        return [(log.states[s], log.actions[a], source[s, a]) for s, a in np.argwhere(source)]
    if hasattr(source, "to_dict") and not hasattr(source, "columns"):
        source = source.to_dict()  # a pandas Series, indexed by state
    if not isinstance(source, Mapping) or {"state", "action"} <= source.keys():
        return source
    rows: list[tuple] = []
    for state, choice in source.items():
        if not isinstance(choice, Mapping):
            several = isinstance(choice, list | set)
            choice = dict.fromkeys(choice, 1 / (len(choice) or 1)) if several else {choice: 1}
        rows += [(state, action, share) for action, share in choice.items()]
    return rows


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

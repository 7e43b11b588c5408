"""How large a log may be."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.transitions import ENDED, Transitions
from ebo_theory import InputError

# A policy's value takes a dense inverse over the states, and each tried pair's draws are kept.
MAX_LOGGED_STATES = 2_000
MAX_TRIED_PAIRS = 20_000
# The results have a row for each state and action, tried or not.
MAX_TABLE_SIZE = 1_000_000
MAX_FEATURE_ACTIONS = 100
FEATURES_HINT = "give --features (features=True) to share what is known between near states"


def too_many_states(place: str, hint: str = "") -> InputError:
    return InputError(
        f"{place}: the log passes the limit of {MAX_LOGGED_STATES:,} states{hint}; merge similar "
        f"states, or {FEATURES_HINT}"
    )


def check_table_size(log: Transitions, place_of: Callable[[int], str], hint: str = "") -> None:
    """Refuse a log that is too large, and name the row that passes the limit."""
    if len(log.states) > MAX_LOGGED_STATES:
        met = np.c_[log.state, np.where(log.next_state == ENDED, log.state, log.next_state)]
        raise too_many_states(place_of(_first_entries(met)[: MAX_LOGGED_STATES + 1][-1] // 2), hint)
    firsts = _first_entries(log.state * len(log.actions) + log.action)
    if len(firsts) > MAX_TRIED_PAIRS:
        raise InputError(
            f"{place_of(firsts[MAX_TRIED_PAIRS])}: the log passes the limit of {MAX_TRIED_PAIRS:,} "
            "tried state-action pairs; merge similar states or actions"
        )
    if len(log.states) * len(log.actions) > MAX_TABLE_SIZE:
        raise InputError(
            f"{len(log.states):,} states and {len(log.actions):,} actions exceed the limit of "
            f"{MAX_TABLE_SIZE:,} Q-values; merge similar states or actions"
        )


def check_feature_actions(count: int) -> None:
    if count > MAX_FEATURE_ACTIONS:
        raise InputError(
            f"there are {count:,} actions, and features take {MAX_FEATURE_ACTIONS} unless they are "
            "numbers; merge them"
        )


def _first_entries(values: NDArray) -> NDArray:
    return np.sort(np.unique(values, return_index=True)[1])

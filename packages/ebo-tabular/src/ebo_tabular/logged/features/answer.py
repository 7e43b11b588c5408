"""A policy's value and Q-values from features, for the states that a result lists."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.evaluation import (
    Estimate,
    PolicyValue,
    Question,
    compare_draws,
    estimate_of,
    thin_pairs,
)
from ebo_tabular.logged.features.ensemble import Rows, draw_values
from ebo_tabular.logged.features.support import support_of
from ebo_tabular.logged.horizon import value_range
from ebo_tabular.logged.reading.transitions import ENDED, Transitions
from ebo_tabular.logged.verdict import Doubts
from ebo_tabular.samplers.thompson import greedy_shares
from ebo_theory import InputError

MAX_LISTED_STATES = 1_000
MAX_LISTED_PAIRS = 10_000
# The logger itself takes 1% of its steps outside.
_MOST_STEPS_OUTSIDE = 0.05


class Answer(NamedTuple):
    """Tables are [listed states, A]."""

    states: tuple[str, ...]
    visits: NDArray
    q: Estimate
    probability_best: NDArray
    policy: PolicyValue
    doubts: Doubts


def answer(
    log: Transitions,
    gamma: float,
    question: Question,
    available: NDArray[np.bool_],
    level: float,
    count: int,
    seed: int,
    on_progress: Callable[[int], object],
) -> Answer:
    rows, start = Rows(log, _rows_with_choices(log, question, gamma), gamma), question.start
    listed = _listed_states(log, start.shares)
    draws, side = draw_values(rows, question, listed, count, seed, on_progress)
    support = support_of(rows, side, start.shares)
    for values in draws:
        values.clip(*value_range(log, gamma), out=values)
    if question.compares_with_itself:
        draws.values[1] = draws.values[0]

    states, num_actions = tuple(log.states[state] for state in listed), len(log.actions)
    pair = log.state * num_actions + log.action
    visits = np.bincount(pair, minlength=available.size).reshape(available.shape)[listed]
    # Rows of near states count too, so a pair is thin only if it also lies outside.
    outside = (question.policy * support.is_outside[:, None])[listed]
    thin = thin_pairs(states, log.actions, outside, support.occupancy[listed], visits)
    on_listed = question._replace(start=start._replace(shares=start.shares[listed]))

    comparison = compare_draws(draws.values, level)
    doubts = Doubts(((support.occupancy * support.strangeness)[:, None] * question.policy)[listed])
    if support.share_outside > _MOST_STEPS_OUTSIDE:
        leaving = f"takes about {support.share_outside:.0%} of its steps outside the logged region"
        warnings.warn(
            f"the policy {leaving}, where its value is extrapolated and the interval may miss",
            stacklevel=4,
        )
        doubts = doubts._replace(obstacle=f": it {leaving}")
        # Extrapolated values can agree on the wrong sign.
        comparison.probability_better[:] = 0 if question.compares_with_itself else 0.5
    policy = on_listed.answer(states, comparison, thin)

    q = Estimate(*(np.where(available[listed], x, np.nan) for x in estimate_of(draws.q, level)))
    # As in a table, a lead is less sure than it looks, by the share of value that follows a step.
    ranked = draws.q + gamma * np.mean(log.next_state != ENDED) * (draws.q - q.mean)
    if doubts.obstacle and gamma > 0:
        ranked[:] = 0  # every action leads on to extrapolated values
    ranked[:, ~available[listed]] = -np.inf
    return Answer(states, visits, q, greedy_shares(ranked), policy, doubts)


def _rows_with_choices(log: Transitions, question: Question, gamma: float) -> NDArray[np.intp]:
    """A table or a column may name no action for the state at which an episode was cut off."""
    policies = [question.policy] + ([] if question.baseline is None else [question.baseline])
    has_choice = np.all([policy.any(axis=1) for policy in policies], axis=0)
    kept = np.flatnonzero((gamma == 0) | (log.next_state == ENDED) | has_choice[log.next_state])
    if 2 * len(kept) < len(log.state) or not has_choice[question.start.shares > 0].all():
        raise InputError(
            "the policy has no action for most of the next states, or for a start state; give "
            "it as a function, or as a table that lists those states too"
        )
    return kept


def _listed_states(log: Transitions, start: NDArray) -> NDArray[np.intp]:
    """The most visited, with the starts first, and otherwise spread evenly over the rest."""
    size = min(MAX_LISTED_STATES, MAX_LISTED_PAIRS // len(log.actions))
    ties = np.random.default_rng(0).random(len(start))
    is_start = (start > 0) & (np.count_nonzero(start) <= size // 2)
    return np.sort(
        np.lexsort((ties, np.bincount(log.state, minlength=len(start)), is_start))[-size:]
    )

"""A policy's value and Q-values from features, for the states that a result lists."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.crossfitting import greedy
from ebo_tabular.logged.evaluation import (
    Comparison,
    Estimate,
    PolicyValue,
    Question,
    compare_draws,
    estimate_of,
    least_sure,
    thin_pairs,
    unbounded,
)
from ebo_tabular.logged.features.ensemble import Rows, draw_values, inputs_of
from ebo_tabular.logged.features.selection import mean_rewards, selection_bias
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
    is_asked: bool,
    available: NDArray[np.bool_],
    level: float,
    count: int,
    seed: int,
    on_progress: Callable[[int], object],
) -> Answer:
    rows, start = Rows(log, _rows_with_choices(log, question, gamma), gamma), question.start
    listed = _listed_states(log, start.shares)
    inputs, bias = inputs_of(rows, question.policy), None
    is_bandit = gamma == 0 or (log.next_state == ENDED).all()
    if is_bandit and is_asked:
        rewards = mean_rewards(rows, inputs, available, seed)
        question = question.with_best(greedy(np.where(available, rewards, -np.inf)))
        bias = selection_bias(rows, inputs, available, question.policy, rewards, seed)
    draws, side = draw_values(rows, inputs, question, listed, count, seed, on_progress)
    support = support_of(rows, side, start.shares)
    for values in draws:
        values.clip(*value_range(log, gamma), out=values)
    if question.compares_with_itself:
        draws.values[1], bias = draws.values[0], None
    comparison = compare_draws(draws.values, level)
    if bias is not None:
        bias = np.append(start.shares @ bias, bias[listed]).clip(0)
        comparison = _corrected(comparison, draws.values, bias, level)

    states, num_actions = tuple(log.states[state] for state in listed), len(log.actions)
    pair = log.state * num_actions + log.action
    visits = np.bincount(pair, minlength=available.size).reshape(available.shape)[listed]
    # Rows of near states count too, so a pair is thin only if it also lies outside.
    outside = (question.policy * support.is_outside[:, None])[listed]
    thin = thin_pairs(states, log.actions, outside, support.occupancy[listed], visits)
    on_listed = question._replace(start=start._replace(shares=start.shares[listed]))

    doubts = Doubts(((support.occupancy * support.strangeness)[:, None] * question.policy)[listed])
    if support.share_outside > _MOST_STEPS_OUTSIDE:
        leaving = f"takes about {support.share_outside:.0%} of its steps outside the logged region"
        doubts = doubts._replace(obstacle=f": it {leaving}")
        comparison = comparison._replace(value=unbounded(comparison.value, True))
        if not question.compares_with_itself:
            comparison = comparison._replace(gain=unbounded(comparison.gain, True))
            comparison.probability_better[:] = 0.5
    policy = on_listed.answer(states, comparison, thin, None if bias is None else float(bias[0]))

    q = unbounded(estimate_of(draws.q, level), bool(doubts.obstacle) and not is_bandit)
    q = Estimate(*(np.where(available[listed], x, np.nan) for x in q))
    # As in a table, a lead is less sure than it looks, by the share of value that follows a step.
    ranked = draws.q + gamma * np.mean(log.next_state != ENDED) * (draws.q - q.mean)
    if doubts.obstacle and gamma > 0:
        ranked[:] = 0  # every action leads on to extrapolated values
    ranked[:, ~available[listed]] = -np.inf
    return Answer(states, visits, q, greedy_shares(ranked), policy, doubts)


def _corrected(plain: Comparison, values: NDArray, bias: NDArray, level: float) -> Comparison:
    """Lower the policy's values by their selection bias, but keep the intervals' upper ends."""
    low = compare_draws(np.stack([values[0] - bias, values[1]]), level)
    return Comparison(
        low.value._replace(upper=plain.value.upper),
        low.baseline,
        low.gain._replace(upper=plain.gain.upper),
        least_sure([low.probability_better, plain.probability_better]),
    )


def _rows_with_choices(log: Transitions, question: Question, gamma: float) -> NDArray[np.intp]:
    """A table or a column may name no action for the state at which an episode was cut off."""
    policies = [question.policy] + ([] if question.baseline is None else [question.baseline])
    has_choice = np.all([policy.any(axis=1) for policy in policies], axis=0)
    kept = np.flatnonzero((gamma == 0) | (log.next_state == ENDED) | has_choice[log.next_state])
    has_start = has_choice[question.start.shares > 0].all() or not question.policy.any()
    if 2 * len(kept) < len(log.state) or not has_start:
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

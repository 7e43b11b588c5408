"""A policy's value and Q-values from features, for the states that a result lists."""

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.crossfitting import greedy
from ebo_tabular.logged.evaluation import (
    Comparison,
    Estimate,
    PolicyQuery,
    compare_draws,
    estimate_of,
    least_sure,
    logged_start,
    thin_pairs,
    unbounded,
)
from ebo_tabular.logged.features.advice import ranges_to_collect
from ebo_tabular.logged.features.ensemble import Inputs, Member, Rows, draw_values, inputs_of
from ebo_tabular.logged.features.selection import mean_rewards, selection_bias
from ebo_tabular.logged.features.support import Support, support_of
from ebo_tabular.logged.horizon import value_range
from ebo_tabular.logged.reading.transitions import ENDED, Transitions
from ebo_tabular.logged.request import Request
from ebo_tabular.logged.results import Fit
from ebo_tabular.logged.verdict import Uncertainty, on_actions, on_policy
from ebo_tabular.samplers.limits import check_run
from ebo_tabular.samplers.thompson import greedy_shares
from ebo_theory import InputError

MAX_LISTED_STATES = 1_000
MAX_LISTED_PAIRS = 10_000


def fit_features(request: Request) -> Fit:
    """Freeze noise on the backups of a linear model. The Q-values are those of the policy."""
    log, available, asked, gamma, level, count, seed, _ = request
    check_run(count, min(available.size, MAX_LISTED_PAIRS) + 2 * MAX_LISTED_STATES)
    # Where nothing follows a step, every policy has the optimal Q-values. The logger's is known.
    query = asked or PolicyQuery(_logged_shares(log), None, logged_start(log))
    rows, start = Rows(log, rows_with_choices(log, query, gamma), gamma), query.start
    size = min(MAX_LISTED_STATES, MAX_LISTED_PAIRS // len(log.actions))
    listed = listed_states(log, start.shares, size)
    inputs, bias = inputs_of(rows, query.policy), None
    is_bandit = gamma == 0 or (log.next_state == ENDED).all()
    if is_bandit and asked:
        rewards = mean_rewards(rows, inputs, available, seed)
        query = query.with_best(greedy(np.where(available, rewards, -np.inf)))
        bias = selection_bias(rows, inputs, available, query.policy, rewards, seed)
    draws, support = bounded_draws(request, rows, inputs, query, listed)
    comparison = compare_draws(draws.values, level)
    if query.compares_with_itself:
        bias = None
    if bias is not None:
        bias = np.append(start.shares @ bias, bias[listed]).clip(0)
        comparison = _corrected(comparison, draws.values, bias, level)

    states, num_actions = tuple(log.states[state] for state in listed), len(log.actions)
    pair = log.state * num_actions + log.action
    visits = np.bincount(pair, minlength=available.size).reshape(available.shape)[listed]
    # Rows of near states count too, so a pair is thin only if it also lies outside.
    outside = (query.policy * support.is_outside[:, None])[listed]
    thin = thin_pairs(states, log.actions, outside, support.occupancy[listed], visits)
    on_listed = query._replace(start=start._replace(shares=start.shares[listed]))

    comparison, obstacle = within_support(comparison, support, query)
    # Where states hardly repeat, naming one of them would help nobody.
    is_sparse = asked and 2 * len(log.states) > len(log.state)
    uncertainty = Uncertainty(
        ((support.occupancy * support.leverages)[:, None] * query.policy)[listed],
        obstacle,
        ranges_to_collect(log, query.policy, support) if is_sparse else None,
    )
    policy = on_listed.answer(states, comparison, thin, None if bias is None else float(bias[0]))

    q = unbounded(estimate_of(draws.q, level), bool(uncertainty.obstacle) and not is_bandit)
    q = Estimate(*(np.where(available[listed], x, np.nan) for x in q))
    # As in a table, a lead is less sure than it looks, by the share of value that follows a step.
    ranked = draws.q + gamma * np.mean(log.next_state != ENDED) * (draws.q - q.mean)
    if uncertainty.obstacle and gamma > 0:
        ranked[:] = 0  # every action leads on to extrapolated values
    ranked[:, ~available[listed]] = -np.inf
    best = greedy_shares(ranked)
    if asked:
        verdict = on_policy(policy, log.actions, uncertainty)
    else:
        verdict = on_actions(
            states, log.actions, visits, q.std, best, best.max(axis=1) < level, level
        )
    return Fit(
        states,
        log.actions,
        visits,
        *q,
        probability_best=best,
        gamma=gamma,
        level=level,
        samples=count,
        prior_mean=float(np.nanmean(q.mean)),
        prior_std=float(np.nanstd(q.mean)),
        policy=policy if asked else None,
        features=True,
        **verdict._asdict(),
    )


def bounded_draws(
    request: Request, rows: Rows, inputs: Inputs, query: PolicyQuery, listed: NDArray
) -> tuple[Member, Support]:
    """Draw values within the range that the rewards allow, and find where the policy goes."""
    options = request.samples, request.seed, request.on_progress
    draws, policy_fit = draw_values(rows, inputs, query, listed, *options)
    for values in draws:
        values.clip(*value_range(rows.log, rows.gamma), out=values)
    if query.compares_with_itself:
        draws.values[1] = draws.values[0]
    return draws, support_of(rows, policy_fit, query.policy, query.start.shares)


def within_support(
    comparison: Comparison, support: Support, query: PolicyQuery
) -> tuple[Comparison, str]:
    """Make the intervals infinite if the policy leaves the logged region, and say that it does."""
    if support.stays_inside:
        return comparison, ""
    comparison = comparison._replace(value=unbounded(comparison.value, True))
    if not query.compares_with_itself:
        comparison = comparison._replace(gain=unbounded(comparison.gain, True))
        comparison.probability_better[:] = 0.5
    share = f"{support.share_outside:.0%}"
    return comparison, f": it takes about {share} of its steps outside the logged region"


def _logged_shares(log: Transitions) -> NDArray:
    counts = np.zeros((len(log.states), len(log.actions)))
    np.add.at(counts, (log.state, log.action), 1)
    return counts / counts.sum(axis=1, keepdims=True).clip(1)


def _corrected(plain: Comparison, values: NDArray, bias: NDArray, level: float) -> Comparison:
    """Lower the policy's values by their selection bias, but keep the intervals' upper ends."""
    low = compare_draws(np.stack([values[0] - bias, values[1]]), level)
    return Comparison(
        low.value._replace(upper=plain.value.upper),
        low.baseline,
        low.gain._replace(upper=plain.gain.upper),
        least_sure([low.probability_better, plain.probability_better]),
    )


def rows_with_choices(log: Transitions, query: PolicyQuery, gamma: float) -> NDArray[np.intp]:
    """A table or a column may name no action for the state at which an episode was cut off."""
    policies = [query.policy] + ([] if query.baseline is None else [query.baseline])
    has_choice = np.all([x.any(axis=1) if x.ndim > 1 else x >= 0 for x in policies], axis=0)
    kept = np.flatnonzero((gamma == 0) | (log.next_state == ENDED) | has_choice[log.next_state])
    has_start = has_choice[query.start.shares > 0].all() or not query.policy.any()
    if 2 * len(kept) < len(log.state) or not has_start:
        raise InputError(
            "the policy has no action for most of the next states, or for a start state; give "
            "it as a function, or as a table that lists those states too"
        )
    return kept


def listed_states(log: Transitions, start: NDArray, size: int) -> NDArray[np.intp]:
    """Choose the starts, then the most visited states, and break ties at random."""
    ties = np.random.default_rng(0).random(len(start))
    is_start = (start > 0) & (np.count_nonzero(start) <= size // 2)
    return np.sort(
        np.lexsort((ties, np.bincount(log.state, minlength=len(start)), is_start))[-size:]
    )

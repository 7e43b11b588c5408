"""A policy's value where the actions are continuous. The result's one action is the policy's."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.evaluation import (
    Comparison,
    PolicyQuery,
    Start,
    compare_draws,
    estimate_of,
    unbounded,
)
from ebo_tabular.logged.features.advice import ranges_to_collect
from ebo_tabular.logged.features.ensemble import Rows, inputs_of
from ebo_tabular.logged.features.fitting import (
    MAX_LISTED_STATES,
    bounded_draws,
    listed_states,
    rows_with_choices,
    within_support,
)
from ebo_tabular.logged.features.support import Support
from ebo_tabular.logged.limits import MAX_FEATURE_ACTIONS
from ebo_tabular.logged.reading.choices import Choices
from ebo_tabular.logged.reading.columns import Column
from ebo_tabular.logged.reading.states import action_columns_of, values_of
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_tabular.logged.request import Request
from ebo_tabular.logged.results import Fit
from ebo_tabular.logged.verdict import Uncertainty, on_policy
from ebo_tabular.samplers.limits import check_run
from ebo_theory import InputError

_ACTIONS = ("the policy's",)


def are_continuous(log: Transitions, policies: Mapping[str, Any]) -> bool:
    """Say whether the actions are numbers, of which the log and the policies take too many."""
    taken = set(log.actions)
    for policy in policies.values():
        if isinstance(policy, Choices):
            taken.update(choice.action for choice in policy.each)
    return len(taken) > MAX_FEATURE_ACTIONS and _are_numbers(action_columns_of(log))


def with_chosen_actions(
    log: Transitions, policies: Mapping[str, Any], start: Start
) -> tuple[Transitions, PolicyQuery]:
    """Add the policies' actions to the log's. A policy is then its action's index in each state."""
    if policies["policy"] is None:
        raise InputError(
            "with continuous actions, features value a given policy; give one, or learn one with "
            "ecppo train --data"
        )
    logged = np.column_stack(list(action_columns_of(log).values()))
    given = {role: x for role, x in policies.items() if x is not None}
    chosen = [_chosen(policy, role, log, logged.shape[1]) for role, policy in given.items()]
    table, index = np.unique(
        np.vstack([logged, *(x for _, x in chosen)]), return_inverse=True, axis=0
    )
    own, *parts = np.split(index, np.cumsum([len(logged), *(len(x) for _, x in chosen)])[:-1])
    indices = np.full((len(chosen), len(log.states)), -1)
    for row, (states, _), part in zip(indices, chosen, parts, strict=True):
        row[states] = part
    columns = dict(zip(action_columns_of(log), table.T, strict=True))
    log = dataclasses.replace(
        log, actions=("",) * len(table), action=own[log.action], action_columns=columns
    )
    return log, PolicyQuery(indices[0], indices[1] if len(indices) > 1 else None, start)


def fit_continuous(request: Request) -> Fit:
    log, _, query, gamma, level, count, *_ = request
    assert query is not None
    check_run(count, 3 * MAX_LISTED_STATES)
    rows = Rows(log, rows_with_choices(log, query, gamma), gamma)
    listed = listed_states(log, query.start.shares, MAX_LISTED_STATES)
    draws, support = bounded_draws(request, rows, inputs_of(rows, query.policy), query, listed)
    comparison, obstacle = _within_reach(compare_draws(draws.values, level), support, query)
    states = tuple(log.states[state] for state in listed)
    on_listed = query._replace(start=query.start._replace(shares=query.start.shares[listed]))
    policy = on_listed.answer(states, comparison, ())
    ranges = ranges_to_collect(log, query.policy, support)
    verdict = on_policy(policy, _ACTIONS, Uncertainty(np.ones((0, 1)), obstacle, ranges))
    q = unbounded(estimate_of(draws.values[0, :, 1:, None], level), not support.stays_inside)
    return Fit(
        states,
        _ACTIONS,
        np.bincount(log.state, minlength=len(log.states))[listed, None],
        *q,
        probability_best=np.ones_like(q.mean),
        gamma=gamma,
        level=level,
        samples=count,
        prior_mean=float(q.mean.mean()),
        prior_std=float(q.mean.std()),
        policy=policy,
        features=True,
        **verdict._asdict(),
    )


def _within_reach(
    plain: Comparison, support: Support, query: PolicyQuery
) -> tuple[Comparison, str]:
    """Keep the end of a clear gain that is nearer to 0, if the policy stays near the region.

    A good continuous policy often acts at the edge of the logged actions. Rows are few there, so
    the features pull its value towards the logger's, and only the gain's far end is unknown.
    """
    comparison, obstacle = within_support(plain, support, query)
    gain = plain.gain
    if not obstacle or not support.stays_near or gain.lower[0] <= 0 <= gain.upper[0]:
        return comparison, obstacle
    lower, upper = np.where(gain.lower > 0, gain.lower, -np.inf), gain.upper
    gain = gain._replace(lower=lower, upper=np.where(upper < 0, upper, np.inf))
    is_clear = np.isfinite(gain.lower) | np.isfinite(gain.upper)
    better = np.where(is_clear, plain.probability_better, 0.5)
    return comparison._replace(gain=gain, probability_better=better), ""


def _chosen(policy: Any, role: str, log: Transitions, width: int) -> tuple[NDArray, NDArray]:
    """Give the states in which a policy has an action, and those actions [states, width]."""
    if not isinstance(policy, Choices):
        raise InputError(
            f"with continuous actions, give the {role} as a function, an ecppo policy or a column "
            "of the log"
        )
    states, firsts = np.unique([choice.state for choice in policy.each], return_index=True)
    if len(states) < len(policy.each) and policy.column is None:
        raise InputError(
            f"the {role} mixes several actions in a state; with continuous actions give one, as a "
            "number or as a tuple of one for each column"
        )
    if policy.column is not None and width == 1:  # It may have decimal commas.
        states, firsts = np.unique(policy.column.state, return_index=True)
        return states, policy.column.actions.numbers()[firsts, None]
    cells, places = [x.action for x in policy.each], [f"{role}: {x.place}" for x in policy.each]
    columns = Column.of("action", cells, places.__getitem__).values()
    if len(columns) != width or not _are_numbers(columns):
        wrong = next((x for x in policy.each if not _fits(x.action, width)), policy.each[0])
        raise InputError(
            f"{role}: {wrong.place}: the action is {wrong.action[:40]!r}; give a finite number for "
            f"each of {', '.join(action_columns_of(log))}"
        )
    return states, np.column_stack(list(columns.values()))[firsts]


def _fits(action: str, width: int) -> bool:
    columns = values_of([action], "action")
    return len(columns) == width and _are_numbers(columns)


def _are_numbers(columns: Mapping[str, NDArray]) -> bool:
    return all(values.dtype.kind in "iuf" for values in columns.values())

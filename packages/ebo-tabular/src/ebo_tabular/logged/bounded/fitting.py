"""Fits a log as a table: its averages, with frozen noise on each backup."""

import numpy as np
from threadpoolctl import threadpool_limits

from ebo_tabular.logged.bounded.greedy import PessimisticPlan
from ebo_tabular.logged.bounded.optimal import OptimalValues
from ebo_tabular.logged.bounded.pairs import LoggedPairs, spread_of
from ebo_tabular.logged.bounded.selection import Selection
from ebo_tabular.logged.bounded.untried import Untried
from ebo_tabular.logged.bounded.values import evaluate
from ebo_tabular.logged.crossfitting import greedy
from ebo_tabular.logged.request import Request
from ebo_tabular.logged.results import Fit
from ebo_tabular.logged.verdict import on_actions, on_policy
from ebo_tabular.samplers.limits import check_run


def fit_table(
    request: Request,
    prior_mean: float | None,
    prior_std: float | None,
    limits: tuple[float, float] | None,
) -> Fit:
    log, available, query, gamma, level, samples, seed, on_progress = request
    pairs, prior = LoggedPairs(log, gamma), None
    check_run(samples, min(len(pairs.visits) + len(log.states), available.size))
    # The systems are too small for BLAS to share well.
    with threadpool_limits(1, user_api="blas"):
        if prior_mean is not None or prior_std is not None:
            targets = pairs.targets(PessimisticPlan(pairs, available, None).values)
            mean = float(targets.mean()) if prior_mean is None else prior_mean
            prior = mean, prior_std or spread_of(targets)
        assumed = Untried(prior, limits)
        optimal = OptimalValues(pairs, available, assumed, level, seed)
        q = optimal.summarise(samples, on_progress)
    visits, best, policy = pairs.table(pairs.visits), q.probability_best, None
    untried = available & (visits == 0)
    if query is None:
        unsure = (untried.any(axis=1) & assumed.is_unknown) | (best.max(axis=1) < level)
        verdict = on_actions(log.states, log.actions, visits, q.std, best, unsure, level)
    else:
        query = query.with_best(greedy(optimal.plan.scores("mean"))).completed(available)
        selection = Selection(pairs, available, prior, optimal.plan, best, samples, seed)
        policy, uncertainty = evaluate(pairs, query, level, assumed, selection)
        verdict = on_policy(policy, log.actions, uncertainty)
    if prior is None and untried.any():
        prior = float(q.mean[untried].mean()), float(np.sqrt(np.mean(q.std[untried] ** 2)))
    elif prior is None:
        targets = pairs.targets(np.nanmax(q.mean, axis=1))
        prior = float(targets.mean()), spread_of(targets)
    return Fit(
        log.states,
        log.actions,
        visits,
        *q,
        gamma=gamma,
        level=level,
        samples=samples,
        prior_mean=prior[0],
        prior_std=prior[1],
        policy=policy,
        features=False,
        **verdict._asdict(),
    )

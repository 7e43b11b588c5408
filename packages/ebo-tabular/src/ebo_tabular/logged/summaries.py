"""The ways from a log to a summary of its Q-values."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ebo_tabular.logged.bounded.greedy import PessimisticPlan
from ebo_tabular.logged.bounded.optimal import OptimalValues
from ebo_tabular.logged.bounded.pairs import LoggedPairs
from ebo_tabular.logged.bounded.selection import Selection
from ebo_tabular.logged.bounded.untried import Untried
from ebo_tabular.logged.bounded.values import evaluate
from ebo_tabular.logged.crossfitting import greedy
from ebo_tabular.logged.empirical import empirical_model, row_targets, spread_of
from ebo_tabular.logged.evaluation import (
    PolicyValue,
    Question,
    compare_draws,
    logged_start,
    thin_pairs,
)
from ebo_tabular.logged.features.answer import MAX_LISTED_PAIRS, MAX_LISTED_STATES, answer
from ebo_tabular.logged.posterior.mdps import Posterior
from ebo_tabular.logged.posterior.solving import PolicySource, solve_draws
from ebo_tabular.logged.posterior.tally import Tally
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_tabular.logged.verdict import on_actions, on_policy
from ebo_tabular.samplers.diagnostics import MIN_ESS, Diagnostics, MixingWarning
from ebo_tabular.samplers.draws import SolvedMDPs
from ebo_tabular.samplers.limits import check_run
from ebo_tabular.samplers.sampling import draw_grid
from ebo_tabular.samplers.settings import SamplerName, Settings
from ebo_tabular.samplers.thompson import greedy_shares


class Request(NamedTuple):
    """The checked arguments of `fit` that every way takes."""

    log: Transitions
    gamma: float
    settings: Settings
    level: float
    prior_mean: float | None
    prior_std: float | None
    seed: int
    untried_range: tuple[float, float] | None


class Summary(NamedTuple):
    """The fields of `Fit` that depend on the way."""

    states: tuple[str, ...]
    visits: NDArray
    mean: NDArray
    std: NDArray
    lower: NDArray
    upper: NDArray
    probability_best: NDArray
    prior_mean: float
    prior_std: float
    diagnostics: Diagnostics
    policy: PolicyValue | None = None
    verdict: str | None = None
    to_collect: tuple[tuple[str, str], ...] = ()


def by_bounds(
    request: Request,
    available: NDArray[np.bool_],
    question: Question | None,
    on_progress: Callable[[int], object],
) -> Summary:
    """Freeze noise on the log's averages, and bound the pairs that it never tried."""
    log, gamma, settings, level, prior_mean, prior_std, seed, limits = request
    pairs, prior = LoggedPairs(log, gamma), None
    check_run(settings, min(len(pairs.visits) + len(log.states), available.size))
    # The systems are too small for BLAS to share well.
    with threadpool_limits(1, user_api="blas"):
        if prior_mean is not None and prior_std is not None:
            prior = prior_mean, prior_std
        elif prior_mean is not None or prior_std is not None:
            targets = pairs.targets(PessimisticPlan(pairs, available, None).values)
            mean = float(targets.mean()) if prior_mean is None else prior_mean
            prior = mean, prior_std or spread_of(targets)
        assumed = Untried(prior, limits)
        optimal = OptimalValues(pairs, available, assumed, level, seed)
        q = optimal.summarise(settings.samples, on_progress)
    visits, policy = pairs.table(pairs.visits), None
    if question is None:
        is_open = (available & (visits == 0)).any(axis=1) & assumed.is_unknown
        unsure = is_open | (q.probability_best.max(axis=1) < level)
        verdict = on_actions(
            log.states, log.actions, visits, q.std, q.probability_best, unsure, level
        )
    else:
        question = question.with_best(greedy(optimal.plan.scores("mean"))).completed(available)
        selection = Selection(
            pairs, available, prior, optimal.plan, q.probability_best, settings.samples, seed
        )
        policy, doubts = evaluate(pairs, question, level, assumed, selection)
        verdict = on_policy(policy, log.actions, doubts)
    if prior is None:
        known = np.where(available, q.mean, -np.inf)
        prior = _learned_prior(log, gamma, known, q.std, available & (visits == 0))
    return Summary(log.states, visits, *q, *prior, _independent(settings.samples), policy, *verdict)


def by_features(
    request: Request,
    available: NDArray[np.bool_],
    question: Question | None,
    on_progress: Callable[[int], object],
) -> Summary:
    """Freeze noise on the backups of a linear model. The Q-values are those of the policy."""
    log, gamma, settings, level, _, _, seed, _ = request
    check_run(settings, min(available.size, MAX_LISTED_PAIRS) + 2 * MAX_LISTED_STATES)
    # Where nothing follows a step, every policy has the optimal Q-values. The logger's is known.
    asked = question or Question(_logged_shares(log), None, logged_start(log))
    states, visits, q, best, policy, doubts = answer(
        log,
        gamma,
        asked,
        question is not None,
        available,
        level,
        settings.samples,
        seed,
        on_progress,
    )
    if question is None:
        unsure = best.max(axis=1) < level
        verdict = on_actions(states, log.actions, visits, q.std, best, unsure, level)
    else:
        verdict = on_policy(policy, log.actions, doubts)
    typical = float(np.nanmean(q.mean)), float(np.nanstd(q.mean))
    diagnostics = _independent(settings.samples)
    return Summary(states, visits, *q, best, *typical, diagnostics, question and policy, *verdict)


def _logged_shares(log: Transitions) -> NDArray:
    counts = np.zeros((len(log.states), len(log.actions)))
    np.add.at(counts, (log.state, log.action), 1)
    return counts / counts.sum(axis=1, keepdims=True).clip(1)


def by_noisy_backups(request: Request, sampler: SamplerName) -> Summary:
    """One of the paper's samplers on the empirical MDP, with noise that shrinks as visits grow."""
    log, gamma, settings, level, prior_mean, prior_std, seed, _ = request
    model = empirical_model(log, gamma, prior_mean, prior_std)
    solved = SolvedMDPs(model.successors[None], model.optimal[None], gamma)
    samples = draw_grid(solved, sampler, [model.sigma], settings, seed, stacklevel=4)[0][0]
    draws = samples.draws.reshape(-1, *model.visits.shape)
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    tables = model.visits, samples.mean, samples.std, lower, upper, greedy_shares(draws)
    return Summary(log.states, *tables, model.prior_mean, model.prior_std, samples.diagnostics)


def by_posterior(
    request: Request,
    available: NDArray[np.bool_],
    question: Question | None,
    on_progress: Callable[[int], object],
) -> Summary:
    """Draw whole MDPs, and solve each."""
    log, gamma, settings, level, prior_mean, prior_std, seed, _ = request
    check_run(settings, available.size)
    prior = None if prior_mean is None or prior_std is None else (prior_mean, prior_std)
    if (prior_mean is None) != (prior_std is None):
        model = empirical_model(log, gamma, prior_mean, prior_std)
        prior = model.prior_mean, model.prior_std
    tally = Tally(*available.shape)
    tally.add(log.state, log.action, log.reward, log.next_state)
    visits = tally.visits.reshape(tally.shape).T.astype(np.intp)
    posterior = Posterior(tally, gamma, prior)
    question = question and question.completed(available)
    policies = [] if question is None else _policy_sources(question, visits)
    solved = solve_draws(posterior, available.T, policies, settings.samples, seed, on_progress)

    optimal = solved.optimal.swapaxes(1, 2)
    mean, std = optimal.mean(axis=0), optimal.std(axis=0, ddof=1)
    # The maximum over uncertain actions lies too high when they are close, so the low end comes
    # from one fixed policy, whose Q-values are never above the optimal ones.
    lower = np.quantile(solved.recommended, (1 - level) / 2, axis=0, overwrite_input=True).T
    upper = np.quantile(optimal, (1 + level) / 2, axis=0)
    optimal[:, ~available] = -np.inf
    best = greedy_shares(optimal)
    if prior is None:
        prior = _learned_prior(log, gamma, mean, std, visits == 0)
    tables = mean, std, lower, upper
    for table in tables:
        table[~available] = np.nan
    policy = None
    if question is not None:
        start = question.start.shares
        values = np.concatenate([(solved.values @ start)[..., None], solved.values], axis=-1)
        occupancy = posterior.mean().occupancy(question.policy.T, start)
        occupancy /= occupancy.sum()
        thin = thin_pairs(log.states, log.actions, question.policy, occupancy, visits)
        policy = question.answer(log.states, compare_draws(values, level), thin)
    return Summary(
        log.states, visits, *tables, best, *prior, _independent(settings.samples), policy
    )


def _policy_sources(question: Question, visits: NDArray) -> list[PolicySource]:
    def baseline(rng: np.random.Generator, size: int) -> NDArray:
        if question.baseline is not None:
            return question.baseline.T
        # The logging policy is known only by its counts, so it is drawn like the MDP.
        counts = np.where(visits.any(axis=1), visits.T, 1)
        mass = rng.standard_gamma(counts, (size, *counts.shape))
        return mass / mass.sum(axis=1, keepdims=True)

    return [lambda rng, size: question.policy.T, baseline]


def _learned_prior(
    log: Transitions, gamma: float, mean: NDArray, std: NDArray, unvisited: NDArray
) -> tuple[float, float]:
    """The law of an unvisited pair's Q-value. If there is none, that of the rows' targets."""
    if unvisited.any():
        return float(mean[unvisited].mean()), float(np.sqrt(np.mean(std[unvisited] ** 2)))
    targets = row_targets(log, gamma, mean)
    return float(targets.mean()), spread_of(targets)


def _independent(count: int) -> Diagnostics:
    """Independent draws are a chain that accepts every move and mixes in one step."""
    if count < MIN_ESS:
        message = f"{count} draws are too few for intervals. Raise samples to {MIN_ESS} or more."
        warnings.warn(message, MixingWarning, stacklevel=4)
    return Diagnostics(acceptance=1.0, r_hat=1.0, ess=float(count), warmup=0)

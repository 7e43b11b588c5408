"""The two ways from a log to a summary of its optimal Q-values."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.empirical import empirical_model, row_targets, spread_of
from ebo_tabular.logged.evaluation import PolicyValue, Question
from ebo_tabular.logged.posterior.mdps import Posterior
from ebo_tabular.logged.posterior.solving import solve_draws
from ebo_tabular.logged.posterior.tally import Tally
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_tabular.samplers.diagnostics import MIN_ESS, Diagnostics, MixingWarning
from ebo_tabular.samplers.draws import SolvedMDPs
from ebo_tabular.samplers.limits import check_run
from ebo_tabular.samplers.sampling import draw_grid
from ebo_tabular.samplers.settings import SamplerName, Settings
from ebo_tabular.samplers.thompson import greedy_shares


class Request(NamedTuple):
    """The checked arguments of `fit` that both ways take."""

    log: Transitions
    gamma: float
    settings: Settings
    level: float
    prior_mean: float | None
    prior_std: float | None
    seed: int


class Summary(NamedTuple):
    """The fields of `Fit` that come from the draws."""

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


def by_noisy_backups(request: Request, sampler: SamplerName) -> Summary:
    """One of the paper's samplers on the empirical MDP, with noise that shrinks as visits grow."""
    log, gamma, settings, level, prior_mean, prior_std, seed = request
    model = empirical_model(log, gamma, prior_mean, prior_std)
    solved = SolvedMDPs(model.successors[None], model.optimal[None], gamma)
    samples = draw_grid(solved, sampler, [model.sigma], settings, seed, stacklevel=4)[0][0]
    draws = samples.draws.reshape(-1, *model.visits.shape)
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    tables = model.visits, samples.mean, samples.std, lower, upper, greedy_shares(draws)
    return Summary(*tables, model.prior_mean, model.prior_std, samples.diagnostics)


def by_posterior(
    request: Request,
    available: NDArray[np.bool_],
    question: Question | None,
    on_progress: Callable[[int], object],
) -> Summary:
    """Draw whole MDPs, and solve each."""
    log, gamma, settings, level, prior_mean, prior_std, seed = request
    check_run(settings, available.size)
    prior = None if prior_mean is None or prior_std is None else (prior_mean, prior_std)
    if (prior_mean is None) != (prior_std is None):
        model = empirical_model(log, gamma, prior_mean, prior_std)
        prior = model.prior_mean, model.prior_std
    tally = Tally(*available.shape)
    tally.add(log.state, log.action, log.reward, log.next_state)
    visits = tally.visits.reshape(tally.shape).T.astype(np.intp)
    posterior = Posterior(tally, gamma, prior)
    policies = [] if question is None else question.sources(visits)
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
    policy = question and question.answer(solved.values, log, visits, posterior.mean(), level)
    return Summary(visits, *tables, best, *prior, _independent(settings.samples), policy)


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

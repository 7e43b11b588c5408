"""Q-values with intervals from logged transitions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.empirical import empirical_model
from ebo_tabular.logged.transitions import Transitions
from ebo_tabular.samplers.diagnostics import Diagnostics
from ebo_tabular.samplers.draws import SolvedMDPs
from ebo_tabular.samplers.limits import MAX_MAGNITUDE, check_gamma, check_size
from ebo_tabular.samplers.sampling import draw_grid
from ebo_tabular.samplers.settings import DEFAULT_SETTINGS, SamplerName, Settings, check_between
from ebo_tabular.samplers.thompson import greedy_shares

# Chosen by the coverage study in docs/logged-data.md.
DEFAULT_SAMPLER: SamplerName = "double-hmc"


@dataclass(frozen=True, eq=False)
class Fit:
    """The estimated optimal Q-values of a log. Every array is [S, A].

    Attributes:
        states, actions: The labels of the rows and columns.
        visits: How many rows each pair has. With none, its values rest on the prior.
        mean, std: Of the draws of Q.
        lower, upper: The central interval that holds a share `level` of the draws.
        probability_best: The share of draws in which the action is its state's best.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    visits: NDArray[np.intp]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    probability_best: NDArray[np.float64]
    gamma: float
    level: float
    sampler: SamplerName
    prior_mean: float
    prior_std: float
    diagnostics: Diagnostics


def check_fit_options(
    gamma: float, level: float, prior_mean: float | None, prior_std: float | None
) -> None:
    check_gamma(gamma)
    check_between("level", level, 0, 1)
    if prior_mean is not None:
        check_between("prior_mean", prior_mean, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if prior_std is not None:
        check_between("prior_std", prior_std, 0, MAX_MAGNITUDE)


def fit(
    log: Transitions,
    gamma: float,
    sampler: SamplerName = DEFAULT_SAMPLER,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    level: float = 0.9,
    prior_mean: float | None = None,
    prior_std: float | None = None,
    seed: int = 0,
) -> Fit:
    """Sample Q on a log's empirical MDP, with noise that shrinks as visits grow.

    A pair that the log never visits has the prior N(prior_mean, prior_std²). By default these
    are the mean and spread of `reward + γ·V(next_state)` over all rows.

    Warns:
        MixingWarning: If the chains have not mixed.
    """
    check_fit_options(gamma, level, prior_mean, prior_std)
    check_size(len(log.states), len(log.actions))
    model = empirical_model(log, gamma, prior_mean, prior_std)
    solved = SolvedMDPs(model.successors[None], model.optimal[None], gamma)
    samples = draw_grid(solved, sampler, [model.sigma], settings, seed, stacklevel=3)[0][0]
    draws = samples.draws.reshape(-1, *model.visits.shape)
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return Fit(
        states=log.states,
        actions=log.actions,
        visits=model.visits,
        mean=samples.mean,
        std=samples.std,
        lower=lower,
        upper=upper,
        probability_best=greedy_shares(draws),
        gamma=gamma,
        level=level,
        sampler=sampler,
        prior_mean=model.prior_mean,
        prior_std=model.prior_std,
        diagnostics=samples.diagnostics,
    )

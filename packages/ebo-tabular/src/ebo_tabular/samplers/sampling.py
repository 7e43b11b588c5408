"""The five samplers behind one interface."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebo_tabular.samplers.diagnostics import MAX_R_HAT, MIN_ESS, Diagnostics, MixingWarning
from ebo_tabular.samplers.draws import Samples, SolvedMDPs
from ebo_tabular.samplers.limits import check_gamma, check_run, check_sigma, check_size, read_table
from ebo_tabular.samplers.settings import (
    DEFAULT_SETTINGS,
    SamplerName,
    Settings,
    check_seed,
)
from ebo_theory import MDP, InputError, gymnasium_mdp, optimal_q
from ebo_theory.mdp import require_mdp


def sample(
    mdp: MDP | Any,
    sampler: SamplerName,
    sigma: ArrayLike,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    seed: int = 0,
    start: ArrayLike | None = None,
    gamma: float | None = None,
) -> Samples:
    """Draw Q-tables of an MDP whose Bellman backups carry Gaussian noise.

    Args:
        mdp: An `MDP`, whose `policy` plays no part, or a Gymnasium toy-text environment.
        sampler: One of `SAMPLERS`. "ebo" is the paper's Algorithm 1, and "double-ebo" its
            Algorithm 2. The others draw from the densities that it compares them with.
        sigma: The noise's standard deviation: one number, or a table [S, A].
        settings: The number of draws, and the samplers' options.
        seed: The same seed and settings give the same draws.
        start: A number or table [S, A] at which all chains start, in place of dispersed tables.
        gamma: A discount in place of the MDP's. An environment needs one.

    Returns:
        The draws, and whether their chains mixed.

    Raises:
        InputError: If an argument is invalid, a setting does not apply to the sampler, or the MDP
            or the number of draws is past the limits.

    Warns:
        MixingWarning: If R-hat is 1.05 or more, or the effective sample size is below 100.

    Examples:
        >>> from ebo_theory import random_mdp
        >>> sample(random_mdp(2, 2), "ebo", 0.5).draws.shape
        (4, 1000, 2, 2)
    """
    if gamma is not None:
        is_mdp = isinstance(mdp, MDP)
        mdp = MDP(mdp.transitions, mdp.rewards, gamma) if is_mdp else gymnasium_mdp(mdp, gamma)
    return _draw_grid(_solve([mdp]), sampler, [sigma], settings, seed, start)[0][0]


def sample_grid(
    mdps: Sequence[MDP],
    sampler: SamplerName,
    sigmas: Sequence[ArrayLike],
    settings: Settings = DEFAULT_SETTINGS,
    *,
    seed: int = 0,
) -> list[list[Samples]]:
    """Do as `sample` does, for several MDPs and noise scales in one compiled call.

    Args:
        mdps: MDPs of one shape.
        sampler: One of `SAMPLERS`.
        sigmas: The noise scales, each one number or a table [S, A].
        settings: The number of draws for each MDP and scale, and the samplers' options.
        seed: The same seed and settings give the same draws.

    Returns:
        The samples, indexed `[mdp][sigma]`.

    Raises:
        InputError: As for `sample`, or if the MDPs differ in shape.

    Warns:
        MixingWarning: Once, if any of the runs has not mixed.
    """
    if len(mdps) == 0 or len(sigmas) == 0:
        raise InputError("mdps or sigmas is empty; give at least one of each")
    return _draw_grid(_solve(mdps), sampler, sigmas, settings, seed)


def _solve(mdps: Sequence[MDP]) -> SolvedMDPs:
    for mdp in mdps:
        require_mdp(mdp)
    shapes = sorted({mdp.rewards.shape for mdp in mdps})
    if len(shapes) > 1:
        raise InputError(f"the MDPs have shapes {shapes}; sample each shape in its own call")
    gamma = max(mdp.gamma for mdp in mdps)
    check_size(*shapes[0])
    check_gamma(gamma)
    successors = np.stack([mdp.gamma * mdp.transitions for mdp in mdps])
    return SolvedMDPs(successors, np.stack([optimal_q(mdp) for mdp in mdps]), gamma)


def _draw_grid(
    mdps: SolvedMDPs,
    sampler: SamplerName,
    sigmas: Sequence[ArrayLike],
    settings: Settings,
    seed: int,
    start: ArrayLike | None = None,
) -> list[list[Samples]]:
    """Check the input, sample wherever there is noise, and warn about chains that did not mix."""
    settings.check_for(sampler)
    check_seed(seed)
    shape = mdps.optimal.shape[1:]
    tables = np.stack([check_sigma(sigma, shape, sampler) for sigma in sigmas])
    start_table = None if start is None else read_table("start", start, shape)
    check_run(settings.samples, len(tables) * mdps.optimal.size)

    # Importing BlackJAX starts a JAX backend and takes a second, so it waits until it is needed.
    from ebo_tabular.samplers.runner import run_sampler

    noisy = tables.max(axis=(1, 2)) > 0
    sampled = iter(run_sampler(mdps, sampler, tables[noisy], settings, seed, start_table))
    grid = [
        [next(sampled) if has_noise else _noiseless(optimal, settings) for has_noise in noisy]
        for optimal in mdps.optimal
    ]
    unmixed = [cell.diagnostics for row in grid for cell in row if not cell.diagnostics.mixed]
    if unmixed:
        warnings.warn(_mixing_message(sampler, settings, unmixed), MixingWarning, stacklevel=3)
    return grid


def _noiseless(optimal: NDArray, settings: Settings) -> Samples:
    draws = np.tile(optimal, (settings.chains, settings.draws_per_chain, 1, 1))
    return Samples(draws, Diagnostics(acceptance=None, r_hat=None, ess=None, warmup=0))


def _mixing_message(sampler: SamplerName, settings: Settings, unmixed: list[Diagnostics]) -> str:
    worst = max(unmixed, key=lambda diagnostics: diagnostics.r_hat or 0)
    runs = f" in {len(unmixed)} runs" if len(unmixed) > 1 else ""
    remedy = "Raise samples or thin."
    if settings.plain:
        remedy = "Leave out plain."
    elif sampler == "hmc":
        remedy = "Raise samples or leapfrog_steps, or use metropolis, which has the same law."
    return (
        f"{sampler} has not mixed{runs} ({worst.describe()}; R-hat should be below {MAX_R_HAT} "
        f"and ESS at least {MIN_ESS}), so its results may be wrong. {remedy}"
    )

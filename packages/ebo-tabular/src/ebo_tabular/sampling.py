"""The five samplers behind one interface."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebo_tabular.chains import START_NOISE_BOUND, Kernel, Schedule, run_chains, start_chains
from ebo_tabular.densities import coupling
from ebo_tabular.diagnostics import (
    MAX_R_HAT,
    MIN_ESS,
    Diagnostics,
    MixingWarning,
    worst_r_hat_and_ess,
)
from ebo_tabular.limits import check_gamma, check_run, check_sigma, check_size, read_table
from ebo_tabular.metropolis import run_metropolis
from ebo_tabular.problem import Problem, make_problems
from ebo_tabular.pushforward import DoublePushforward, Pushforward
from ebo_tabular.settings import (
    DEFAULT_SETTINGS,
    PUSHFORWARD_SAMPLERS,
    SamplerName,
    Settings,
    check_seed,
)
from ebo_theory import MDP, InputError, iterations_for_tolerance, optimal_q

_RELATIVE_TOLERANCE = 1e-3
# On a CPU, Philox compiles and runs several times faster than JAX's default generator.
_GENERATOR = "philox4x32"
# On the double density, a higher target only shrinks the steps until they cross no jump.
_DOUBLE_ACCEPTANCE = 0.6


@dataclass(frozen=True, eq=False)
class Samples:
    """Draws of Q, shaped [chain, draw, S, A], and the diagnostics of their chains."""

    draws: NDArray[np.float64]
    diagnostics: Diagnostics

    @property
    def mean(self) -> NDArray[np.float64]:
        return self.draws.mean(axis=(0, 1))

    @property
    def std(self) -> NDArray[np.float64]:
        # Measuring from one draw makes the spread of identical draws exactly zero.
        return (self.draws - self.draws[0, 0]).std(axis=(0, 1), ddof=1)


class SolvedMDPs(NamedTuple):
    """MDPs of one shape. Unlike in `MDP`, a row may lack the probability that the episode ends."""

    successors: NDArray  # γ·T, [MDP, S, A, S]
    optimal: NDArray  # Q*, [MDP, S, A]
    gamma: float  # the largest


def sample(
    mdp: MDP,
    sampler: SamplerName,
    sigma: ArrayLike,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    seed: int = 0,
    start: ArrayLike | None = None,
) -> Samples:
    """Draw Q-tables of an MDP whose Bellman backups carry Gaussian noise.

    Args:
        mdp: The MDP. Its `policy` plays no part.
        sampler: One of `SAMPLERS`.
        sigma: The noise's standard deviation: one number, or a table [S, A].
        settings: The number of draws, and the samplers' options.
        seed: The same seed and settings give the same draws.
        start: A number or table [S, A] at which all chains start, in place of dispersed tables.

    Warns:
        MixingWarning: If R-hat is 1.05 or more, or the effective sample size is below 100.

    Example:
        >>> from ebo_theory import random_mdp
        >>> sample(random_mdp(6, 2), "ebo", 0.5).draws.shape
        (4, 1000, 6, 2)
    """
    return draw_grid(_solve([mdp]), sampler, [sigma], settings, seed, start, stacklevel=3)[0][0]


def sample_grid(
    mdps: Sequence[MDP],
    sampler: SamplerName,
    sigmas: Sequence[ArrayLike],
    settings: Settings = DEFAULT_SETTINGS,
    *,
    seed: int = 0,
) -> list[list[Samples]]:
    """Like `sample`, for MDPs of one shape and several σ in one compiled call: [mdp][sigma]."""
    if len(mdps) == 0 or len(sigmas) == 0:
        raise InputError("mdps or sigmas is empty; give at least one of each")
    return draw_grid(_solve(mdps), sampler, sigmas, settings, seed, stacklevel=3)


def _solve(mdps: Sequence[MDP]) -> SolvedMDPs:
    shapes = sorted({mdp.rewards.shape for mdp in mdps})
    if len(shapes) > 1:
        raise InputError(f"the MDPs have shapes {shapes}; sample each shape in its own call")
    gamma = max(mdp.gamma for mdp in mdps)
    check_size(*shapes[0])
    check_gamma(gamma)
    successors = np.stack([mdp.gamma * mdp.transitions for mdp in mdps])
    return SolvedMDPs(successors, np.stack([optimal_q(mdp) for mdp in mdps]), gamma)


def draw_grid(
    mdps: SolvedMDPs,
    sampler: SamplerName,
    sigmas: Sequence[ArrayLike],
    settings: Settings,
    seed: int,
    start: ArrayLike | None = None,
    *,
    stacklevel: int,
) -> list[list[Samples]]:
    """Check the input, sample wherever there is noise, and warn about chains that did not mix."""
    settings.check_for(sampler)
    check_seed(seed)
    shape = mdps.optimal.shape[1:]
    tables = np.stack([check_sigma(sigma, shape, sampler) for sigma in sigmas])
    start_table = None if start is None else read_table("start", start, shape)
    check_run(settings, len(tables) * mdps.optimal.size)

    noisy = tables.max(axis=(1, 2)) > 0
    sampled = iter(_run(mdps, sampler, tables[noisy], settings, seed, start_table))
    grid = [
        [next(sampled) if has_noise else _noiseless(optimal, settings) for has_noise in noisy]
        for optimal in mdps.optimal
    ]
    unmixed = [cell.diagnostics for row in grid for cell in row if not cell.diagnostics.mixed]
    if unmixed:
        warnings.warn(_mixing_message(sampler, settings, unmixed), MixingWarning, stacklevel)
    return grid


def _noiseless(optimal: NDArray, settings: Settings) -> Samples:
    draws = np.tile(optimal, (settings.chains, settings.draws_per_chain, 1, 1))
    return Samples(draws, Diagnostics(acceptance=None, r_hat=None, ess=None, warmup=0))


def _run(
    mdps: SolvedMDPs,
    sampler: SamplerName,
    sigmas: NDArray,
    settings: Settings,
    seed: int,
    start: NDArray | None,
) -> list[Samples]:
    """Samples for each MDP and, within it, each σ."""
    if len(sigmas) == 0:
        return []
    scales = sigmas.max(axis=(1, 2))
    problems = make_problems(mdps.successors, mdps.optimal, sigmas)
    starts = None
    if start is not None:
        starts = (start - mdps.optimal)[:, None] / scales[:, None, None]
        starts = starts.swapaxes(-1, -2).astype(np.float32)
    pinned = sampler == "double-hmc" and bool(_is_pinned(problems))
    schedule = _schedule(sampler, settings, mdps, scales.max(), starts, pinned)
    key = jax.random.key(seed, impl=_GENERATOR)
    num_draws = settings.draws_per_chain
    if sampler == "metropolis":
        tables, acceptance = run_metropolis(settings.chains, num_draws, schedule, key, problems)
    else:
        iterations = math.ceil(5 / (1 - mdps.gamma))
        keys, firsts = start_chains(settings.chains, iterations, key, problems)
        if starts is not None:
            firsts = jax.device_put(np.broadcast_to(starts[:, :, None], firsts.shape))
        kernel = _kernel(sampler, settings, pinned)
        run = run_chains(kernel, num_draws, schedule, problems, keys, firsts)
        tables, acceptance = jax.device_get(run)
    results = []
    for cell in np.ndindex(acceptance.shape[:2]):
        mdp_index, sigma_index = cell
        r_hat, ess = worst_r_hat_and_ess(tables[cell], sigmas[sigma_index].T > 0)
        rate = None if sampler in PUSHFORWARD_SAMPLERS else float(acceptance[cell].mean())
        draws = np.multiply(tables[cell], scales[sigma_index], dtype=np.float64)
        draws += mdps.optimal[mdp_index].T
        diagnostics = Diagnostics(rate, r_hat, ess, schedule.warmup)
        results.append(Samples(draws.swapaxes(-1, -2), diagnostics))
    return results


def _kernel(sampler: SamplerName, settings: Settings, pinned: bool) -> Kernel:
    # This module imports BlackJAX, which starts a JAX backend.
    from ebo_tabular.mcmc import CentredHamiltonian, DoubleHamiltonian, Hamiltonian

    steps = settings.leapfrog_steps
    match sampler:
        case "ebo":
            return Pushforward()
        case "double-ebo":
            return DoublePushforward()
        case _ if settings.plain:
            return Hamiltonian(1 if sampler == "hmc" else 2, steps or 100)
        case "hmc":
            return CentredHamiltonian(1, steps or 16)
        case _:
            return DoubleHamiltonian(2, steps or 1, _DOUBLE_ACCEPTANCE, pinned)


@jax.jit
def _is_pinned(problems: Problem) -> jax.Array:
    """Whether predecessors hold some Q-value tighter than its own noise, stalling local moves."""
    shared = problems._replace(successors=problems.successors[:, None])
    return (problems.sigma**2 * coupling(shared)[..., None, :]).max() > 1


def _schedule(
    sampler: SamplerName,
    settings: Settings,
    mdps: SolvedMDPs,
    largest_sigma: float,
    starts: NDArray | None,
    pinned: bool,
) -> Schedule:
    horizon = 1 / (1 - mdps.gamma)
    if sampler in PUSHFORWARD_SAMPLERS:
        # A start within d of Q* is as far from the fixed point as Q = 0 with rewards of d·(1-γ).
        reward_bound = START_NOISE_BOUND if starts is None else float(abs(starts).max()) / horizon
        warmup = iterations_for_tolerance(
            gamma=mdps.gamma,
            reward_bound=reward_bound,
            sigma=1.0,
            num_pairs=mdps.optimal[0].size,
            tolerance=(
                settings.tolerance / largest_sigma if settings.tolerance else _RELATIVE_TOLERANCE
            ),
        )
        thin = round(2 * horizon)
    else:
        warmup = settings.warmup or (50 if sampler == "metropolis" else 500)
        thin = 1
        if sampler == "double-hmc" and not settings.plain:
            thin = 25 if pinned else 5
    schedule = Schedule(int(warmup), int(settings.thin or thin))
    steps = schedule.warmup + schedule.steps_per_draw * settings.draws_per_chain
    if steps > 10**9:
        raise InputError(f"each chain would take {steps:,} steps, over 10⁹; lower samples or thin")
    return schedule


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

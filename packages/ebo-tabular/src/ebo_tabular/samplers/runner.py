"""Chooses a sampler's kernel and schedule, and runs its chains in JAX."""

import math

import jax
import numpy as np
from numpy.typing import NDArray

from ebo_tabular.samplers.chains import (
    START_NOISE_BOUND,
    Kernel,
    Schedule,
    run_chains,
    start_chains,
)
from ebo_tabular.samplers.densities import coupling
from ebo_tabular.samplers.diagnostics import Diagnostics
from ebo_tabular.samplers.draws import Samples, SolvedMDPs
from ebo_tabular.samplers.mcmc import CentredHamiltonian, DoubleHamiltonian, Hamiltonian
from ebo_tabular.samplers.metropolis import run_metropolis
from ebo_tabular.samplers.mixing import worst_r_hat_and_ess
from ebo_tabular.samplers.problem import Problem, make_problems
from ebo_tabular.samplers.pushforward import DoublePushforward, Pushforward
from ebo_tabular.samplers.settings import PUSHFORWARD_SAMPLERS, SamplerName, Settings
from ebo_theory import InputError, iterations_for_tolerance

_RELATIVE_TOLERANCE = 1e-3
# On a CPU, Philox compiles and runs several times faster than JAX's default generator.
_GENERATOR = "philox4x32"
# On the double density, a higher target only shrinks the steps until they cross no jump.
_DOUBLE_ACCEPTANCE = 0.6


def run_sampler(
    mdps: SolvedMDPs,
    sampler: SamplerName,
    sigmas: NDArray,
    settings: Settings,
    seed: int,
    start: NDArray | None,
) -> list[Samples]:
    """Draw samples for each MDP and, within it, each σ."""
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
    """Tell whether predecessors pin a Q-value tighter than its noise, which stalls local moves."""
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

"""Time the five-sampler sweep against plain BlackJAX HMC, and metropolis against hmc.

Each part runs in a new process, so that it pays for its own compilation and has its own memory.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebo_tabular import Experiment, Settings, run_experiment, sample
from ebo_theory import random_mdp

DRAWS, LEAPFROG_STEPS = 1000, 100


def plain_hmc() -> str:
    """One chain per MDP and σ > 0, all in one compiled call, without warm-up or diagnostics."""
    grid = Experiment()
    rng = np.random.default_rng(grid.seed)
    mdps = [random_mdp(30, 5, seed=rng) for _ in range(grid.mdps)]
    sigmas = jnp.linspace(0, 2, grid.scales)[1:]

    def chain(key: Array, successors: Array, rewards: Array, sigma: Array) -> tuple[Array, Array]:
        def log_density(q: Array) -> Array:
            return -jnp.sum((q - rewards - successors @ q.max(axis=1)) ** 2) / (2 * sigma**2)

        hmc = blackjax.hmc(log_density, 0.06 * sigma, jnp.ones(rewards.size), LEAPFROG_STEPS)

        def step(state: Any, key: Array) -> tuple[Any, tuple[Array, Array]]:
            state, info = hmc.step(key, state)
            return state, (state.position, info.acceptance_rate)

        return jax.lax.scan(step, hmc.init(rewards), jax.random.split(key, DRAWS))[1]

    run = jax.jit(jax.vmap(jax.vmap(chain, (0, None, None, 0)), (0, 0, 0, None)))
    _, acceptance = run(
        jax.random.split(jax.random.key(0), (len(mdps), len(sigmas))),
        jnp.array([mdp.gamma * mdp.transitions for mdp in mdps]),
        jnp.array([mdp.rewards for mdp in mdps]),
        sigmas,
    )
    return f"acceptance {np.mean(np.asarray(acceptance)):.2f}"


def sweep() -> str:
    return f"largest R-hat {max(row.r_hat or 0 for row in run_experiment(Experiment())):.3f}"


def ess_per_second(sampler: Any, settings: Settings) -> float:
    """The smallest ESS over Q-values per second of `sample` at σ = 1, once compiled."""
    mdp = random_mdp(30, 5)
    sample(mdp, sampler, 1.0, settings)
    started = time.perf_counter()
    runs = [sample(mdp, sampler, 1.0, settings, seed=seed) for seed in range(1, 21)]
    return sum(run.diagnostics.ess or 0 for run in runs) / (time.perf_counter() - started)


def efficiency() -> str:
    metropolis = ess_per_second("metropolis", Settings())
    hmc, plain = (ess_per_second("hmc", Settings(plain=plain)) for plain in (False, True))
    return (
        f"metropolis gives {metropolis:,.0f} ESS/s, {metropolis / hmc:.1f} times hmc "
        f"(target: at least 5) and {metropolis / plain:.1f} times plain hmc"
    )


def measure(part: Callable[[], str]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    note = part()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(f"{part.__name__}: {wall:.1f} s, {cpu:.1f} CPU s, {peak:.2f} GB; {note}", flush=True)
    return wall, cpu


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        baseline, ours, _ = pool.map(measure, (plain_hmc, sweep, efficiency))
    wall, cpu = np.divide(ours, baseline)
    print(f"sweep / plain_hmc: {wall:.2f} in time (target: at most 2), {cpu:.2f} in CPU time")


if __name__ == "__main__":
    main()

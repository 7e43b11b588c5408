"""Time ebo-tabular's commands, or its samplers against plain BlackJAX HMC. For Linux and macOS.

Each part runs in a new process, so that it pays for its own compilation and has its own memory.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array

from ebo_tabular import Experiment, Settings, run_experiment, sample
from ebo_theory import MDP, gymnasium_mdp, random_mdp

DRAWS, LEAPFROG_STEPS = 1000, 100
GB_PER_RSS_UNIT = 1e-9 if sys.platform == "darwin" else 1024e-9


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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * GB_PER_RSS_UNIT
    print(f"{part.__name__}: {wall:.1f} s, {cpu:.1f} CPU s, {peak:.2f} GB; {note}", flush=True)
    return wall, cpu


def samplers() -> None:
    """Time the paper's sweep against plain HMC, and metropolis against hmc."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        baseline, ours, _ = pool.map(measure, (plain_hmc, sweep, efficiency))
    wall, cpu = np.divide(ours, baseline)
    print(f"sweep / plain_hmc: {wall:.2f} in time (target: at most 2), {cpu:.2f} in CPU time")


def write_log(path: Path, mdp: MDP, rows: int, noise: float, has_end: bool) -> None:
    """Rows from uniformly random pairs."""
    rng, states = np.random.default_rng(0), mdp.num_states - has_end
    state, action = rng.integers([states, mdp.num_actions], size=(rows, 2)).T
    cumulative = mdp.transitions.cumsum(axis=-1)
    after = [cumulative[at].searchsorted(rng.random()) for at in zip(state, action, strict=True)]
    reward = rng.normal(mdp.rewards[state, action], noise)
    table = np.c_[state, action, reward, after, np.equal(after, states)]
    np.savetxt(path, table, "%g", ",", header="s,a,r,sp,done", comments="")


def write_continuous_log(path: Path, rows: int, columns: int) -> list[str]:
    """Episodes of a noisy linear system, with a policy in a column. Gives the flags to fit it."""
    rng = np.random.default_rng(0)
    action, state = rng.integers(3, size=rows), rng.normal(size=(rows + 1, columns))
    for row in range(rows):
        state[row + 1] += 0.8 * state[row] + 0.3 * (action[row] - 1)
    names = [f"x{index}" for index in range(columns)]
    header = ",".join([*names, "action", "reward", "plan", *(f"next_{name}" for name in names)])
    reward, plan = -(state[:-1] ** 2).mean(axis=1), 2 * (state[:-1].sum(axis=1) < 0)
    table = np.c_[state[:-1], action, reward, plan, state[1:]]
    np.savetxt(path, table, "%.8g", ",", header=header, comments="")
    return ["--gamma=0.9", "--features", "--policy=plan", "--columns", f"state={','.join(names)}"]


def time_command(name: str, *arguments: str) -> None:
    started = time.perf_counter()
    command = [str(Path(sys.executable).with_name("ebo-tabular")), *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"{name}: {wall:.1f} s, {cpu:.1f} CPU s, {usage.ru_maxrss * GB_PER_RSS_UNIT:.2f} GB")


def commands() -> None:
    """Time `fit` and `learn` as whole commands."""
    cases = {
        "30 rows": (random_mdp(4, 2), 30, 4000),
        "100 states, 4 actions, 50,000 rows": (random_mdp(100, 4), 50_000, 4000),
        "Taxi, 100,000 rows": (gymnasium_mdp("Taxi-v4", 0.99), 100_000, 4000),
        "1,000 states, 10 actions, 200,000 rows, 400 draws": (random_mdp(1000, 10), 200_000, 400),
    }
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        for name, (mdp, rows, samples) in cases.items():
            is_taxi = mdp.start is not None
            write_log(log, mdp, rows, noise=0 if is_taxi else 0.5, has_end=is_taxi)
            time_command(name, "fit", str(log), f"--gamma={mdp.gamma}", f"--samples={samples}")
        flags = write_continuous_log(log, 100_000, 10)
        time_command("features, 10 columns, 100,000 rows", "fit", str(log), *flags)
    time_command("learn deep-sea:10", "learn", "deep-sea:10", "--noise", "0.1")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"commands": commands, "samplers": samplers})

"""The true return of what `train(data=log)` learns with no flags, beside the logger's."""

import dataclasses
import functools
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from loggers import CACHE, TASKS, log_of
from script_support import completed, figure, run_script, table

import ecppo

RESULTS = Path(__file__).parent / "results"
# Logs and seeds below this one were tuned on.
FIRST_SEED = 100


def true_return(name: str, policy: Any, *, greedy: bool = True) -> float:
    task = TASKS[name]
    played = ecppo.evaluate(policy, task.env, episodes=task.episodes, greedy=greedy, num_envs=50)
    return round(played.mean, 2)


def clone_in(policy: ecppo.Policy) -> ecppo.Policy:
    """With no reach, the policy is its clone of the logger."""
    agent: Any = policy._agent
    narrow = dataclasses.replace(agent, config=dataclasses.replace(agent.config, reach=1e-3))
    return ecppo.Policy(narrow, policy._weights)


def measure(name: str, seed: int) -> dict[str, Any]:
    log, started = log_of(name, seed), time.process_time()
    result = ecppo.train(data=log, seed=seed, progress=False)
    seconds, policy = round(time.process_time() - started), result.policy()
    policy.save(CACHE / f"policy-{name}-{seed}.npz")
    return {
        "ours": true_return(name, policy),
        "clone": true_return(name, clone_in(policy)),
        "processor_seconds": seconds,
        "verdict": str(result.verdict),
    }


def baselines(name: str) -> dict[str, float]:
    space, logger = log_of(name, FIRST_SEED).action_space, TASKS[name].logger
    space.seed(0)
    return {
        "logger": true_return(name, logger(np.random.default_rng(0)), greedy=False),
        "random": true_return(name, lambda _: space.sample()),
    }


def main(tasks: tuple[str, ...] = (), seeds: int = 5) -> None:
    """Train the seeds that `results/` lacks, each on a log of its own, and print all it holds.

    Args:
        tasks: Names in TASKS.
        seeds: How many each is to have.
    """
    rows = []
    for name in TASKS:
        makers: dict[str, Any] = {"baselines": functools.partial(baselines, name)}
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            makers[str(seed)] = functools.partial(measure, name, seed)
        runs = completed(RESULTS / f"{name}.json", makers if name in tasks else {})
        if (known := runs.pop("baselines", None)) and runs:
            ours, clone, seconds = (
                np.array([run[key] for run in runs.values()])
                for key in ("ours", "clone", "processor_seconds")
            )
            loss = max(known["logger"] - ours.min(), 0)
            worst = loss and loss / abs(known["logger"] - known["random"])
            numbers = (
                known["random"],
                known["logger"],
                clone.mean(),
                ours.mean(),
                ours.min(),
                ours.max(),
            )
            beats = sum(run["verdict"].startswith("The policy beats") for run in runs.values())
            counts = f"{worst:.0%}", f"{beats} of {len(runs)}", f"{seconds.mean():.0f}"
            rows.append([name, *map(figure, numbers), *counts])
    headings = "Log Random Logger Clone Ours Least Most Loss Beats Seconds"
    print(table(headings.split(), rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

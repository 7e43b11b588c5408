"""Going on in the environment from a log, beside training from scratch for twice the steps."""

import functools
import sys
from typing import Any

import numpy as np
from loggers import TASKS, log_of
from offline import FIRST_SEED, RESULTS, true_return
from script_support import completed, figure, run_script, table

import ecppo

FROM_SCRATCH = {"shop": 20_000, "pendulum-random": 5000, "lander": 60_000}
FIRST_EPISODES = 5


def measure(name: str, seed: int) -> dict[str, float]:
    env, steps, log = TASKS[name].env, FROM_SCRATCH[name], log_of(name, seed)
    warm = ecppo.train(env, data=log, steps=steps // 2, seed=seed, progress=False)
    cold = ecppo.train(env, agent=warm.config.agent, steps=steps, seed=seed, progress=False)
    returns = warm.metrics["episode_return"][0]
    return {
        "logger": round(float(log.returns[:-1].mean()), 2),
        "first episodes": round(float(returns[~np.isnan(returns)][:FIRST_EPISODES].mean()), 2),
        "from the log": true_return(name, warm.policy()),
        "from scratch": true_return(name, cold.policy()),
    }


def main(tasks: tuple[str, ...] = (), seeds: int = 3) -> None:
    """Measure what `results/` lacks, and print all it holds.

    Args:
        tasks: Names in FROM_SCRATCH.
        seeds: How many each is to have.
    """
    rows, columns = [], list[str]()
    for name in FROM_SCRATCH:
        own = range(FIRST_SEED, FIRST_SEED + seeds * (name in tasks))
        makers: Any = {str(seed): functools.partial(measure, name, seed) for seed in own}
        if runs := list(completed(RESULTS / f"online-{name}.json", makers).values()):
            columns = list(runs[0])
            rows.append([name, *(" ".join(figure(run[key]) for run in runs) for key in columns)])
    print(table(["Log", *columns], rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

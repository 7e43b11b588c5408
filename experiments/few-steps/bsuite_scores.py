"""`dqn` on bsuite (Osband et al., 2020), by its budgets and scores. Install it: pip install bsuite

A `Learner` plays each task with no budget given, and every training episode counts.
"""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from script_support import completed, run_script, table

import ecppo

RESULTS, SEED = Path(__file__).parent / "bsuite.json", 100
# bsuite's score for a sea calls a method that pandas has dropped, so its rule is restated here:
# the share of episodes that leave the best path, and the first episode at which that counts.
SEAS = {"deep_sea": (0.9, 1), "deep_sea_stochastic": (0.8, 100)}


class Rows(list[dict[str, Any]]):
    """A logger for bsuite."""

    write = list.append


def is_solved(name: str, rows: Rows) -> bool:
    if name not in SEAS or not rows:
        return False
    (share, earliest), row = SEAS[name], rows[-1]
    return row["episode"] >= earliest and row["total_bad_episodes"] < share * row["episode"]


def measure(task: str) -> dict[str, float]:
    name, rows = task.partition("/")[0], Rows()
    bare = importlib.import_module("bsuite").load_from_id(task)
    env = importlib.import_module("bsuite.utils.wrappers").Logging(bare, rows)
    shape = env.observation_spec().shape
    low, high = (0, 1) if name in (*SEAS, "catch") else (-np.inf, np.inf)
    actions: Any = spaces.Discrete(env.action_spec().num_values)
    learner = ecppo.Learner(spaces.Box(low, high, shape), actions, agent="dqn", seed=SEED)
    for _ in range(bare.bsuite_num_episodes):
        step = env.reset()
        while not step.last():
            step = env.step(int(learner.act(step.observation[None])[0]))
            learner.observe([step.reward], [step.last()], [False], step.observation[None])
        if is_solved(name, rows):
            break
    episodes = rows[-1]["episode"]
    if name in SEAS:
        score = float(is_solved(name, rows) and episodes < 2 ** shape[0] + 100)
    else:
        analysis = importlib.import_module(f"bsuite.experiments.{name}.analysis")
        score = float(analysis.score(pd.DataFrame(rows).assign(bsuite_id=task)))
    return {"score": round(score, 3), "episodes": episodes}


def main(tasks: tuple[str, ...] = ()) -> None:
    """Play the tasks that bsuite.json lacks, and print all that it holds.

    Args:
        tasks: bsuite's ids, such as catch/0. Sea n has the size 10 + 2n.
    """
    results = completed(RESULTS, {task: functools.partial(measure, task) for task in tasks})
    rows = [[task, *map(str, result.values())] for task, result in results.items()]
    print(table(["Task", "Score", "Episodes"], rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

"""The optimistic agent beside the paper's three PPOs, on its 17 tasks with shorter budgets."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from compare_published import BASELINES, Scored, difference
from reproduce_ecppo import MNIST, STEPS_PER_UPDATE, paper_plan
from scores import finals
from script_support import figure, report_failures, run_script, table

import ecppo

STUDY = Path(__file__).parent
PAPER_LONGEST, LONGEST = 1220 * STEPS_PER_UPDATE, 244 * STEPS_PER_UPDATE
FIRST_SEED = 200


def plan(mnist_dir: Path | None) -> dict[str, Any]:
    envs = paper_plan("paper", mnist_dir)["envs"]
    for env, settings in envs.items():
        settings["seeds"] = 3 if env == MNIST or env.endswith("MinAtar") else 5
        if settings["steps"] == PAPER_LONGEST:
            settings["steps"] = LONGEST
    baselines = {name: {"preset": "paper"} for name in BASELINES}
    agents = {**baselines, "optimistic": {}}
    return {"seed": FIRST_SEED, "keep_policies": False, "envs": envs, "agents": agents}


def scored(cell: ecppo.Curves) -> Scored:
    means = np.nanmean(cell.healthy("recent_return"), axis=1)
    scores = {"curve_mean": means, "final": finals(cell)}
    return Scored([seed for seed in cell.seeds if seed not in cell.diverged], scores, None)


def comparison(study: Path) -> str:
    grid: dict[str, dict[str, Scored]] = {}
    for cell in ecppo.read_study(study):
        grid.setdefault(cell.env, {})[cell.agent] = scored(cell)
    rows = []
    for env, agents in grid.items():
        ours = agents.pop("optimistic")
        best = max(agents.values(), key=lambda each: each.ours["curve_mean"].mean())
        scores = [figure(each.ours["curve_mean"].mean()) for each in (ours, best)]
        ends = [figure(each.ours["final"].mean()) for each in (ours, best)]
        rows.append([env, *scores, str(difference(ours, best, "curve_mean")), *ends])
    return table(["Task", "Score", "The best PPO's", "Difference", "Final return", "Its"], rows)


def main(out: Path = STUDY, workers: int | None = None, mnist_dir: Path | None = None) -> int:
    """Train the seeds that the study lacks, and print the comparison.

    Args:
        out: The study's folder.
        workers: Local worker processes, by default one per core.
        mnist_dir: The folder with MNIST's training files, which are otherwise downloaded.
    """
    failures = ecppo.run_study(plan(mnist_dir), out, workers=workers)
    print(comparison(out))
    return report_failures(failures)


if __name__ == "__main__":
    sys.exit(run_script(main))

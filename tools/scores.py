"""The tables of final returns in docs/results, from any study in experiments/."""

import sys
from pathlib import Path

import numpy as np
from script_support import figure, plain, run_script, table

import ecppo

STUDY = Path(__file__).parents[1] / "experiments/scores"


def finals(cell: ecppo.Curves) -> np.ndarray:
    """Each seed's mean of `recent_return` over the last tenth of its updates."""
    curves = cell.healthy("recent_return")
    return curves[:, -max(curves.shape[1] // 10, 1) :].mean(axis=1)


def summary(cell: ecppo.Curves | None) -> str:
    if cell is None:
        return ""
    returns = finals(cell)
    lost = f", {len(cell.diverged)} diverged" * bool(cell.diverged)
    return f"{figure(returns.mean())} ({figure(returns.min())} to {figure(returns.max())}){lost}"


def main(study: Path = STUDY) -> None:
    """Print the mean and the range over seeds, for each task and agent.

    Args:
        study: The study's folder.
    """
    cells = {(cell.env, cell.agent): cell for cell in ecppo.read_study(study)}
    envs, agents = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [[plain(env), *(summary(cells.get((env, agent))) for agent in agents)] for env in envs]
    print(table(["Task", *(f"`{agent}`" for agent in agents)], rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

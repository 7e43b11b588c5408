"""The README's figure of return against steps."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measure import TASKS, WITH_CURVES, stored
from script_support import run_script

FIGURE = Path(__file__).parents[2] / "docs/figures/few-steps.png"
COLOURS = {"sac": "#d55e00", "dqn": "#009e73", "ensemble": "#0072b2"}


def main(out: Path = FIGURE) -> None:
    """Draw what measure.py stored. Thin lines are seeds, and thick ones their mean.

    Args:
        out: The image to write.
    """
    page, lines = Figure(figsize=(4 * len(WITH_CURVES), 3.2), layout="constrained"), {}
    for task, axes in zip(WITH_CURVES, page.subplots(1, len(WITH_CURVES)), strict=True):
        budget = TASKS[task]["steps"]
        steps = np.linspace(budget / 10, budget, 10)
        for agent, colour in COLOURS.items():
            runs = stored(task, agent).values()
            points = [np.transpose([*run["curve"], (budget, run["return"])]) for run in runs]
            if curves := [np.interp(steps, at, returns) for at, returns in points]:
                axes.plot(steps / 1000, np.transpose(curves), color=colour, lw=0.5, alpha=0.4)
                (lines[agent],) = axes.plot(steps / 1000, np.mean(curves, 0), color=colour, lw=2)
        axes.set(title=task, xlabel="thousand steps", ylabel="greedy return")
        axes.spines[["top", "right"]].set_visible(False)
    page.legend(lines.values(), lines, loc="outside upper center", ncols=3, frameon=False)
    page.savefig(out, dpi=100)


if __name__ == "__main__":
    sys.exit(run_script(main))

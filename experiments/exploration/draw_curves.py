"""The figure of the tasks that the optimistic agent was not tuned on."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from script_support import run_script

import ecppo

STUDY = Path(__file__).parent
FIGURE = Path(__file__).parents[2] / "docs/figures/sparse.png"
UNSEEN = ("Tugboat", "Gaps", "Tiles")
DRAWN = {
    "ppo": ("ppo", "#7f7f7f", "-"),
    "rnd": ("ppo with RND", "#0072b2", "--"),
    "optimistic": ("optimistic", "#d55e00", "-"),
}


def main(study: Path = STUDY, out: Path = FIGURE) -> None:
    """Draw the learning curves. Thin lines are seeds, and thick ones their mean.

    Args:
        study: A study of experiments/exploration/plan.toml.
        out: The image to write.
    """
    page = Figure(figsize=(4 * len(UNSEEN), 3.2), layout="constrained")
    panels, lines = dict(zip(UNSEEN, page.subplots(1, len(UNSEEN)), strict=True)), {}
    for cell in ecppo.read_study(study):
        if cell.env in panels and cell.agent in DRAWN:
            (label, colour, style), axes = DRAWN[cell.agent], panels[cell.env]
            curves = cell.healthy("recent_return")
            steps = np.arange(1, curves.shape[1] + 1) * cell.batch_size / 1e6
            (lines[label],) = axes.plot(
                steps, curves.mean(axis=0), style, color=colour, linewidth=2
            )
            axes.plot(steps, curves.T, color=colour, linewidth=0.5, alpha=0.3)
    for env, axes in panels.items():
        axes.set(title=env, xlabel="million steps", ylabel="episode return", ylim=(-0.03, 1.03))
        axes.spines[["top", "right"]].set_visible(False)
    page.legend(lines.values(), lines, loc="outside upper center", ncols=3, frameon=False)
    page.savefig(out, dpi=100)


if __name__ == "__main__":
    sys.exit(run_script(main))

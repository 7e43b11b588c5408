"""The table of final returns and the figure of docs/exploration.md, from a study."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from script_support import figure, plain, run_script, table

import ecppo

STUDY = Path(__file__).parents[1] / "docs/exploration"
SPARSE = (
    *("DeepSea-20", "DeepSea-30", "MountainCar-v0"),
    *("MountainCarContinuous-v0", "Serpent", "Serpent-decoy"),
)
DRAWN = {
    "ppo": ("PPO", "#7f7f7f", "-"),
    "ensemble": ("ECPPO (ensemble)", "#0072b2", "--"),
    "optimistic": ("optimistic", "#d55e00", "-"),
}


def latest_returns(cell: ecppo.Curves) -> np.ndarray:
    """`episode_return` [seeds, updates], with each gap filled by the value before it."""
    curves = cell.healthy("episode_return")
    known = np.where(np.isfinite(curves), np.arange(curves.shape[1]), 0)
    return np.take_along_axis(curves, np.maximum.accumulate(known, axis=1), axis=1)


def half_width(by_seed: np.ndarray) -> np.ndarray:
    """Of Student's 95% interval for the mean over seeds."""
    if len(by_seed) < 2:
        return np.full(by_seed.shape[1:], np.nan)
    return stats.t.ppf(0.975, len(by_seed) - 1) * by_seed.std(axis=0, ddof=1) / len(by_seed) ** 0.5


def row(cell: ecppo.Curves) -> list[object]:
    curves = latest_returns(cell)
    finals = curves[:, -max(curves.shape[1] // 10, 1) :].mean(axis=1)
    return [
        plain(cell.env),
        plain(cell.agent),
        f"{cell.settings['steps']:,}",
        f"{figure(finals.mean(), 4)} ± {figure(float(half_width(finals)), 2)}",
        figure(float(np.nanmean(curves))),
        len(finals),
        " ".join(map(figure, finals)),
    ]


def draw(cells: list[ecppo.Curves], path: Path) -> None:
    envs = [env for env in SPARSE if any(cell.env == env for cell in cells)]
    columns = min(max(len(envs), 1), 3)
    rows = max(-(-len(envs) // columns), 1)
    page = Figure(figsize=(4 * columns, 3.2 * rows), layout="constrained")
    panels = {env: page.add_subplot(rows, columns, n + 1) for n, env in enumerate(envs)}
    lines = {}
    for cell in cells:
        if cell.env in panels and cell.agent in DRAWN:
            (label, colour, style), axes = DRAWN[cell.agent], panels[cell.env]
            curves = latest_returns(cell)
            steps = np.arange(1, curves.shape[1] + 1) * cell.batch_size / 1e6
            mean = curves.mean(axis=0)
            (lines[label],) = axes.plot(steps, mean, style, color=colour, linewidth=2)
            axes.plot(steps, curves.T, color=colour, linewidth=0.5, alpha=0.3)
    for env, axes in panels.items():
        axes.set(title=env, xlabel="million steps", ylabel="episode return")
        axes.spines[["top", "right"]].set_visible(False)
    page.legend(lines.values(), lines, loc="outside upper center", ncols=3, frameon=False)
    page.savefig(path, dpi=100)


def main(study: Path = STUDY) -> None:
    """Write returns.md into the study's folder, and sparse.png if it has the three agents.

    Args:
        study: A study of the plans in examples/exploration.
    """
    cells = [cell for cell in ecppo.read_study(study) if len(cell.healthy("episode_return"))]
    header = ["Task", "Agent", "Steps", "Final return", "Mean over training", "Seeds", "Each seed"]
    (study / "returns.md").write_text(
        "# Returns in the exploration study\n\n"
        "The final return is the mean over the last tenth of training, with sampled actions, ± "
        "Student's 95% interval over seeds. `tools/exploration_results.py` writes this page.\n\n"
        f"{table(header, map(row, cells))}\n",
        encoding="utf-8",
    )
    if {cell.agent for cell in cells} >= DRAWN.keys():
        draw(cells, study / "sparse.png")


if __name__ == "__main__":
    sys.exit(run_script(main))

"""Find the midpoint of φ at which its mean over a run is 1, as the paper did on Acrobot."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.figure import Figure
from script_support import figure, report_failures, run_script, table

import ecppo


def midpoint_for_unit_scale(midpoints: Sequence[float], scales: Sequence[float]) -> float | None:
    """Where the line through the measurements first meets 1, if it does."""
    for (x0, y0), (x1, y1) in itertools.pairwise(zip(midpoints, scales, strict=True)):
        if min(y0, y1) <= 1 <= max(y0, y1):
            return x0 if y0 == y1 else x0 + (x1 - x0) * (1 - y0) / (y1 - y0)
    return None


def draw(midpoints: Sequence[float], scales: Mapping[str, list[np.ndarray]], env: str) -> Figure:
    """Each agent's mean φ over a run against the midpoint, with a dot for each seed."""
    image = Figure(figsize=(6, 3.8), layout="constrained")
    axes = image.add_subplot()
    for agent, by_midpoint in scales.items():
        (line,) = axes.plot(midpoints, [seeds.mean() for seeds in by_midpoint], label=agent)
        for midpoint, seeds in zip(midpoints, by_midpoint, strict=True):
            axes.plot([midpoint] * len(seeds), seeds, ".", color=line.get_color())
    axes.axhline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set(xlabel="phi_midpoint", ylabel="mean φ over the run")
    axes.set_title(env, parse_math=False)
    axes.legend(frameon=False)
    return image


def main(
    *,
    out: Path,
    env: str = "Acrobot-v1",
    agents: tuple[Literal["ensemble", "laplace"], ...] = ("ensemble",),
    midpoints: tuple[float, ...] = (0.0, 0.15, 0.3, 0.45),
    seeds: int = 3,
    steps: float | None = None,
    workers: int | None = None,
) -> int:
    """Train at each midpoint, since φ changes the very uncertainties that it is applied to.

    Args:
        out: A folder for the runs, which can be continued, and for calibration.png.
        env: The environment.
        agents: The agents to calibrate.
        midpoints: Values of phi_midpoint; the paper's is 0.3.
        seeds: Seeds per midpoint.
        steps: Environment steps per seed, by default the paper's budget.
        workers: Local worker processes, by default one per core.
    """
    points = sorted(set(midpoints))
    if len(points) < 2 or not agents:
        raise ecppo.UsageError(
            f"give an agent and two or more midpoints, not {agents} and {midpoints}."
        )
    variants = {
        f"{agent}-midpoint{point}": {"agent": agent, "phi_midpoint": point}
        for agent in agents
        for point in points
    }
    # The label is the name as typed, so that its cells can be found again whatever its spelling.
    plan = {"envs": {env: {"env": env}}, "agents": variants, "preset": "paper"}
    if report_failures(ecppo.run_study(plan, out, workers=workers, seeds=seeds, steps=steps)):
        return 1

    cells = {cell.agent: cell for cell in ecppo.read_study(out) if cell.env == env}
    scales: dict[str, list[np.ndarray]] = {}
    for name, variant in variants.items():
        by_seed = cells[name].healthy("clip_scale").mean(axis=1)
        scales.setdefault(str(variant["agent"]), []).append(by_seed)
    rows = [[p, *(figure(s[i].mean()) for s in scales.values())] for i, p in enumerate(points)]
    print(table(["Midpoint", *(f"Mean φ: {agent}" for agent in scales)], rows), end="\n\n")
    for agent, by_midpoint in scales.items():
        found = midpoint_for_unit_scale(points, [by_seed.mean() for by_seed in by_midpoint])
        where = "at none of these midpoints" if found is None else f"near midpoint {found:.2g}"
        print(f"{agent}: mean φ is 1 {where}.")
    draw(points, scales, env).savefig(out.expanduser() / "calibration.png", dpi=100)
    return 0


if __name__ == "__main__":
    sys.exit(run_script(main))

"""Find the midpoint of φ at which its mean over a run is 1, as the paper did on Acrobot."""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ecppo.core.intervals import Interval, mean_interval
from ecppo.errors import UsageError
from ecppo.report import figures
from ecppo.report.markdown import interval, table
from ecppo.study.folder import StudyFolder
from ecppo.study.plan import make_plan
from ecppo.study.runner import run_study
from ecppo.study.scripts import run_tool


def midpoint_for_unit_scale(midpoints: Sequence[float], scales: Sequence[float]) -> float | None:
    """Where the line through the measurements first meets 1, if it does."""
    for (x0, y0), (x1, y1) in itertools.pairwise(zip(midpoints, scales, strict=True)):
        if min(y0, y1) <= 1 <= max(y0, y1):
            return x0 if y0 == y1 else x0 + (x1 - x0) * (1 - y0) / (y1 - y0)
    return None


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
        raise UsageError(f"give an agent and two or more midpoints, not {agents} and {midpoints}.")
    variants = {
        f"{agent}-midpoint{point}": {"agent": agent, "phi_midpoint": point}
        for agent in agents
        for point in points
    }
    plan = {"envs": [env], "agents": variants, "preset": "paper", "seeds": seeds, "steps": steps}
    cells = make_plan(plan)
    if failures := run_study(cells, out, workers=workers):
        print(*(f"failed: {failure}" for failure in failures), sep="\n", file=sys.stderr)
        return 1

    folder = StudyFolder(out.expanduser())
    scales: dict[str, list[Interval]] = {}
    for cell in cells:
        curves = folder.read(cell.env, cell.agent)
        assert curves is not None
        by_seed = curves.healthy("clip_scale").mean(axis=1)
        scales.setdefault(cell.config.agent, []).append(mean_interval(by_seed))
    rows = [[p, *(interval(s[i], 3) for s in scales.values())] for i, p in enumerate(points)]
    print(table(["Midpoint", *(f"Mean φ: {agent}" for agent in scales)], rows), end="\n\n")
    for agent, intervals in scales.items():
        found = midpoint_for_unit_scale(points, [scale.estimate for scale in intervals])
        where = "at none of these midpoints" if found is None else f"near midpoint {found:.2g}"
        print(f"{agent}: mean φ is 1 {where}.")
    (folder.root / "calibration.png").write_bytes(figures.calibration(points, scales, cells[0].env))
    return 0


if __name__ == "__main__":
    sys.exit(run_tool(main))

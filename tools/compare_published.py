"""Set a study beside the published Figure 3, over the same range and with the same smoothing."""

import csv
import itertools
import math
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from ecppo.config.presets import PAPER_BATCH_SIZE, PAPER_UPDATES
from ecppo.core.intervals import Interval
from ecppo.errors import UsageError
from ecppo.report import scores
from ecppo.report.comparison import by_environment
from ecppo.report.document import changed_environments
from ecppo.report.markdown import MISSING, escape, interval, number, table
from ecppo.study.curves import Curves
from ecppo.study.folder import StudyFolder
from ecppo.study.scripts import run_tool

PUBLISHED_SEEDS = 20
FAR = 3
SCORES = {"curve_mean": scores.curve_mean, "final": scores.final}
COLUMNS = ("first_step", "last_step", "curve_mean", "curve_mean_sem", "final", "final_sem")

Published = dict[str, dict[str, dict[str, float]]]  # by environment, agent and column


class Measured(NamedTuple):
    """One environment's scores, by agent and score, each an array over seeds."""

    env: str
    ours: dict[str, dict[str, np.ndarray]]
    published: dict[str, dict[str, float]]
    seeds: dict[str, set[int]]


def read_published(path: Path) -> Published:
    published: Published = {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                values = {column: float(row[column]) for column in COLUMNS}
                published.setdefault(row["env"], {})[row["agent"]] = values
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except (KeyError, ValueError, TypeError, csv.Error) as error:
        raise UsageError(
            f"{path} must be a UTF-8 CSV with env, agent, and numbers under "
            f"{', '.join(COLUMNS)} ({error!r})."
        ) from None
    return published


def as_published(cell: Curves, first_step: float, last_step: float) -> dict[str, np.ndarray]:
    """Each seed's scores on the part of the smoothed curve that the figure shows."""
    returns = cell.healthy("last_return")
    if (returns.shape[1], cell.batch_size) != (PAPER_UPDATES.get(cell.env), PAPER_BATCH_SIZE):
        raise UsageError(
            f"{cell.agent} on {cell.env} did not run for the paper's budget; compare a study "
            "made by tools/reproduce_ecppo.py."
        )
    curves = scores.smoothed(returns)
    first, last = (round(step / PAPER_BATCH_SIZE) for step in (first_step, last_step))
    if not 0 <= first < last < curves.shape[1]:
        raise UsageError(
            f"steps {first_step:.0f} to {last_step:.0f} are not within the curve of {cell.env}; "
            "correct first_step and last_step."
        )
    return {name: score(curves[:, first : last + 1]) for name, score in SCORES.items()}


def measure(cells: list[Curves], published: Published) -> list[Measured]:
    """A control, which has no published curve, takes the range of its environment's first."""
    measured = []
    for env, agents in by_environment(cells).items():
        if env in published:
            ours = {}
            for agent, cell in agents.items():
                row = published[env].get(agent) or next(iter(published[env].values()))
                ours[agent] = as_published(cell, row["first_step"], row["last_step"])
            seeds = {agent: set(c.seeds) - set(c.diverged) for agent, c in agents.items()}
            measured.append(Measured(env, ours, published[env], seeds))
    return measured


def z_scores(ours: np.ndarray, mean: float, band: float) -> tuple[float, float]:
    """With our own standard error, then with the published spread standing in for ours."""
    gap = float(ours.mean()) - mean
    own = math.hypot(float(scores.standard_error(ours)), band)
    borrowed = band * math.sqrt(1 + PUBLISHED_SEEDS / len(ours))
    return gap / own if own else math.nan, gap / borrowed if borrowed else math.nan


def difference(first: np.ndarray, second: np.ndarray, *, paired: bool) -> Interval:
    """A 95% t interval, paired or Welch's, which unlike a bootstrap widens for few seeds."""
    gap = float(first.mean() - second.mean())
    samples = [first - second] if paired else [first, second]
    variances = np.array([scores.standard_error(sample) for sample in samples]) ** 2
    if not variances.sum() > 0:
        return Interval(gap, math.nan, math.nan)
    freedom = variances.sum() ** 2 / np.sum(variances**2 / [len(sample) - 1 for sample in samples])
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum()))
    return Interval(gap, gap - margin, gap + margin)


def beside_published(measured: list[Measured], score: str) -> str:
    rows = []
    for env, ours, published, _ in measured:
        for agent, by_score in ours.items():
            values = by_score[score]
            row = [escape(env), escape(agent), len(values)]
            row.append(_plus_minus(values.mean(), float(scores.standard_error(values))))
            if agent in published:
                mean, band = published[agent][score], published[agent][f"{score}_sem"]
                zs = z_scores(values, mean, band)
                far = [abs(z) > FAR for z in zs if not math.isnan(z)]
                flag = ("**off**" if all(far) else "unsure") if any(far) else ""
                row += [_plus_minus(mean, band), *(_signed(z) for z in zs), flag]
            else:
                row += ["not run", "", "", ""]
            rows.append(row)
    return table(["Environment", "Agent", "Seeds", "Ours", "Published", "z", "z₂₀", "Flag"], rows)


def differences(measured: list[Measured]) -> str:
    rows = []
    for env, ours, published, seeds in measured:
        for earlier, later in itertools.combinations(ours, 2):
            row = [escape(env), f"{escape(later)} − {escape(earlier)}"]
            for score in SCORES:
                paired = seeds[later] == seeds[earlier]
                found = difference(ours[later][score], ours[earlier][score], paired=paired)
                text = interval(found, 3)
                row.append(f"**{text}**" if found.low > 0 or found.high < 0 else text)
                both = later in published and earlier in published
                row.append(
                    number(published[later][score] - published[earlier][score], 3) if both else ""
                )
            rows.append(row)
    return table(["Environment", "Pair", "Curve mean", "Published", "Final", "Published"], rows)


def _plus_minus(mean: float, error: float) -> str:
    return f"{number(mean)} ± {number(error, 2)}"


def _signed(z: float) -> str:
    return MISSING if math.isnan(z) else f"{z:+.1f}"


def main(study: Path, /, *, published: Path) -> None:
    """Print, as Markdown, a study's scores beside the published ones, and the agents' differences.

    Args:
        study: A folder made by tools/reproduce_ecppo.py.
        published: A CSV with env, agent, first_step, last_step, curve_mean, curve_mean_sem, final
            and final_sem, where each _sem is the mean half-width of the figure's band.
    """
    cells = [c for c in StudyFolder(study).read_all() if len(c.diverged) < len(c.seeds)]
    measured = measure(cells, read_published(published))
    if not measured:
        raise UsageError(f"{study} has none of the environments in {published}; run one first.")
    sections = [
        "## Curve mean",
        "Both sides use the published range of steps and smoothing. Ours is ± its standard error "
        "over seeds. The published ± is the mean half-width of the band, which is at least the "
        "standard error of the score, so both z-scores err towards agreement. z uses our own "
        "standard error, which few seeds estimate poorly; z₂₀ uses the spread of the published "
        f"{PUBLISHED_SEEDS} seeds in its place. A cell is off if both exceed {FAR} in size, and "
        "unsure if one does.",
        beside_published(measured, "curve_mean"),
        "## Final return",
        beside_published(measured, "final"),
        "## Differences between agents",
        "With 95% t intervals, in bold where they exclude 0. Agents with the same seeds share "
        "random numbers, so their intervals are paired by seed; the others are Welch's. "
        "They are not corrected for the "
        "number of pairs: about one in twenty pairs of equal agents is bold by chance.",
        differences(measured),
        *changed_environments({entry.env for entry in measured}),
        *(
            f"Left out of {escape(c.agent)} on {escape(c.env)}, having gone non-finite: "
            f"seeds {', '.join(map(str, c.diverged))}."
            for c in cells
            if c.diverged
        ),
    ]
    print("\n\n".join(sections))


if __name__ == "__main__":
    sys.exit(run_tool(main))

"""Set a study beside the published Figure 3, over the same range and with the same smoothing."""

import csv
import itertools
import math
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from reproduce_ecppo import STEPS_PER_UPDATE, UPDATES
from scipy import stats
from script_support import figure, plain, run_script, table

import ecppo

PUBLISHED = Path(__file__).parents[1] / "experiments/paper/published.csv"
PUBLISHED_SEEDS = 20
FAR = 3
BASELINES = ("ppo-c0.1", "ppo-c0.2", "ppo-c0.4")
CHALLENGERS = ("ensemble", "laplace", "optimistic")
SCORES = {"curve_mean": "Curve mean", "final": "Final return"}
COLUMNS = ("first_step", "last_step", "curve_mean", "curve_mean_sem", "final", "final_sem")

Row = dict[str, float]


class Scored(NamedTuple):
    """One agent on one environment."""

    seeds: list[int]
    ours: dict[str, np.ndarray]
    """Each of SCORES, by seed."""
    published: Row | None


Grid = dict[str, dict[str, Scored]]  # by environment and agent


class Gap(NamedTuple):
    estimate: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "ahead" if self.low > 0 else "behind" if self.high < 0 else "cannot tell"

    def __str__(self) -> str:
        text = f"{figure(self.estimate, sign='+')} [{figure(self.low)}, {figure(self.high)}]"
        return text if self.verdict == "cannot tell" else f"**{text}**"


def read_published(path: Path) -> dict[str, dict[str, Row]]:
    published: dict[str, dict[str, Row]] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        try:
            lines = ([field.strip() for field in line] for line in reader if "".join(line).strip())
            header = [name.lower() for name in next(lines, [])]
            for line in lines:
                row = dict(zip(header, line, strict=False))
                values = np.asarray_chkfinite([float(row[column]) for column in COLUMNS]).tolist()
                scores = dict(zip(COLUMNS, values, strict=True))
                published.setdefault(row["env"], {})[row["agent"]] = scores
        except (KeyError, ValueError, csv.Error) as error:
            fault = f"there is no column {error}" if isinstance(error, KeyError) else error
            raise ecppo.UsageError(
                f"{path}, line {reader.line_num}: {fault}. It must be a UTF-8 CSV, separated by "
                f"commas, that starts with the names env, agent, {', '.join(COLUMNS)}."
            ) from None
    return published


def as_published(cell: ecppo.Curves, first_step: float, last_step: float) -> dict[str, np.ndarray]:
    """Each seed's scores on the part of the smoothed curve that the figure shows."""
    returns = cell.healthy("last_return")
    if (returns.shape[1], cell.batch_size) != (UPDATES.get(cell.env), STEPS_PER_UPDATE):
        raise ecppo.UsageError(
            f"{cell.agent} on {cell.env} did not run for the paper's budget; compare a study "
            "made by tools/reproduce_ecppo.py."
        )
    curves = sliding_window_view(returns, max(1, returns.shape[1] // 100), axis=1).mean(axis=-1)
    first, last = (round(step / STEPS_PER_UPDATE) for step in (first_step, last_step))
    if not 0 <= first < last < curves.shape[1]:
        raise ecppo.UsageError(
            f"steps {first_step:.0f} to {last_step:.0f} are not within the curve of {cell.env}; "
            "correct first_step and last_step."
        )
    shown = curves[:, first : last + 1]
    return {
        "curve_mean": np.trapezoid(shown) / (last - first),
        "final": shown[:, -math.ceil(shown.shape[1] / 10) :].mean(axis=1),
    }


def measure(cells: list[ecppo.Curves], published: dict[str, dict[str, Row]]) -> Grid:
    """An agent without a published curve takes the range of its environment's first."""
    grid: Grid = {}
    for cell in cells:
        seeds = [seed for seed in cell.seeds if seed not in cell.diverged]
        if seeds and (rows := published.get(cell.env)):
            row = rows.get(cell.agent) or next(iter(rows.values()))
            ours = as_published(cell, row["first_step"], row["last_step"])
            grid.setdefault(cell.env, {})[cell.agent] = Scored(seeds, ours, rows.get(cell.agent))
    return grid


def standard_error(values: np.ndarray) -> float:
    return float(stats.sem(values)) if len(values) > 1 else math.nan


def z_scores(ours: np.ndarray, mean: float, band: float) -> tuple[float, float]:
    """With our own standard error, then with the published spread standing in for ours."""
    gap = float(ours.mean()) - mean
    own = math.hypot(standard_error(ours), band)
    borrowed = band * math.sqrt(1 + PUBLISHED_SEEDS / len(ours))
    return gap / own if own else math.nan, gap / borrowed if borrowed else math.nan


def difference(first: Scored, second: Scored, score: str) -> Gap:
    """A 95% t interval, which unlike a bootstrap widens for few seeds."""
    ours, theirs = first.ours[score], second.ours[score]
    estimate = float(ours.mean() - theirs.mean())
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Seeds all alike.
        if first.seeds == second.seeds:
            low, high = stats.ttest_rel(ours, theirs).confidence_interval()
        else:
            low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    # Seeds without any spread say nothing of how far the next one might lie.
    has_spread = high - low > 1e-9 * abs(estimate)
    return Gap(estimate, low, high) if has_spread else Gap(estimate, math.nan, math.nan)


def published_gap(first: Scored, second: Scored, score: str) -> str:
    if first.published is None or second.published is None:
        return ""
    return figure(first.published[score] - second.published[score], sign="+")


def beside_published(grid: Grid, score: str) -> list[str]:
    rows, flags = [], []
    for env, agents in grid.items():
        for agent, (seeds, ours, published) in agents.items():
            values = ours[score]
            row = [plain(env), plain(agent), len(seeds)]
            row.append(_plus_minus(values.mean(), standard_error(values)))
            if published is None:
                rows.append([*row, "not run", "", "", ""])
                continue
            mean, band = published[score], published[f"{score}_sem"]
            zs = z_scores(values, mean, band)
            far = [abs(z) > FAR for z in zs if not math.isnan(z)]
            flags.append(("**off**" if all(far) else "unsure") if any(far) else "")
            signed = ("n/a" if math.isnan(z) else f"{z:+.1f}" for z in zs)
            rows.append([*row, _plus_minus(mean, band), *signed, flags[-1]])
    return [
        f"## {SCORES[score]}",
        f"Of {len(flags)} cells, {flags.count('')} agree, {flags.count('unsure')} are unsure and "
        f"{flags.count('**off**')} are off.",
        table(["Environment", "Agent", "Seeds", "Ours", "Published", "z", "z₂₀", "Flag"], rows),
    ]


def against_best_ppo(grid: Grid, agent: str) -> list[str]:
    rows, verdicts = [], []
    for env, agents in grid.items():
        means = {b: agents[b].ours["curve_mean"].mean() for b in BASELINES if b in agents}
        if agent in agents and means:
            best = max(means, key=means.__getitem__)
            pair = agents[agent], agents[best], "curve_mean"
            gap = difference(*pair)
            verdicts.append(gap.verdict)
            bounds = (_share(bound, means[best]) for bound in (gap.low, gap.high))
            row = [plain(env), len(agents[agent].seeds), best, gap, " to ".join(bounds)]
            rows.append([*row, gap.verdict, published_gap(*pair)])
    if not rows:
        return []
    tally = ", ".join(f"{verdict} on {count}" for verdict, count in Counter(verdicts).most_common())
    header = [
        "Environment",
        "Seeds",
        "Best PPO",
        "Difference",
        "As a share",
        "Verdict",
        "Published",
    ]
    return [f"### {agent}", f"Of {len(rows)} environments: {tally}.", table(header, rows)]


def every_pair(grid: Grid) -> str:
    rows = []
    for env, agents in grid.items():
        for earlier, later in itertools.combinations(agents, 2):
            row: list[object] = [plain(env), f"{plain(later)} − {plain(earlier)}"]
            for score in SCORES:
                pair = agents[later], agents[earlier], score
                row += [difference(*pair), published_gap(*pair)]
            rows.append(row)
    return table(["Environment", "Pair", "Curve mean", "Published", "Final", "Published"], rows)


def _plus_minus(mean: float, error: float) -> str:
    return f"{figure(mean, 4)} ± {figure(error, 2)}"


def _share(value: float, whole: float) -> str:
    return (
        f"{figure(100 * value / abs(whole), 2, '+')}%" if whole and not math.isnan(value) else "n/a"
    )


def main(study: Path, /, *, published: Path = PUBLISHED) -> None:
    """Print, as Markdown, a study's scores beside the published ones, and the agents' differences.

    Args:
        study: A folder made by tools/reproduce_ecppo.py.
        published: A CSV with env, agent, first_step, last_step, curve_mean, curve_mean_sem, final
            and final_sem, where each _sem is the mean half-width of the figure's band.
    """
    cells = ecppo.read_study(study)
    grid = measure(cells, read_published(published))
    if not grid:
        raise ecppo.UsageError(f"{study} has none of the environments in {published}; run one.")
    sections = [
        "# Beside the published scores",
        "Written by `tools/compare_published.py`. The published scores are the results of van der "
        "Vaart, Spaan and Yorke-Smith. SpaceInvaders and Pong have changed since their runs.",
        "Both sides use the published range of steps and smoothing. Ours is ± its standard error "
        "over seeds. The published ± is the mean half-width of the band, which is at least the "
        "standard error of the score, so both z-scores err towards agreement. z uses our own "
        "standard error, which few seeds estimate poorly; z₂₀ uses the spread of the published "
        f"{PUBLISHED_SEEDS} seeds in its place. A cell is off if both exceed {FAR} in size, and "
        "unsure if one does.",
        *(part for score in SCORES for part in beside_published(grid, score)),
        "## Against the best PPO",
        "Differences in curve mean, with 95% t intervals, in bold where they exclude 0. The seeds "
        "rule out an effect outside its interval; the share gives the same bounds relative to the "
        "size of the PPO's score. That PPO is picked in hindsight on each environment, which "
        "favours it. Agents with the same seeds share random numbers, so their intervals are "
        "paired by seed; the others are Welch's.",
        *(part for agent in CHALLENGERS for part in against_best_ppo(grid, agent)),
        "## Differences between agents",
        "The intervals are not corrected for the number of pairs: about one in twenty pairs of "
        "equal agents is bold by chance.",
        every_pair(grid),
        *(
            f"Left out of {plain(cell.agent)} on {plain(cell.env)}, having gone non-finite: "
            f"seeds {', '.join(map(str, cell.diverged))}."
            for cell in cells
            if cell.diverged
        ),
    ]
    print("\n\n".join(sections))


if __name__ == "__main__":
    sys.exit(run_script(main))

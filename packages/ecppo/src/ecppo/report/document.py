"""Writes a study's report from its compact curves alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.core.intervals import Interval
from ecppo.errors import UsageError
from ecppo.files import replace_file
from ecppo.report import figures
from ecppo.report.comparison import Regret, Standing, choose_baseline, regrets, standings
from ecppo.report.markdown import MISSING, escape, interval, number, table
from ecppo.report.mixtures import mixtures
from ecppo.report.rendering import figure_style, render
from ecppo.report.scores import Metric
from ecppo.report.summary import as_csv, summarize
from ecppo.store.curves import Curves
from ecppo.store.study_folder import StudyFolder

_CHANGED_SINCE_THE_PAPER = {
    "SpaceInvaders-MinAtar": "its first wave has 24 aliens, where the paper's gymnax 0.0.6 had 28, "
    "and a bullet now hits the cannon where it stands after its move",
    "Pong-misc": "the rounding of the ball's deflection has changed since the paper's gymnax 0.0.6",
}
_SIGNATURE = "<!-- Written by `ecppo report`, which replaces this file and its figures. -->"
_FIGURES = ("learning-curves", "episode-return", "regret", "clip-scale", "phi")
_VECTOR_FORMATS = ("pdf", "svg")
_MEASURES = {
    "last_return": "`last_return` is the paper's measure, and the scores below use it: the return "
    "of each environment's latest episode, counted as 0 until its first one ends.",
    "recent_return": "The scores below use `recent_return`: the mean of the latest episodes, as "
    "many as there are environments, and until so many have ended that of the first ones.",
}


def write_report(
    study: str | Path,
    out: str | Path | None = None,
    *,
    baseline: str | None = None,
    metric: Metric | None = None,
    formats: Sequence[str] = (),
) -> Path:
    """Write report.md, summary.csv and the figures into `out`, by default the study's folder.

    The figures are PNG files, and also in `formats` and those that an earlier report left there.
    """
    root = Path(study).expanduser()
    stored = StudyFolder(root).read_all()
    cells = [cell for cell in stored if len(cell.diverged) < len(cell.seeds)]
    if not cells:
        raise UsageError(f"{study} has no seed that ran to its end; run `ecppo study` first.")
    if metric is None:
        is_papers = any(cell.settings["preset"] == "paper" for cell in stored)
        metric = "last_return" if is_papers else "recent_return"
    unscored = [cell for cell in cells if np.isnan(cell.healthy(metric)).any()]
    scored = [cell for cell in stored if all(cell is not other for other in unscored)]
    comparable = {cell.env for cell in scored if len(cell.healthy(metric))}
    scored = [cell for cell in scored if cell.env in comparable]
    baseline = choose_baseline(cells, baseline)
    folder = root if out is None else Path(out).expanduser()
    formats = _formats_to_write(folder, formats)

    rows, regret = [summarize(cell, metric) for cell in stored], regrets(scored, baseline, metric)
    adaptive = [cell for cell in cells if (abs(cell.healthy("clip_scale") - 1) > 0).any()]
    colours = figures.agent_colours([cell.agent for cell in stored])
    with figure_style():
        drawn = {
            "learning-curves": figures.curve_grid(cells, metric, colours),
            "episode-return": figures.curve_grid(cells, "episode_return", colours),
            "regret": figures.regret_bars(regret, baseline, colours),
            "clip-scale": figures.curve_grid(adaptive, "clip_scale", colours),
            "phi": figures.schedules(adaptive, colours),
        }
        images = {
            f"{name}.{kind}": render(figure, kind)
            for name, figure in drawn.items()
            for kind in formats
            if figure is not None
        }
    sections = [
        _SIGNATURE,
        "# Study report",
        *_overview(stored, rows),
        *_without_a_score(unscored),
        *(f"**{escape(mixture)}**" for mixture in mixtures(stored)),
        *_learning_curves(images, metric),
        *_across_environments(standings(scored, baseline, metric), baseline),
        *_regret(regret, baseline, images),
        *_clip_scale(images),
        *_cells(stored, rows),
        *_provenance(stored),
    ]
    texts = {"report.md": "\n\n".join(sections) + "\n", "summary.csv": as_csv(rows)}
    _write(folder, {name: text.encode() for name, text in texts.items()} | images)
    return folder / "report.md"


def _formats_to_write(folder: Path, requested: Sequence[str]) -> list[str]:
    """List the figures' formats, and refuse to replace a file that no report wrote."""
    report = folder / "report.md"
    earlier = report.read_text("utf-8", "replace") if report.is_file() else ""
    is_ours, formats = _SIGNATURE in earlier, ["png"]
    foreign = [] if is_ours else ["report.md", "summary.csv", *(f"{n}.png" for n in _FIGURES)]
    for kind in _VECTOR_FORMATS:
        names = [f"{figure}.{kind}" for figure in _FIGURES]
        linked = [name for name in names if is_ours and f"]({name})" in earlier]
        if kind in requested or any((folder / name).exists() for name in linked):
            formats.append(kind)
            foreign += [name for name in names if name not in linked]
    for name in foreign:
        if (folder / name).exists():
            raise UsageError(
                f"{folder / name} is not from an earlier report; move it, or choose another --out."
            )
    return formats


def _write(folder: Path, files: dict[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot write to {folder}: {error.strerror}; choose another --out."
        ) from None
    for name, content in files.items():
        replace_file(folder / name, content)


def _image(name: str, description: str, images: dict[str, bytes]) -> list[str]:
    if f"{name}.png" not in images:
        return []
    links = [f"[{k.upper()}]({name}.{k})" for k in _VECTOR_FORMATS if f"{name}.{k}" in images]
    return [f"![{description}]({name}.png)"] + [", ".join(links)] * bool(links)


def _overview(cells: Sequence[Curves], rows: Sequence[dict[str, Any]]) -> list[str]:
    envs, agents = {cell.env for cell in cells}, {cell.agent for cell in cells}
    fewest, most = min(row["seeds"] for row in rows), max(row["seeds"] for row in rows)
    seeds = str(most) if fewest == most else f"{fewest} to {most}"
    text = (
        f"Environments: {len(envs)}. Agents: {len(agents)}. Seeds per cell: {seeds}. "
        "Brackets hold 95% intervals over seeds."
    )
    diverged = [
        f"- {escape(cell.agent)} on {escape(cell.env)}: seed {seed}, at update {update}"
        for cell in cells
        for seed, update in cell.diverged.items()
    ]
    if not diverged:
        return [text]
    warning = (
        "**These seeds went non-finite.** In comparisons each counts as the worst on its "
        "environment. The curves and the table of cells show the other seeds."
    )
    return [text, warning, "\n".join(diverged)]


def _without_a_score(cells: Sequence[Curves]) -> list[str]:
    names = ", ".join(f"{escape(cell.agent)} on {escape(cell.env)}" for cell in cells)
    return [f"**No episode ended in some seed, so there is no score for:** {names}."] * bool(cells)


def _learning_curves(images: dict[str, bytes], metric: Metric) -> list[str]:
    return [
        "## Learning curves",
        "The mean over seeds with its standard error, smoothed over a hundredth of the run. "
        + _MEASURES[metric],
        *_image("learning-curves", f"{metric} against steps", images),
        "`episode_return` counts only the episodes that ended in each update.",
        *_image("episode-return", "episode_return against steps", images),
    ]


def _across_environments(found: Sequence[Standing], baseline: str) -> list[str]:
    name = escape(baseline)
    header = ["Agent", "Environments", "IQM", f"IQM of {name} there", f"P(better than {name})"]
    rows = [
        [escape(agent), envs, *(interval(value, 3) for value in values)]
        for agent, envs, *values in found
    ]
    return [
        "## Across environments",
        "A seed's score is the mean of its curve, scaled so that the seeds of all agents span 0 to "
        "1 on each environment. IQM is the interquartile mean of these scores. P is the chance "
        f"that a seed beats one of {name} on a random environment. Each row covers the "
        "environments that have both agents, with equal weights.",
        table(header, rows),
    ]


def _regret(found: Sequence[Regret], baseline: str, images: dict[str, bytes]) -> list[str]:
    if not found:
        return []
    name = escape(baseline)
    agents = list(dict.fromkeys(agent for regret in found for agent in regret.ratios))
    rows = [
        [
            escape(regret.env),
            number(regret.strongest_clip),
            interval(regret.baseline_regret, 3),
            *(interval(regret.ratios.get(agent), 3) for agent in agents),
        ]
        for regret in sorted(found, key=lambda regret: regret.strongest_clip)
    ]
    ratios = [f"Ratio: {escape(agent)}" for agent in agents]
    return [
        "## Regret",
        "The strongest c is the one at which the baseline has the highest final return; where "
        "every c solves the task, chance decides it. An agent's regret is that return minus the "
        "mean of its own curve. A ratio below 1 is less "
        f"regret than {name} has. There is no ratio unless the latter is clearly above 0.",
        *_image("regret", "Regret ratios, grouped by the strongest c", images),
        table(["Environment", "Strongest c", f"Regret of {name}", *ratios], rows),
    ]


def _clip_scale(images: dict[str, bytes]) -> list[str]:
    if "clip-scale.png" not in images:
        return []
    return [
        "## Clip scale",
        "φ multiplies the clip range c. Above 1, an agent may take larger steps than PPO.",
        *_image("phi", "φ against uncertainty", images),
        *_image("clip-scale", "Mean φ against steps", images),
    ]


def _cells(cells: Sequence[Curves], rows: Sequence[dict[str, Any]]) -> list[str]:
    def score(row: dict[str, Any], name: str) -> str:
        return interval(Interval(row[name], row[f"{name}_low"], row[f"{name}_high"]))

    lines = [
        [
            escape(row["env"]),
            escape(row["agent"]),
            row["seeds"],
            score(row, "curve_mean"),
            score(row, "final"),
            number(row["clip_scale"], 3),
        ]
        for row in rows
    ]
    as_in_paper = {cell.settings["env"] for cell in cells if cell.settings["preset"] == "paper"}
    return [
        "## Cells",
        "The curve mean is the trapezoidal mean of the unsmoothed curve over the whole run, and "
        "the final return is its mean over the last tenth. [summary.csv](summary.csv) has more.",
        table(["Environment", "Agent", "Seeds", "Curve mean", "Final return", "Mean φ"], lines),
        *_changed_environments(as_in_paper),
    ]


def _changed_environments(envs: set[str]) -> list[str]:
    return [
        f"{env} is not quite the paper's: {change}."
        for env, change in _CHANGED_SINCE_THE_PAPER.items()
        if env in envs
    ]


def _provenance(cells: Sequence[Curves]) -> list[str]:
    records = [record for cell in cells for record in cell.records]
    seen: dict[str, dict[str, None]] = {}
    for record in records:
        libraries = record["versions"] | record.get("env_versions", {})
        for name, value in (libraries | record["backend"]).items():
            seen.setdefault(name, {})[MISSING if value is None else str(value)] = None
    hours = sum(record["seconds"] for record in records) / 3600
    rows = [[escape(name), escape("; ".join(values))] for name, values in seen.items()]
    return [
        "## Software",
        f"Workers spent {number(hours, 3)} hours on these seeds, compilation included.",
        table(["Part", "Version or backend"], rows),
    ]

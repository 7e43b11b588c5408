"""A study's figures. Each function returns None if there is nothing to draw."""

import itertools
import math
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.typing import ColorType

from ecppo.core.clipping import SigmoidSchedule
from ecppo.report.comparison import Regret, by_environment
from ecppo.report.scores import mean_of_present, smoothed, standard_error
from ecppo.store.curves import Curves

Colours = Mapping[str, ColorType]

_COLUMNS = 4
_LINE_INCHES = 0.16
_LONGEST_LABEL = 100
_POINTS_PER_CURVE = 300
_LABELS = {"clip_scale": "mean φ"}
_SCHEDULE_SETTINGS = ("phi_low", "phi_high", "phi_slope", "phi_midpoint")


def agent_colours(agents: Sequence[str]) -> Colours:
    palette = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
    return dict(zip(dict.fromkeys(agents), itertools.cycle(palette)))


def curve_grid(cells: Sequence[Curves], metric: str, colours: Colours) -> Figure | None:
    """Draw a panel per environment, with each agent's mean over seeds and its standard error.

    For `last_return`, this is the supplement's Figure 3.
    """
    grid = by_environment(cells)
    if not grid:
        return None
    columns = min(_COLUMNS, len(grid))
    rows = math.ceil(len(grid) / columns)
    title_inches = _LINE_INCHES * max(map(_line_count, grid))
    figure = _figure(max(6, 3.2 * columns), (2.24 + title_inches) * rows + 1)
    for index, (env, agents) in enumerate(grid.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for agent, cell in agents.items():
            _draw_curve(axes, cell, metric, colours[agent])
        if metric == "clip_scale":
            axes.axhline(1, color="black", linewidth=0.8, linestyle=":")
        counts = sorted({len(cell.healthy(metric)) for cell in agents.values()})
        seeds = f"{counts[0]}" if len(counts) == 1 else f"{counts[0]}–{counts[-1]}"
        axes.set_title(f"{_label(env)} (n = {seeds})", fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
        axes.grid(alpha=0.25)
    figure.supxlabel("environment steps", fontsize=10)
    figure.supylabel(_LABELS.get(metric, metric), fontsize=10)
    _legend(figure, [cell.agent for cell in cells], colours)
    return figure


def regret_bars(regrets: Sequence[Regret], baseline: str, colours: Colours) -> Figure | None:
    """Draw a panel for each strongest c, with a group of bars for each environment.

    This is the paper's figure of regret against PPO's.
    """
    groups: dict[float, list[Regret]] = {}
    for regret in sorted(regrets, key=lambda regret: regret.strongest_clip):
        groups.setdefault(regret.strongest_clip, []).append(regret)
    ratios = [ratio.estimate for regret in regrets for ratio in regret.ratios.values()]
    if not ratios:
        return None
    heights = [sum(_row_count(regret) + 1 for regret in group) for group in groups.values()]
    figure = _figure(8, _LINE_INCHES * sum(heights) + 0.4 * len(groups) + 1.2)
    panels = figure.subplots(len(groups), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for axes, (clip, group) in zip(panels, groups.items(), strict=True):
        _draw_regrets(axes, group, colours)
        axes.set_title(f"strongest baseline: c = {clip:g}", fontsize=10, loc="left")
    # One very wide interval would flatten every bar; the table has it in full.
    left, right = panels[-1].get_xlim()
    panels[-1].set_xlim(max(left, 1.5 * min(*ratios, -0.5)), min(right, 1.5 * max(*ratios, 1)))
    panels[-1].set_xlabel(f"regret over that of {_label(baseline, 50)} (lower is better)")
    _legend(figure, [agent for regret in regrets for agent in regret.ratios], colours)
    return figure


def schedules(cells: Sequence[Curves], colours: Colours) -> Figure | None:
    """Draw each sigmoid φ in use, with a dot at each cell's mean uncertainty and mean φ."""
    cells = [cell for cell in cells if cell.settings.get("schedule") == "sigmoid"]
    if not cells:
        return None
    figure = _figure(6, 3.6)
    axes = figure.add_subplot()
    means = [[c.healthy(name).mean() for name in ("uncertainty", "clip_scale")] for c in cells]
    uncertainty = jnp.linspace(0, max(1, *(mean[0] for mean in means)), 200)
    for coefficients in {tuple(c.settings[name] for name in _SCHEDULE_SETTINGS) for c in cells}:
        axes.plot(uncertainty, SigmoidSchedule(*coefficients)(uncertainty), color="black")
    axes.scatter(*np.transpose(means), color=[colours[cell.agent] for cell in cells], zorder=3)
    axes.axhline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set(xlabel="uncertainty U", ylabel="φ(U)")
    axes.set_title("dots: mean U and mean φ on each environment", fontsize=10)
    _legend(figure, [cell.agent for cell in cells], colours)
    return figure


def _draw_curve(axes: Axes, cell: Curves, metric: str, colour: ColorType) -> None:
    curves = smoothed(cell.healthy(metric))
    mean, error = mean_of_present(curves, axis=0), standard_error(curves)
    shown = np.flatnonzero(np.isfinite(mean))
    shown = shown[:: -max(1, len(shown) // _POINTS_PER_CURVE)][::-1]  # This keeps the last point.
    # A point stands where the last of the updates that it averages ends.
    window = cell.metrics[metric].shape[1] - len(mean) + 1
    steps, mean, error = (shown + window) * cell.batch_size, mean[shown], error[shown]
    axes.plot(steps, mean, color=colour, linewidth=1.2, marker="o" if len(shown) == 1 else "")
    axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.18, linewidth=0)


def _draw_regrets(axes: Axes, regrets: Sequence[Regret], colours: Colours) -> None:
    top, centres = 0, []
    for regret in regrets:
        centres.append(top + (_row_count(regret) - 1) / 2)
        for index, (agent, ratio) in enumerate(regret.ratios.items()):
            y = centres[-1] + index - (len(regret.ratios) - 1) / 2
            axes.barh(y, ratio.estimate, height=0.9, color=colours[agent])
            axes.plot([ratio.low, ratio.high], [y, y], color="black", linewidth=0.9)
        if not regret.ratios:
            note = " no ratio: the baseline's regret is not clearly above 0"
            axes.text(0, centres[-1], note, va="center", fontsize=8, color="0.35")
        top += _row_count(regret) + 1
    axes.set_yticks(centres, [_label(regret.env) for regret in regrets], fontsize=9)
    axes.set_ylim(top - 1, -1)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def _legend(figure: Figure, agents: Sequence[str], colours: Colours) -> None:
    shown = [agent for agent in colours if agent in agents]
    lines = [line for agent in shown for line in _label(agent).split("\n")]
    # A column holds a patch with its padding, and the longest line at 9 points.
    column_inches = 0.6 + 0.08 * max(len(line) * _character_width(line) for line in lines)
    columns = min(len(shown), int(figure.get_figwidth() / column_inches))
    height = math.ceil(len(shown) / columns) * max(map(_line_count, shown))
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * (height - 1))
    legend = figure.legend(
        [Patch(color=colours[agent]) for agent in shown],
        ["agent"] * len(shown),
        loc="outside upper center",
        ncols=columns,
        frameon=False,
        fontsize=9,
    )
    # Set afterwards, since matplotlib hides a label that starts with an underscore.
    for text, agent in zip(legend.get_texts(), shown, strict=True):
        text.set_text(_label(agent))


def _label(name: str, width: int = 26) -> str:
    """Wrap a name to fit a panel, and keep matplotlib from reading it as a formula."""
    if len(name) > _LONGEST_LABEL:
        name = f"{name[: _LONGEST_LABEL // 2 - 1]}…{name[-_LONGEST_LABEL // 2 :]}"
    return textwrap.fill(name, width // _character_width(name)).replace("$", r"\$")


def _character_width(text: str) -> int:
    return 2 if any(unicodedata.east_asian_width(c) in ("W", "F") for c in text) else 1


def _line_count(name: str) -> int:
    return _label(name).count("\n") + 1


def _row_count(regret: Regret) -> int:
    return max(len(regret.ratios), _line_count(regret.env))

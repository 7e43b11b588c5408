"""Plots of results. Each function returns a matplotlib Figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ebo_tabular.logged.results import Fit
from ebo_tabular.online.agents import AGENTS
from ebo_tabular.online.results import LEVEL, Learning, with_interval
from ebo_tabular.output.text import printable
from ebo_tabular.samplers.experiment import Measurement, mean_and_error
from ebo_tabular.samplers.settings import SAMPLERS

_MARKERS: dict[str, str] = dict(zip(SAMPLERS, "osD^x", strict=True))
_MOST_PAIRS_SHOWN = 80
_LONGEST_LABEL = 24
_MOST_POINTS = 200
_RETURN_BLOCKS = 40
# Windows, macOS and Linux have these for the scripts that matplotlib's own font lacks.
_FALLBACK_FONTS = (
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
    *("Arial Unicode MS", "PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo"),
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("WenQuanYi Zen Hei", "Droid Sans Fallback"),
)


def gap_figure(measurements: Sequence[Measurement]) -> Figure:
    """Plot the paper's tabular experiment: the value gap and the variance against σ.

    Args:
        measurements: What `run_experiment` returned.

    Returns:
        Means over MDPs, with their standard errors.
    """
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    every, double, spread = figure.subplots(1, 3)
    for sampler in dict.fromkeys(row.sampler for row in measurements):
        rows = [row for row in measurements if row.sampler == sampler]
        _curve(every, sampler, rows, [row.gap for row in rows])
        if sampler.startswith("double"):
            _curve(double, sampler, rows, [row.gap for row in rows])
        noisy = [row for row in rows if row.sigma > 0]
        _curve(spread, sampler, noisy, [row.variance / row.sigma**2 for row in noisy])
    every.set(title="Value gap", ylabel="believed value − true value")
    every.legend()
    double.set(title="Value gap, double samplers only", visible=double.has_data())
    spread.set(title="Variance of Q", ylabel="variance / σ²", ylim=(0, None))
    for axes in figure.axes:
        axes.set_xlabel("noise scale σ")
        axes.grid(alpha=0.3)
    return figure


def _curve(axes: Axes, sampler: str, rows: Sequence[Measurement], values: list[float]) -> None:
    sigma_of_row = np.array([row.sigma for row in rows])
    sigmas = np.unique(sigma_of_row)
    groups = [np.array(values)[sigma_of_row == sigma].tolist() for sigma in sigmas]
    means, errors = np.transpose([mean_and_error(group) for group in groups])
    axes.errorbar(
        sigmas,
        means,
        np.nan_to_num(errors),
        label=sampler if all(row.mixed for row in rows) else f"{sampler} (not mixed)",
        color=f"C{list(_MARKERS).index(sampler)}",
        marker=_MARKERS[sampler],
        fillstyle="none",
        linewidth=1,
        capsize=3,
    )


def fit_figure(fit: Fit) -> Figure:
    """Plot each Q-value's interval beside its action's probability of being best.

    Args:
        fit: What `fit` returned.

    Returns:
        At most 80 pairs, those of the most visited states.
    """
    busiest = np.argsort(-fit.visits.sum(axis=1), kind="stable")
    fitting = (fit.available.sum(axis=1)[busiest].cumsum() <= _MOST_PAIRS_SHOWN).sum()
    states = np.sort(busiest[: max(1, fitting)])
    pairs = [(state, action) for state in states for action in np.flatnonzero(fit.available[state])]
    pairs = pairs[:_MOST_PAIRS_SHOWN]
    shown = tuple(np.transpose(pairs))
    heights = np.arange(len(pairs)) + 0.6 * np.searchsorted(states, shown[0])

    figure = Figure(figsize=(9, 1.6 + 0.22 * heights[-1]), layout="constrained")
    values, chances = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    visited = fit.visits[shown] > 0
    ends = np.array([fit.lower[shown], fit.mean[shown], fit.upper[shown]])
    finite = ends[np.isfinite(ends)]
    margin = 0.1 * (np.ptp(finite) or 1)
    lower, mean, upper = ends.clip(finite.min() - margin, finite.max() + margin)
    for chosen, colour, label in ((visited, "C0", "visited"), (~visited, "C1", "never visited")):
        if chosen.any():
            at = heights[chosen]
            values.hlines(at, lower[chosen], upper[chosen], colour)
            values.plot(mean[chosen], at, "o", color=colour, markersize=4, label=label)
            for end, drawn, arrow in ((ends[0], lower, "<"), (ends[2], upper, ">")):
                is_open = chosen & np.isinf(end)
                values.plot(drawn[is_open], heights[is_open], arrow, color=colour, markersize=5)
            chances.barh(at, fit.probability_best[shown][chosen], color=colour)
    names = [f"{_short(fit.states[s])}: {_short(fit.actions[a])}" for s, a in pairs]
    values.set_yticks(heights, names, family=_families(), parse_math=False, usetex=False)
    arrows = "; an arrow is an infinite end" * bool(np.isinf(ends).any())
    values.set(
        xlabel=f"Q: mean and {100 * fit.level:g}% interval{arrows}", ylim=(heights[-1] + 1, -1)
    )
    values.grid(axis="x", alpha=0.3)
    chances.set(xlabel="probability of being best", xlim=(0, 1))
    if not visited.all():
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    title = f"{'Q-values from features' if fit.features else 'Optimal Q-values'}, γ = {fit.gamma:g}"
    if len(pairs) < fit.available.sum():
        title += f"; {len(pairs)} of {fit.available.sum():,} pairs, from the most visited states"
    figure.suptitle(title)
    return figure


def learning_figure(learning: Learning) -> Figure:
    """Plot each agent's return and, where the MDP is known, its total regret.

    Args:
        learning: What `learn` returned.

    Returns:
        Means over seeds with 95% intervals. Returns are averaged over blocks of episodes.
    """
    count = learning.returns.shape[-1]
    figure = Figure(figsize=(6.5 if learning.regret is None else 10, 4), layout="constrained")
    panels = figure.subplots(1, 1 if learning.regret is None else 2, squeeze=False)[0]
    edges = np.unique(np.linspace(0, count, _RETURN_BLOCKS + 1).astype(int))
    blocks = np.add.reduceat(learning.returns, edges[:-1], axis=-1) / np.diff(edges)
    _bands(panels[0], learning, (edges[:-1] + 1 + edges[1:]) / 2, blocks, "return")
    if learning.regret is not None and learning.best_return is not None:
        panels[0].axhline(learning.best_return, color="0.4", linestyle=":", label="best possible")
        at = np.unique(np.linspace(0, count - 1, _MOST_POINTS).astype(int))
        _bands(
            panels[1], learning, at + 1, learning.regret.cumsum(axis=-1)[..., at], "total regret"
        )
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=3 * len(panels), frameon=False)
    task, seeds = printable(learning.task), len(learning.seeds)
    spread = f"means of {seeds} seeds with {LEVEL:.0%} intervals" if seeds > 1 else "one seed"
    figure.suptitle(f"{task[-50:]}: {spread}", family=_families(), parse_math=False, usetex=False)
    return figure


def _bands(axes: Axes, learning: Learning, at: NDArray, values: NDArray, label: str) -> None:
    curves = with_interval(label, values).values()
    for agent, mean, lower, upper in zip(learning.agents, *curves, strict=True):
        colour = f"C{AGENTS.index(agent)}"
        axes.plot(at, mean, color=colour, label=agent, marker="o" if len(at) == 1 else None)
        axes.fill_between(at, lower, upper, color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel="episode", ylabel=label)
    axes.grid(alpha=0.3)


def _families() -> list[str]:
    installed = font_manager.get_font_names()
    return [*rcParams["font.family"], *(name for name in _FALLBACK_FONTS if name in installed)]


def _short(label: str) -> str:
    text = printable(label)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"

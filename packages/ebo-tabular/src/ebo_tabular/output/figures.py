"""Plots of results. Each function returns a matplotlib Figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebo_tabular.logged.fitting import Fit
from ebo_tabular.output.text import printable
from ebo_tabular.samplers.experiment import Measurement, mean_and_error
from ebo_tabular.samplers.settings import SAMPLERS

_MARKERS: dict[str, str] = dict(zip(SAMPLERS, "osD^x", strict=True))
_MOST_PAIRS_SHOWN = 80
_LONGEST_LABEL = 24


def gap_figure(measurements: Sequence[Measurement]) -> Figure:
    """The value gap and the variance against σ, with standard errors over MDPs."""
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
    """Each Q-value's interval beside its action's probability of being best.

    It shows at most 80 pairs, those of the most visited states.
    """
    num_actions = len(fit.actions)
    busiest = np.argsort(-fit.visits.sum(axis=1), kind="stable")
    states = np.sort(busiest[: max(1, _MOST_PAIRS_SHOWN // num_actions)])
    pairs = [(state, action) for state in states for action in range(num_actions)]
    pairs = pairs[:_MOST_PAIRS_SHOWN]
    shown = tuple(np.transpose(pairs))
    heights = np.arange(len(pairs)) + 0.6 * (np.arange(len(pairs)) // num_actions)

    figure = Figure(figsize=(9, 1.6 + 0.22 * heights[-1]), layout="constrained")
    values, chances = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    visited = fit.visits[shown] > 0
    for chosen, colour, label in ((visited, "C0", "visited"), (~visited, "C1", "never visited")):
        if chosen.any():
            at = heights[chosen]
            values.hlines(at, fit.lower[shown][chosen], fit.upper[shown][chosen], colour)
            values.plot(fit.mean[shown][chosen], at, "o", color=colour, markersize=4, label=label)
            chances.barh(at, fit.probability_best[shown][chosen], color=colour)
    names = [f"{_short(fit.states[s])}: {_short(fit.actions[a])}" for s, a in pairs]
    values.set_yticks(heights, names, parse_math=False, usetex=False)
    values.set(xlabel=f"Q: mean and {100 * fit.level:g}% interval", ylim=(heights[-1] + 1, -1))
    values.grid(axis="x", alpha=0.3)
    chances.set(xlabel="probability of being best", xlim=(0, 1))
    if not visited.all():
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    title = f"{fit.sampler}, γ = {fit.gamma:g}"
    if len(pairs) < fit.visits.size:
        title += f"; {len(pairs)} of {fit.visits.size:,} pairs, from the most visited states"
    figure.suptitle(title if fit.diagnostics.mixed else f"{title}; the chains have NOT mixed")
    return figure


def _short(label: str) -> str:
    text = printable(label)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"

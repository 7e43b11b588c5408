"""The three figures of the paper's theory section. Each function returns a matplotlib Figure."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import multivariate_normal, norm

from ebo_theory.bellman import evaluation_operator
from ebo_theory.epistemic import ebo_gaussian, ebo_samples
from ebo_theory.gaussian import Gaussian, GaussianNoise
from ebo_theory.inputs import Array
from ebo_theory.lyapunov import fixed_point
from ebo_theory.mdp import MDP, PAPER_NOISE_VARIANCE, paper_mdp
from ebo_theory.planning import evaluate_policy
from ebo_theory.wasserstein import gaussian_w2

__all__ = ["density_figure", "model_class_figure", "wasserstein_figure"]

_NOISE = GaussianNoise(variance=PAPER_NOISE_VARIANCE)
_BEFORE = {"color": "0.55", "label": "before"}
_AFTER = {"color": "C0", "label": "after one step"}


def density_figure() -> Figure:
    """Plot the density of the paper's example after 0, 1, 2, 10, 100 and 1000 steps.

    Returns:
        Six panels, each with Q^π marked, to which the mean goes by Theorem 2.
    """
    laws, q_values = _paper_iterates(1000), evaluate_policy(paper_mdp())[0]
    grid = np.dstack(np.meshgrid(*[np.linspace(-7.5, 4.5, 200)] * 2))
    figure = Figure(figsize=(8, 5.8), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, steps in zip(panels.flat, (0, 1, 2, 10, 100, 1000), strict=True):
        density = multivariate_normal(laws[steps].mean[0], laws[steps].covariance).pdf(grid)
        levels = np.linspace(0.02, 1, 9) * density.max()
        axes.contourf(grid[..., 0], grid[..., 1], density, levels=levels, cmap="Blues")
        axes.plot(*q_values, "X", color="C1", markeredgecolor="white", ms=9, label=r"$Q^\pi$")
        axes.set(title=f"n = {steps}", xlabel="Q(s, 0)", ylabel="Q(s, 1)", aspect="equal")
        axes.label_outer()
    panels[0, 0].legend(loc="lower right")
    return figure


def wasserstein_figure() -> Figure:
    """Plot W2 from the example's iterates to their fixed point (the supplement's Figure 2).

    Returns:
        The distance beside γⁿ·W2(0), on a linear and a log scale.
    """
    mdp, steps = paper_mdp(), np.arange(61)
    fixed = fixed_point(evaluation_operator(mdp), _NOISE)
    distances = [gaussian_w2(law, fixed) for law in _paper_iterates(len(steps) - 1)]
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, scale in zip(figure.subplots(1, 2), ("linear", "log"), strict=True):
        axes.plot(steps, distances, linewidth=3, label="$W_2$ to the fixed point")
        axes.plot(steps, distances[0] * mdp.gamma**steps, "k--", label=r"$\gamma^n\,W_2(0)$")
        axes.set(xlabel="steps n", ylabel=f"Euclidean $W_2$ ({scale} scale)", yscale=scale)
    figure.axes[0].legend()
    return figure


def model_class_figure() -> Figure:
    """Plot one step of the EBO for one state and action, under three classes of law.

    Returns:
        Three panels: exact, an ensemble of points, and a normal approximation.
    """
    paper = paper_mdp()
    operator = evaluation_operator(MDP([[[1]]], paper.rewards[:, 1:], paper.gamma))
    # With a Gaussian start, the normal approximation would be exact and show nothing.
    centres, variance = np.array([-1.5, 1.5]), 0.2
    mixture = [Gaussian([[centre]], variance) for centre in centres]
    matched = [Gaussian([[centres.mean()]], variance + centres.var())]
    rng, grid = np.random.default_rng(0), np.linspace(-5.5, 4.5, 400)
    points = np.concatenate([part.sample(5, rng=rng) for part in mixture])
    moved = ebo_samples(operator, points, _NOISE, rng=rng)

    figure = Figure(figsize=(9, 3), layout="constrained")
    exact, ensemble, normal = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, parts in ((exact, mixture), (normal, matched)):
        axes.plot(grid, _density(parts, grid), **_BEFORE)
        stepped = [ebo_gaussian(operator, part, _NOISE) for part in parts]
        axes.plot(grid, _density(stepped, grid), **_AFTER)
    for tables, style in ((points, _BEFORE), (moved, _AFTER)):
        weights = np.full(len(tables), 1 / len(tables))
        ensemble.vlines(tables.ravel(), 0, weights, **style)
        ensemble.plot(tables.ravel(), weights, "o", markersize=4, **style)
    exact.set(title="Exact", xlabel="Q", ylabel="density, or weight of a point")
    ensemble.set(title=f"Ensemble of {len(points)} points", xlabel="Q")
    normal.set(title="Normal approximation", xlabel="Q")
    normal.legend(loc="upper right")
    return figure


def _paper_iterates(num_steps: int) -> list[Gaussian]:
    operator, laws = evaluation_operator(paper_mdp()), [Gaussian([[0, 0]], 2)]
    for _ in range(num_steps):
        laws.append(ebo_gaussian(operator, laws[-1], _NOISE))
    return laws


def _density(parts: list[Gaussian], grid: Array) -> Array:
    densities = [norm.pdf(grid, part.mean.item(), part.covariance.item() ** 0.5) for part in parts]
    return np.mean(densities, axis=0)

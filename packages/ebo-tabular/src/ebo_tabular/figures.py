"""Plots of results. They are apart from `ebo_tabular` so that only they import matplotlib."""

from ebo_tabular.output.figures import fit_figure, gap_figure, learning_figure

__all__ = ["fit_figure", "gap_figure", "learning_figure"]

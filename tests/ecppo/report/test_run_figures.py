import csv
from pathlib import Path

import numpy as np
import pytest

from ecppo.report import run_figures

RUNS = sorted((Path(__file__).parents[1] / "released/v1-sweep").iterdir())


def test_each_run_is_drawn_as_far_as_it_got():
    returns, _, clip_range = run_figures.runs_figure(RUNS).axes
    for run, line in zip(RUNS, returns.lines, strict=True):
        rows = csv.DictReader((run / "metrics.csv").read_text().splitlines())
        ended = [(row["step"], row["episode_return"]) for row in rows if row["episode_return"]]
        np.testing.assert_allclose(line.get_xydata(), np.array(ended, float), rtol=1e-6)
    drawn = [line.get_ydata() for line in clip_range.lines]
    assert drawn == [pytest.approx([0.1] * 6), pytest.approx([0.2] * 3)]


def test_an_agent_with_other_metrics_gets_panels_for_them(monkeypatch):
    ones = np.ones((1, 6))
    metrics = iter(
        [
            {"episode_return": ones, "episodes": ones},
            {"episode_return": 2 * ones, "episodes": ones, "td_error": 3 * ones},
        ]
    )
    monkeypatch.setattr(run_figures, "read_metrics", lambda *_: next(metrics))
    returns, own = run_figures.runs_figure(RUNS).axes
    [line] = own.lines
    assert (own.get_title(), line.get_ydata().tolist()) == ("td_error", [3] * 6)
    assert line.get_color() == returns.lines[1].get_color() != returns.lines[0].get_color()

"""What a study scores, and what it says of seeds that cannot be compared."""

import csv
import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest
from made_up_studies import cell, store

import ecppo
from ecppo.cli import main
from ecppo.core.curves import compact, recent_returns
from ecppo.envs.base import Step
from ecppo.learning.episodes import Returns
from ecppo.report import figures
from ecppo.training.stored import StoredRun

RELEASED = Path(__file__).parents[1] / "released"
NAN = np.nan


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "curve_grid", lambda *_: None)


def never_learning(num_envs, steps=102_400):
    """The metrics of an agent on Acrobot whose episodes all last 500 steps and return -500."""
    times = np.arange(1, steps // num_envs + 1).reshape(-1, 16, 1) + np.zeros(num_envs, int)
    rewards, ends = np.full(times.shape, -1, "f4"), times % 500 == 0

    def update(returns, rollout):
        step = Step(None, rollout[0], rollout[1], rollout[1], None, None, None, {})
        returns, outcomes = jax.lax.scan(Returns.add, returns, step)
        return returns, outcomes.metrics()

    _, metrics = jax.lax.scan(update, Returns.start(num_envs), (rewards, ends))
    return {name: np.asarray(values)[None] for name, values in metrics.items()}


def summary_of(root, *flags):
    assert main(["report", str(root), *flags]) == 0
    return list(csv.DictReader((root / "summary.csv").read_text().splitlines()))


@pytest.mark.parametrize("num_envs", [4, 64])
def test_an_agent_that_stays_at_the_worst_return_scores_that(num_envs, tmp_path):
    curves = compact(never_learning(num_envs), num_envs)
    plain, papers = (
        dataclasses.replace(cell("Acrobot", "ppo", [[0]], preset=preset), metrics=curves)
        for preset in (None, "paper")
    )
    [row] = summary_of(store(tmp_path / "plain", [plain]))
    assert (row["curve_mean"], row["final"], row["metric"]) == ("-500", "-500", "recent_return")
    [asked] = summary_of(tmp_path / "plain", "--metric", "last_return")
    [preset] = summary_of(store(tmp_path / "paper", [papers]))
    flattered = -500 * (1 - 500 * num_envs / 102_400)
    assert asked == preset and float(asked["curve_mean"]) == pytest.approx(flattered, abs=2)


def test_the_recent_return_is_that_of_the_latest_episodes_by_their_number():
    means = np.array([[NAN, -100, -500, NAN, -100, -200], [NAN, 1, NAN, 4, NAN, NAN], [NAN] * 6])
    counts = np.array([[0, 1, 3, 0, 1, 4], [0, 2, 0, 1, 0, 0], [0] * 6])
    expected = [[-400, -400, -400, -400, -400, -200], [2] * 6, [NAN] * 6]
    np.testing.assert_allclose(recent_returns(means, counts, 4), expected)


def test_a_released_study_gains_the_recent_return():
    [curves] = ecppo.read_study(RELEASED / "v1-study")
    for means, recent in zip(
        *map(curves.healthy, ("episode_return", "recent_return")), strict=True
    ):
        known = np.isfinite(means)
        assert (recent[known] == means[known]).all() and set(recent) == set(means[known])


def test_a_cell_without_an_episode_has_no_score_and_is_named(tmp_path):
    cells = [cell("Catch", "ppo", [[1, 2], [2, 2]]), cell("Catch", "ensemble", [[NAN] * 2, [1, 1]])]
    assert [row["curve_mean"] for row in summary_of(store(tmp_path, cells))] == ["1.75", ""]
    assert "no score for:** ensemble on Catch" in (tmp_path / "report.md").read_text()


def test_the_report_names_seeds_of_other_libraries_and_other_starts(tmp_path):
    curves = cell("Catch", "ppo", [[1], [2]])
    for record, version in zip(curves.records, ["0.7.4", "4.0.0"], strict=True):
        record |= {"env_versions": {"navix": version, "flax": "1"}, "init_digest": version}
    curves.settings["init"] = "runs/a"
    summary_of(store(tmp_path, [curves]))
    text = (tmp_path / "report.md").read_text()
    assert "mix navix 0.7.4 and 4.0.0" in text and "mix flax" not in text
    assert "2 different sets of weights, since runs/a changed" in text


def test_a_results_recent_return_reaches_back_to_the_latest_episodes():
    def recent(episodes, returns):
        metrics = {"episodes": np.float32([episodes]), "episode_return": np.float32([returns])}
        return dataclasses.replace(run, metrics=metrics, updates_done=20).recent_return()

    run, nothing = StoredRun(RELEASED / "v1-ensemble", {}).result(), [NAN] * 7
    assert recent([4, *[0] * 7, 4, *[0] * 11], [1, *nothing, 9, *[NAN] * 11]) == 9
    assert recent([*[0] * 17, 5, 1, 3], [*[NAN] * 17, 100, 2, 6]) == 5
    assert np.isnan(recent([0] * 20, [NAN] * 20))

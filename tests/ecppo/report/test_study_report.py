"""The report, on made-up curves whose scores are known."""

import csv
import dataclasses
import json

import numpy as np
import pytest
from made_up_studies import cell, store, table_rows
from scipy import stats

from ecppo.cli import main
from ecppo.core.curves import compact
from ecppo.migrations.files import STUDY_FORMAT
from ecppo.report import figures
from ecppo.report.comparison import choose_baseline, regrets, standings
from ecppo.store.study_folder import StudyFolder

CATCH, CARTPOLE = "Catch-bsuite", "CartPole-v1"
PNG = b"\x89PNG"
AWKWARD = r"=_a|b*$\frac$ <i>,[x](y)"


def rising(*pairs):
    """For each seed, a three-point curve with this trapezoidal mean and this final return."""
    return [[0, 2 * mean - final / 2, final] for mean, final in pairs]


@pytest.fixture(scope="module")
def cells():
    return [
        cell(CATCH, "ppo-c0.1", rising((3, 10), (3, 10))),
        cell(CATCH, "ppo-c0.2", rising((5, 8), (6, 8), (7, 8))),
        cell(CATCH, "leaky", rising((9, 20), (9, 20)), agent="ppo", activation="leaky_relu"),
        cell(CATCH, "ensemble", rising((7, 9), (9, 9), (np.nan, np.nan)), diverged=[2]),
        cell(CARTPOLE, "ppo-c0.2", rising((3, 4), (5, 4))),
        cell(CARTPOLE, "ensemble", rising((1, 2), (2, 2))),
        cell(CARTPOLE, "laplace", rising((np.nan, np.nan)), diverged=[0]),
        cell("Pong-misc", AWKWARD, rising((1, 1)), agent="laplace"),
    ]


@pytest.fixture(scope="module")
def healthy(cells):
    return [curves for curves in cells if curves.agent != "laplace"]


@pytest.fixture(scope="module")
def reported(cells, tmp_path_factory):
    root = store(tmp_path_factory.mktemp("study"), cells)
    assert main(["report", str(root)]) == 0
    return root


def test_regret_is_measured_from_the_strongest_final_return(healthy):
    catch, cartpole = regrets(healthy, choose_baseline(healthy, None))
    assert catch.strongest_clip == 0.1  # The leaky control ends higher, but is no baseline.
    assert catch.baseline_regret.estimate == 10 - 6
    assert {agent: ratio.estimate for agent, ratio in catch.ratios.items()} == pytest.approx(
        {
            "leaky": (10 - 9) / 4,
            "ensemble": (10 - (7 + 9 + 3) / 3) / 4,  # The seed that diverged counts as the lowest.
        }
    )
    assert cartpole.baseline_regret == pytest.approx((0, *stats.t.interval(0.95, 1)))
    assert cartpole.ratios == {}


def test_a_seeds_two_scores_vary_together():
    ppo = cell(CATCH, "ppo", rising((0, 1), (10, 11), (20, 21)))
    [regret] = regrets([ppo, cell(CATCH, "ensemble", rising((1, 1), (1, 1)))], "ppo")
    assert regret.baseline_regret == pytest.approx((1, 1, 1))


def test_a_legend_of_long_names_stays_inside_the_figure():
    names = [f"ensemble-without-value-clip-{index}" for index in range(6)]
    cells = [cell(CATCH, "ppo", rising((5, 8), (5.25, 8)))]
    cells += [cell(CATCH, name, rising((7, 9), (8, 9)), agent="ensemble") for name in names]
    figure = figures.regret_bars(regrets(cells, "ppo"), "ppo", dict.fromkeys(names, "red"))
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().width <= figure.bbox.width


def test_agents_are_compared_only_where_the_baseline_ran_too(healthy):
    found = {row.agent: row for row in standings(healthy, "ppo-c0.2")}
    assert {agent: row.envs for agent, row in found.items()} == {
        "ppo-c0.1": 1,
        "ppo-c0.2": 2,
        "leaky": 1,
        "ensemble": 2,
    }
    assert found["ensemble"].improvement.estimate == pytest.approx((5.5 / 9 + 0) / 2)
    assert found["leaky"].iqm.estimate == pytest.approx(1)
    assert found["leaky"].baseline_iqm.estimate == pytest.approx((6 - 3) / (9 - 3))


def test_an_agent_gains_nothing_by_diverging(tmp_path):
    """It leads with the one seed that finished, and has none on the other environment."""
    lost = [np.nan] * 3
    cells = [cell(env, "ppo", rising((4, 9), (5, 9), (6, 9))) for env in (CATCH, CARTPOLE)]
    cells.append(cell(CATCH, "ensemble", [*rising((8, 9)), lost, lost], diverged=[1, 2]))
    cells.append(cell(CARTPOLE, "ensemble", [lost] * 3, diverged=[0, 1, 2]))
    cells.append(cell("Pong-misc", "ppo", [lost], diverged=[0]))
    assert main(["report", str(store(tmp_path, cells))]) == 0
    rows = table_rows((tmp_path / "report.md").read_text(encoding="utf-8"))
    [[_, envs, iqm, _, chance]] = [row for row in rows if row[0] == "ensemble"]
    assert (envs, iqm.split()[0], chance.split()[0]) == ("2", "0", "0.167")
    ratios = {row[0]: row[3].split()[0] for row in rows if len(row) == 4}
    assert (ratios[CATCH], ratios[CARTPOLE]) == ("0.917", "1.25")


def test_the_summary_has_each_cell_in_order(reported):
    with (reported / "summary.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["agent"] for row in rows] == [
        *["ppo-c0.1", "ppo-c0.2", "leaky", "ensemble", "ppo-c0.2", "ensemble", "laplace"],
        f"'{AWKWARD}",
    ]
    numbers = [float(rows[1][key]) for key in ("seeds", "curve_mean", "curve_mean_sem", "final")]
    assert numbers == pytest.approx([3, 6, stats.sem([5, 6, 7]), 8], rel=1e-5)
    assert [rows[3][key] for key in ("seeds", "diverged", "curve_mean")] == ["2", "1", "8"]
    assert [rows[6][key] for key in ("seeds", "curve_mean")] == ["0", ""]
    assert rows[7]["curve_mean_sem"] == ""


def test_the_report_keeps_names_as_text_and_names_diverged_seeds(reported):
    text = (reported / "report.md").read_text(encoding="utf-8")
    assert ["Pong-misc", AWKWARD, "1", "1", "1", "1.5"] in table_rows(text)
    assert f"ensemble on {CATCH}: seed 2, at update 1" in text
    images = sorted(reported.glob("*.png"))
    assert len(images) == text.count("![") == 5
    assert all(f"({path.name})" in text and path.read_bytes().startswith(PNG) for path in images)


def test_a_lone_seed_of_one_update_is_reported_twice_alike(tmp_path):
    root = store(tmp_path / "study", [cell(CATCH, "ppo", [[1.0]])])
    versions = []
    for _ in range(2):
        assert main(["report", str(root), "--out", str(tmp_path / "out")]) == 0
        versions.append({path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()})
    assert versions[0] == versions[1]


@pytest.mark.parametrize("name", ["report.md", "summary.csv", "regret.png"])
def test_a_file_of_the_users_is_not_replaced(reported, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert main(["report", str(reported), "--out", str(tmp_path)]) == 2
    assert name in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_unreadable_studies_are_refused(tmp_path, cells, capsys):
    def refusal(*flags):
        assert main(["report", str(tmp_path), *flags]) == 2
        return capsys.readouterr().err

    assert "has no study.json" in refusal()
    store(tmp_path, [])
    assert "run `ecppo study` first" in refusal()
    store(tmp_path, cells[:1])
    assert "Did you mean ppo-c0.1" in refusal("--baseline", "ppo-c01")
    [path] = tmp_path.glob("curves/*/*")
    path.write_bytes(path.read_bytes()[:-30])
    assert "is damaged" in refusal()
    newer = json.dumps({"format_version": STUDY_FORMAT + 1})
    np.savez(path, header=np.bytes_(newer))
    assert "upgrade ecppo" in refusal()
    (tmp_path / "study.json").write_text(newer)
    assert "study.json" in (message := refusal()) and "upgrade ecppo" in message
    (tmp_path / "study.json").write_text('{"format_version": 1}')
    assert "study.json is damaged" in refusal()


def test_an_agent_without_a_clip_range_is_reported(tmp_path):
    ppo = cell(CATCH, "ppo", [[1.0, 3.0]])
    bare = compact({"last_return": [[2.0, 6.0]], "episode_return": [[2.0, 6.0]], "own": [[0, 0]]})
    store(tmp_path, [ppo, dataclasses.replace(ppo, agent="other", metrics=bare)])
    assert main(["report", str(tmp_path)]) == 0
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert [CATCH, "other", "1", "4", "6", "n/a"] in table_rows(text)
    assert "Clip scale" not in text


def test_a_seed_delivered_twice_is_stored_once(tmp_path):
    first = cell(CATCH, "ppo", [[1.0]])
    again = cell(CATCH, "ppo", [[2.0], [3.0]])
    [stored] = StudyFolder(store(tmp_path, [first, again])).read_all()
    assert stored.seeds == [0, 1]
    assert stored.metrics["last_return"].tolist() == [[1], [3]]

"""The report and the tools, on made-up curves whose scores are known."""

import csv
import dataclasses
import importlib.util
import json
from pathlib import Path

import gymnax
import jax.numpy as jnp
import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from ecppo import UsageError
from ecppo.cli import main
from ecppo.core.intervals import Interval
from ecppo.report import figures
from ecppo.report.comparison import choose_baseline, regrets, standings
from ecppo.study.curves import Curves, compact
from ecppo.study.folder import StudyFolder
from ecppo.study.plan import defining_settings, make_plan

CATCH, CARTPOLE = "Catch-bsuite", "CartPole-v1"
PNG = b"\x89PNG"
AWKWARD = r"=_a|b*$\frac$ <i>,[x](y)"


def tool(name):
    path = Path(__file__).parents[2] / "tools" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cell(env, name, returns, diverged=(), **settings):
    [planned] = make_plan({"envs": [env], "agents": {name: settings}})
    returns = np.array(returns, float)
    scale = np.full_like(returns, 1 if planned.config.agent == "ppo" else 1.5)
    metrics = {"last_return": returns, "episode_return": returns}
    records = [
        {"seed": seed, "diverged_at": 1 if seed in diverged else None, "seconds": 2.0}
        | {"versions": {"jax": "1.2"}, "backend": {"platform": "cpu"}}
        for seed in range(len(returns))
    ]
    stored = compact(metrics | {"clip_scale": scale, "uncertainty": scale / 4})
    return Curves(env, name, defining_settings(planned.config), {}, records, stored)


def rising(*pairs):
    """For each seed, a three-point curve with this trapezoidal mean and this final return."""
    return [[0, 2 * mean - final / 2, final] for mean, final in pairs]


def store(root, cells):
    folder = StudyFolder(root)
    with folder.writing():
        folder.remember_order(cells)
        for curves in cells:
            folder.add(curves)
    return root


def table_rows(markdown):
    """Each table row as a renderer reads it. Anything but plain text is named by its kind."""
    rows = []
    for token in MarkdownIt().enable("table").parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and token.level > 2 and rows:
            parts = [c.content if c.type == "text" else f"<{c.type}>" for c in token.children]
            rows[-1].append("".join(parts))
    return rows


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
    assert {agent: ratio.estimate for agent, ratio in catch.ratios.items()} == {
        "leaky": (10 - 9) / 4,
        "ensemble": (10 - 8) / 4,
    }
    assert cartpole.baseline_regret == (0, -1, 1)
    assert cartpole.ratios == {}


def test_a_seed_is_resampled_with_both_its_scores():
    ppo = cell(CATCH, "ppo", rising((0, 1), (10, 11), (20, 21)))
    [regret] = regrets([ppo, cell(CATCH, "ensemble", rising((1, 1), (1, 1)))], "ppo")
    assert regret.baseline_regret == pytest.approx((1, 1, 1))


def test_agents_are_compared_only_where_the_baseline_ran_too(healthy):
    found = {row.agent: row for row in standings(healthy, "ppo-c0.2")}
    assert {agent: row.envs for agent, row in found.items()} == {
        "ppo-c0.1": 1,
        "ppo-c0.2": 2,
        "leaky": 1,
        "ensemble": 2,
    }
    assert found["ensemble"].improvement.estimate == pytest.approx((5.5 / 6 + 0) / 2)
    assert found["leaky"].iqm.estimate == pytest.approx(1)
    assert found["leaky"].baseline_iqm.estimate == pytest.approx((6 - 3) / (9 - 3))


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
    np.savez(path, header=np.bytes_(json.dumps({"format_version": 2})))
    assert "upgrade ecppo" in refusal()


def test_a_seed_delivered_twice_is_stored_once(tmp_path):
    first = cell(CATCH, "ppo", [[1.0]])
    again = cell(CATCH, "ppo", [[2.0], [3.0]])
    [stored] = StudyFolder(store(tmp_path, [first, again])).read_all()
    assert stored.seeds == [0, 1]
    assert stored.metrics["last_return"].tolist() == [[1], [3]]


def test_the_profiles_of_the_papers_plan():
    plan = tool("reproduce_ecppo").paper_plan
    main_agents = ["ppo-c0.1", "ppo-c0.2", "ppo-c0.4", "ensemble", "laplace"]
    paper = plan("paper")
    assert sum(c.config.seeds for c in paper if c.agent in main_agents) == 17 * 5 * 20
    laptop = {(c.env, c.agent): c.config for c in plan("laptop")}
    seeds = {env: config.seeds for (env, agent), config in laptop.items() if agent == "laplace"}
    assert sorted(seeds.values()) == [3] * 9 + [10] + [20] * 6
    assert seeds["Acrobot-v1"] == 10 and "MNISTBandit-bsuite" not in seeds
    controlled = {env for env, agent in laptop if agent == "ensemble-phi1"}
    assert controlled == {env for env in seeds if seeds[env] > 3}

    def changes(env, control, agent):
        a, b = (dataclasses.asdict(laptop[env, name]) for name in (control, agent))
        return {name: a[name] for name in a if a[name] != b[name]}

    assert changes(CATCH, "ensemble-phi1", "ensemble") == {"phi_low": 1, "phi_high": 1}
    assert changes("MetaMaze-misc", "ppo-leaky", "ppo-c0.2") == {"activation": "leaky_relu"}
    assert changes("MetaMaze-misc", "laplace-relu", "laplace") == {"activation": "relu"}


def test_the_comparison_uses_the_published_range_and_smoothing(tmp_path, capsys):
    ramp = np.arange(200.0)
    study = [cell(CARTPOLE, "ppo-c0.2", [ramp - 1, ramp + 1])]
    study.append(cell(CARTPOLE, "ensemble", [ramp + 38, ramp + 42]))
    published = tmp_path / "published.csv"
    published.write_text(
        "env,agent,first_step,last_step,curve_mean,curve_mean_sem,final,final_sem\n"
        f"{CARTPOLE},ppo-c0.2,{10 * 8192},{29 * 8192},15,0.75,29,1\n"
    )
    compare = tool("compare_published")
    compare.main(store(tmp_path / "study", study), published=published)
    rows = table_rows(capsys.readouterr().out)
    # Smoothed over two updates, points 10 to 29 rise from 10.5 to 29.5.
    z, z_borrowed = 5 / 1.25, 5 / (0.75 * 11**0.5)
    expected = ["20 ± 1", "15 ± 0.75", f"{z:+.1f}", f"{z_borrowed:+.1f}", "unsure"]
    assert rows[1] == [CARTPOLE, "ppo-c0.2", "2", *expected]
    assert rows[2][3:5] == ["60 ± 2", "not run"]
    assert rows[4][3] == "29 ± 1"
    # The seeds differ by 39 and 41, and t with one degree of freedom is 12.7.
    assert rows[-1][1:3] == ["ensemble − ppo-c0.2", "<strong_open>40 [27.3, 52.7]<strong_close>"]
    with pytest.raises(UsageError, match="paper's budget"):
        compare.as_published(cell(CARTPOLE, "ppo", [ramp[:100]]), 0, 8192)


def test_differences_have_scipys_t_intervals():
    difference = tool("compare_published").difference
    first, second = np.array([1.0, 4, 9]), np.array([0.5, 1, 2, 2.5, 7])
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference(first, second, paired=False)[1:] == pytest.approx(expected)
    expected = stats.ttest_rel(first, second[:3]).confidence_interval()
    assert difference(first, second[:3], paired=True)[1:] == pytest.approx(expected)


def test_calibration_interpolates_and_does_not_extrapolate():
    solve = tool("calibrate_phi").midpoint_for_unit_scale
    assert solve([0.1, 0.2, 0.4], [0.6, 0.9, 1.3]) == pytest.approx(0.25)
    assert solve([0.1, 0.2], [1.1, 1.3]) is None
    scales = {"ensemble": [Interval(0.9, np.nan, np.nan), Interval(1.3, 1.2, 1.4)]}
    assert figures.calibration([0.2, 0.4], scales, CATCH).startswith(PNG)


def test_visitation_of_a_walk_into_the_top_wall():
    env, params = gymnax.make("FourRooms-misc")
    params = dataclasses.replace(params, fail_prob=0.0, max_steps_in_episode=10)
    density = tool("fourrooms_maps").visitation(lambda *_: jnp.zeros(2, int), env, params, 2)
    expected = np.zeros((13, 13))
    expected[1:5, 1] = [0.7, 0.1, 0.1, 0.1]
    np.testing.assert_allclose(density, expected, rtol=1e-6)

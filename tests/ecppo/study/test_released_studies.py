"""Sweeps and studies of released formats, outside the paper preset.

Each .json holds what the released code gave on finishing its sample. Never regenerate them.
"""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ecppo
from ecppo.cli import main
from ecppo.report.mixtures import mixtures
from ecppo.store.study_folder import StudyFolder
from ecppo.study import local
from ecppo.study.backlog import pending_units
from ecppo.study.plan import make_plan

RELEASED = Path(__file__).parents[1] / "released"
STUDY = "v1-study-in-progress"
PAPERS = ("--metric", "last_return")

pytestmark = pytest.mark.filterwarnings("ignore:.*may round differently")


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(local, "run_in_workers", lambda *a: local.run_in_process(*a[:2]))


def copied(name, tmp_path):
    return shutil.copytree(RELEASED / name, tmp_path / name)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def released_losses(name):
    return json.loads((RELEASED / f"{name}.json").read_text())["value_loss"]


def assert_as_released(result, expected):
    np.testing.assert_allclose(result.metrics["value_loss"][0], expected, rtol=1e-3)


def test_reading_rewrites_nothing(tmp_path):
    study, sweep = copied(STUDY, tmp_path), copied("v1-sweep", tmp_path)
    before = files_in(study) | files_in(sweep)
    assert main(["plot", str(sweep), "--out", str(tmp_path / "sweep.png")]) == 0
    assert main(["report", str(study), "--out", str(tmp_path / "report"), *PAPERS]) == 0
    [cell] = ecppo.read_study(study)
    assert files_in(study) | files_in(sweep) == before
    assert (cell.agent, cell.seeds, cell.settings["scale_actions"]) == ("ppo-c0.1", [0, 1], False)
    with np.load(study / "curves/CartPole-v1/ppo-c0.1.npz") as stored:
        expected = np.trapezoid(stored["last_return"]).mean() / 5
    [row] = csv.DictReader((tmp_path / "report/summary.csv").read_text().splitlines())
    assert float(row["curve_mean"]) == pytest.approx(expected, rel=1e-5)


def test_a_study_gives_the_defaults_that_it_began_with_to_new_cells(tmp_path):
    def clips_values(folder):
        agents = {"ppo": {}, "asked": {"agent": "ppo", "value_clip": False}, "optimistic": {}}
        cells = make_plan({"envs": ["Catch"], "agents": agents, "seeds": 1})
        with folder.writing():
            folder.remember_order(["Catch-bsuite"], list(agents))  # This writes today's format.
            units = pending_units(cells, folder, block=1)
        return {unit.cell.agent for unit in units if unit.config.value_clip}

    assert clips_values(StudyFolder(copied(STUDY, tmp_path))) == {"ppo"}
    assert clips_values(StudyFolder(tmp_path / "new")) == set()


@pytest.mark.parametrize(
    ("name", "rate"), [(STUDY, 0.005), ("v2-study-in-progress", 0.005), ("v3-study", 0.004)]
)
def test_a_new_cell_gets_the_recipe_only_in_a_study_that_began_with_one(name, rate, tmp_path):
    folder = StudyFolder(copied(name, tmp_path))
    [unit] = pending_units(make_plan({"envs": ["Catch"], "agents": ["ppo"], "seeds": 1}), folder, 1)
    assert unit.config.learning_rate == rate


def test_a_new_cell_of_a_study_of_0_3_gets_its_recipe_whatever_the_budget(tmp_path):
    plan = make_plan({"envs": ["Pendulum-v1"], "agents": ["ppo", "sac"], "seeds": 1, "steps": 8192})
    ppo, sac = (u.config for u in pending_units(plan, StudyFolder(copied("v3-study", tmp_path)), 1))
    assert (ppo.num_envs, ppo.rollout_steps, ppo.epochs, ppo.minibatches) == (16, 128, 10, 16)
    assert (ppo.steps, ppo.entropy_weight, ppo.layer_norm, sac.num_envs) == (8192, 0.003, False, 1)


def test_a_study_of_0_3_opens_and_is_finished(tmp_path):
    [cell] = ecppo.read_study(RELEASED / "v3-study")
    assert cell.settings["prior_scale"] == 0.1 and cell.metrics["recent_return"].shape == (1, 2)
    plan = {"envs": ["CartPole-v1"], "agents": ["ensemble"], "seeds": 1, "steps": 4096}
    assert pending_units(make_plan(plan), StudyFolder(copied("v3-study", tmp_path)), 1) == []


def test_a_study_of_format_4_opens_with_its_policies():
    ppo, dqn = ecppo.read_study(RELEASED / "v4-study")
    assert (ppo.settings["epochs"], dqn.settings["explorers"]) == (24, 8)
    assert dqn.metrics["recent_return"].shape == (1, 5)
    policy = ecppo.load(RELEASED / "v4-study/policies/CartPole-v1/dqn/seed-0.npz")
    assert policy.value_draws(np.zeros(4)).shape == (4,)


@pytest.mark.parametrize(
    ("searches", "said"),
    [
        ([None, None], None),
        (["scouts", "scouts"], None),
        ([None, "scouts"], "with scouts on CartPole-v1; the gate on CartPole-v1."),
        (["the gate, then scouts"], "with the gate, then scouts on CartPole-v1."),
    ],
)
def test_seeds_of_the_gate_and_of_scouts_are_never_mixed_in_silence(searches, said):
    [cell] = ecppo.read_study(RELEASED / "v2-study-in-progress")
    records = [cell.records[0] | ({"search": search} if search else {}) for search in searches]
    cell = dataclasses.replace(cell, settings=cell.settings | {"optimism": 10}, records=records)
    assert [found.endswith(said) for found in mixtures([cell])] == ([True] if said else [])


def test_asking_for_a_new_default_by_name_is_a_contradiction(tmp_path):
    with pytest.raises(ecppo.UsageError, match="scale_actions = False, not True"):
        ecppo.run_study(RELEASED / f"{STUDY}.toml", copied(STUDY, tmp_path), scale_actions=True)
    out, config = copied("v1-sweep", tmp_path), RELEASED / "v1-sweep.toml"
    with pytest.raises(ecppo.UsageError, match="scale_actions False, not True"):
        ecppo.sweep(over={"clip": [0.1]}, out=out, config=config, scale_actions=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "clips"),
    [("v1-sweep", [0.1, 0.2, 0.3]), ("v1-sweep", [0.3]), ("v4-sweep", [0.1, 0.2, 0.3])],
)
def test_a_half_finished_sweep_ends_as_it_would_have(tmp_path, name, clips):
    """0.1 is finished, 0.2 half-way, and 0.3 not started."""
    out, config = copied(name, tmp_path), RELEASED / f"{name}.toml"
    results = ecppo.sweep(over={"clip": clips}, out=out, config=config, progress=False)
    for clip, result in zip(clips, results, strict=True):
        assert_as_released(result, released_losses(name)[f"clip={clip}"])


@pytest.mark.slow
def test_a_study_with_a_unit_in_progress_ends_as_it_would_have(tmp_path):
    """Its cells are finished, half-way and not started, and each gets one seed more."""
    out = copied(STUDY, tmp_path)
    command = ["study", str(RELEASED / f"{STUDY}.toml"), "--out", str(out), "--keep-runs"]
    assert main(command) == 0
    assert main([*command, "--seeds", "3"]) == 0
    runs = {f"{run.parent.name}/{run.name}": run for run in out.glob("runs/*/*/*")}
    assert runs.keys() == released_losses(STUDY).keys()
    for name, expected in released_losses(STUDY).items():
        assert_as_released(ecppo.resume(runs[name], progress=False), expected)
    cells, [before] = ecppo.read_study(out), ecppo.read_study(RELEASED / STUDY)
    assert [cell.seeds for cell in cells] == [[0, 1, 2]] * 3
    np.testing.assert_equal(cells[0].metrics["last_return"][:2], before.metrics["last_return"])


@pytest.mark.slow
def test_a_finished_study_takes_more_seeds(tmp_path):
    out, [before] = copied("v1-study", tmp_path), ecppo.read_study(RELEASED / "v1-study")
    assert main(["study", str(RELEASED / "v1-study.toml"), "--seeds", "3", "--out", str(out)]) == 0
    [after] = ecppo.read_study(out)
    assert after.seeds == [0, 1, 2] and after.settings == before.settings
    assert "seeds" not in before.settings
    np.testing.assert_equal(after.metrics["last_return"][:2], before.metrics["last_return"])


@pytest.mark.slow
def test_a_study_of_format_2_ends_as_it_would_have(tmp_path):
    """Its cells are finished, half-way and not started, and each gets one seed more."""
    name = "v2-study-in-progress"
    out, expected = copied(name, tmp_path), json.loads((RELEASED / f"{name}.json").read_text())
    assert ecppo.run_study(RELEASED / f"{name}.toml", out, seeds=2) == []
    for metric, by_agent in expected.items():
        curves = {cell.agent: cell.metrics[metric] for cell in ecppo.read_study(out)}
        assert curves.keys() == by_agent.keys()
        # The stored values of this cell, which had not started, are the gate's.
        assert curves["optimistic"].shape == np.shape(by_agent.pop("optimistic"))
        for agent, values in by_agent.items():
            np.testing.assert_allclose(curves[agent], values, rtol=1e-2, err_msg=agent)
    [scouted] = [cell for cell in ecppo.read_study(out) if cell.agent == "optimistic"]
    assert [record["search"] for record in scouted.records] == ["scouts", "scouts"]
    assert np.isfinite(scouted.metrics["last_return"]).all()


@pytest.mark.slow
def test_a_study_of_0_3_ends_as_it_would_have(tmp_path):
    """Its cells are finished, half-way and not started, and each gets one seed more."""
    name = "v3-study-in-progress"
    out, expected = copied(name, tmp_path), json.loads((RELEASED / f"{name}.json").read_text())
    assert ecppo.run_study(RELEASED / f"{name}.toml", out, seeds=2) == []
    cells = {cell.agent: cell for cell in ecppo.read_study(out)}
    finished = {cell.agent: set(cell.seeds) for cell in ecppo.read_study(RELEASED / name)}
    for agent, cell in cells.items():
        assert cell.policies.keys() == {0, 1} - finished.get(agent, set())
        assert all(ecppo.load(path).config.env == cell.env for path in cell.policies.values())
    for metric, by_agent in expected.items():
        assert cells.keys() == by_agent.keys()
        for agent, values in by_agent.items():
            np.testing.assert_allclose(cells[agent].metrics[metric], values, 1e-2, err_msg=agent)

"""Sweeps, at the sizes of the runner's tests, whose compiled program they share."""

import importlib.metadata
import json

import numpy as np
import pytest

import ecppo
from ecppo.store.curves import write_curves
from ecppo.study import local, sweeps

TINY = {
    "env": "Catch-bsuite",
    "agent": "ppo",
    "num_envs": 4,
    "rollout_steps": 16,
    "minibatches": 2,
    "hidden": [8],
    "steps": 384,
    "chunk_updates": 1,
    "workers": 1,
    "progress": False,
}
OVER = {"clip": [0.01, 0.3], "learning_rate": [0.02, 0.05]}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stopped_sweep_continues_to_the_results_of_separate_runs(tmp_path, monkeypatch):
    programs, program_for = [], sweeps.program_for
    monkeypatch.setattr(sweeps, "program_for", lambda *a: programs.append(a) or program_for(*a))
    monkeypatch.setattr("ecppo.study.units.program_for", None)  # No run builds its own.
    stopped = ecppo.sweep(
        over=OVER, out=tmp_path, callback=lambda run: run.config.clip == 0.3, **TINY
    )
    assert [run.status for run in stopped] == ["finished"] * 2 + ["stopped"] * 2
    assert len(programs) == 1
    results = ecppo.sweep(over=OVER, out=tmp_path, **TINY)
    assert results[1].folder == tmp_path / "clip=0.01,learning_rate=0.05"
    assert len({float(run.metrics["value_loss"][0, -1]) for run in results}) == 4
    alone = ecppo.train(clip=0.3, learning_rate=0.05, **TINY)
    np.testing.assert_equal(results[3].metrics, alone.metrics)
    [unsaved] = ecppo.sweep(over={"clip": [0.3]}, learning_rate=0.05, **TINY)
    assert unsaved.folder is None
    np.testing.assert_equal(unsaved.metrics, alone.metrics)


def test_a_contradiction_is_refused_before_anything_trains(tmp_path):
    out = tmp_path / "sweep"
    [run] = ecppo.sweep(over={"clip": [0.3]}, out=out, **TINY)
    before = files_in(tmp_path)
    for changes, message in [
        ({"gamma": 0.5}, r"already holds a run with gamma 0\.99, not 0\.5"),
        ({"out": run.folder}, "already holds a run"),
        ({"out": tmp_path}, "is not empty"),
    ]:
        with pytest.raises(ecppo.UsageError, match=message):
            ecppo.sweep(**{"over": {"clip": [0.1, 0.3]}, "out": out, **TINY, **changes})
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({"epochs": [1, 2]}, "not a traced hyperparameter"),
        ({"clip": [0.1, 0.1]}, "different values"),
        ({"clip": []}, "different values"),
        ({"target_kl": [0.1, None]}, "numbers"),
        ({}, "must name a hyperparameter"),
        ({"phi_low": [0.1, 0.2]}, "phi_low has no effect"),
        ({"clip": range(1, 1002)}, "at most 1,000 runs"),
    ],
)
def test_bad_grids_are_named(over, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.sweep(over=over, **TINY)


def test_a_sweep_can_be_repeated_after_one_of_its_runs_was_extended(tmp_path):
    first, _ = ecppo.sweep(over={"clip": [0.1, 0.3]}, out=tmp_path, **TINY)
    ecppo.resume(first.folder, steps=512, progress=False)
    with pytest.warns(UserWarning, match=r"clip=0\.1 was extended to 512 steps"):
        results = ecppo.sweep(over={"clip": [0.1, 0.2, 0.3]}, out=tmp_path, **TINY)
    assert [run.updates_done for run in results] == [8, 6, 6]


def test_a_sweep_and_a_study_do_not_mix_two_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "run_in_workers", lambda *a: local.run_in_process(*a[:2]))
    source = ecppo.train(out=tmp_path / "source", **TINY).folder
    settings = {"init": str(source), "out": tmp_path / "sweep", **TINY}
    plan = {name: TINY[name] for name in TINY.keys() - {"env", "agent", "progress"}}
    plan |= {"envs": [TINY["env"]], "agents": ["ppo"], "init": str(source)}
    ecppo.sweep(over={"clip": [0.1]}, callback=lambda _: True, **settings)
    assert ecppo.run_study(plan, tmp_path / "study", seeds=1, progress=False) == []
    ecppo.resume(source, steps=512, progress=False)
    assert ecppo.sweep(over={"clip": [0.1]}, **settings)[0].status == "finished"
    before = files_in(tmp_path)
    with pytest.raises(ecppo.UsageError, match=f"the weights of {source} have changed"):
        ecppo.sweep(over={"clip": [0.1, 0.2]}, **settings)
    with pytest.raises(ecppo.UsageError, match=f"the weights of {source} have changed"):
        ecppo.run_study(plan, tmp_path / "study", seeds=2, progress=False)
    assert files_in(tmp_path) == before


def test_another_version_of_the_tasks_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "run_in_workers", lambda *a: local.run_in_process(*a[:2]))
    plan = {name: TINY[name] for name in TINY.keys() - {"env", "agent", "progress"}}
    plan |= {"envs": [TINY["env"]], "agents": ["ppo"]}
    ecppo.run_study(plan, tmp_path, seeds=1, keep_runs=True, progress=False)
    [path], [curves] = tmp_path.glob("runs/*/*/*/run.json"), ecppo.read_study(tmp_path)
    record, installed = json.loads(path.read_text()), importlib.metadata.version("gymnax")
    assert record["env_versions"] == curves.records[0]["env_versions"] == {"gymnax": installed}
    path.write_text(json.dumps(record | {"env_versions": {"gymnax": "0.0.6"}}))
    with pytest.warns(UserWarning, match=f"gymnax 0.0.6 is now {installed}.*changed the task"):
        ecppo.resume(path.parent, steps=512, progress=False)
    curves.records[0]["env_versions"]["gymnax"] = "0.0.6"
    write_curves(next(tmp_path.glob("curves/*/*")), curves)
    with pytest.warns(UserWarning, match=f"mix gymnax 0.0.6 and {installed}"):
        ecppo.run_study(plan, tmp_path, seeds=2, progress=False)

"""Sweeps, at the sizes of the runner's tests, whose compiled program they share."""

import numpy as np
import pytest

import ecppo
from ecppo.study import sweeps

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
        ({"epochs": [1, 2]}, "not a rate"),
        ({"clip": [0.1, 0.1]}, "different values"),
        ({"clip": []}, "different values"),
        ({"target_kl": [0.1, None]}, "numbers"),
        ({}, "must name a rate"),
        ({"phi_low": [0.1, 0.2]}, "phi_low has no effect"),
        ({"clip": range(1, 1002)}, "at most 1,000 runs"),
    ],
)
def test_bad_grids_are_named(over, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.sweep(over=over, **TINY)

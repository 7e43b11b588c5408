"""Checkpoints, and what survives kills, damage and full disks."""

import contextlib
import errno
import itertools
import json
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
from probes import TINY, TINY_BATCH, Counter, assert_same_bits, flags

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.files import write_atomically
from ecppo.store import checkpoint
from ecppo.store.archives import write_archive
from ecppo.training import driver

BRIEF = {"steps": 10 * TINY_BATCH, "chunk_updates": 1, "checkpoint_seconds": 0, **TINY}
ECPPO = [sys.executable, "-m", "ecppo"]


def train(out, stop_at=None, env="CartPole-v1", **settings):
    def stop(run):
        return run.updates_done == stop_at

    return ecppo.train(env, out=out, progress=False, callback=stop, **BRIEF | settings)


def edit_record(folder, **changes):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | changes))


@pytest.fixture
def whole(tmp_path):
    return train(tmp_path / "whole").folder


@pytest.fixture
def broken(tmp_path):
    return train(tmp_path / "broken", stop_at=4).folder


KILLED_AFTER_FOUR = """
import os, signal, sys, ecppo
def kill(run):  # The fifth update's row is written by now, but not its checkpoint.
    if run.updates_done == 5:
        os.kill(os.getpid(), signal.SIGKILL)
from ecppo.training.cache import enable_persistent_cache
enable_persistent_cache()
ecppo.train(out=sys.argv[1], callback=kill, **{settings})
"""


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "CartPole-v1", "agent": "ensemble", "eval_every": 3},
        {"env": "Pendulum-v1", "agent": "laplace", "laplace_redraw": True}
        | {"normalize_observations": True, "normalize_rewards": True},
        {"env": "Catch-bsuite", "agent": "ppo", "memory": "gru", "network": "cnn", "eval_every": 2},
        {"env": "gymnasium:CartPole-v1", "agent": "ppo"},
    ],
    ids=lambda settings: f"{settings['env']}-{settings['agent']}",
)
@pytest.mark.slow
def test_four_updates_a_kill_and_six_more_equal_ten(settings, tmp_path):
    script = KILLED_AFTER_FOUR.format(settings=BRIEF | settings | {"seeds": 2})
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "run"], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    assert json.loads((tmp_path / "run" / "run.json").read_text())["updates_done"] == 4
    ecppo.resume(tmp_path / "run", progress=False)
    train(tmp_path / "whole", seeds=2, **settings)
    assert_same_bits(tmp_path / "run", tmp_path / "whole")


@contextlib.contextmanager
def training(command, folder, rows):
    """A process that has written `rows` rows of metrics."""
    table = folder / "metrics.csv"
    with subprocess.Popen([*ECPPO, *command], stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (table.exists() and table.read_text().count("\n") > rows):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_signals_at_any_moment_and_a_second_writer(tmp_path):
    # With a checkpoint after each tiny update, most moments are in the middle of writing one.
    settings, folder = BRIEF | {"steps": 600 * TINY_BATCH}, tmp_path / "run"
    command = ["train", "CartPole-v1", *flags(**settings, out=folder)]
    for rows, number in [(20, signal.SIGKILL), (80, signal.SIGTERM), (160, signal.SIGINT)]:
        with training(command, folder, rows) as process:
            with pytest.raises(ecppo.UsageError, match="another process is training"):
                ecppo.resume(folder)
            process.send_signal(number)
            errors = process.communicate()[1]
        if number != signal.SIGKILL:
            record = json.loads((folder / "run.json").read_text())
            written = (folder / "metrics.csv").read_text().count("\n") - 1
            assert (record["status"], record["updates_done"]) == ("stopped", written)
            assert process.returncode == 130 and "ecppo resume" in errors
        command = ["resume", folder]
    subprocess.run([*ECPPO, *command], check=True, capture_output=True)
    train(tmp_path / "whole", **settings | {"checkpoint_seconds": 10})
    assert_same_bits(folder, tmp_path / "whole")


def test_a_kill_before_the_first_checkpoint_starts_again(whole, broken):
    for path in broken.glob("*.npz"):
        path.unlink()
    with pytest.raises(ecppo.UsageError, match=r"checkpoint\.npz is missing"):
        ecppo.resume(broken)
    edit_record(broken, updates_done=0, status="running")
    ecppo.resume(broken, progress=False)
    assert_same_bits(broken, whole)


def test_a_kill_between_the_two_renames(whole, broken):
    (broken / "checkpoint.npz").replace(broken / "checkpoint.previous.npz")
    ecppo.resume(broken, progress=False)
    assert_same_bits(broken, whole)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:999] + bytes(999) + b[1998:]]
)
def test_a_damaged_checkpoint_falls_back_to_the_previous(whole, broken, damage):
    path = broken / "checkpoint.npz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match="is damaged"):
        ecppo.resume(broken, progress=False)
    assert_same_bits(broken, whole)


@pytest.mark.slow
def test_no_single_damaged_byte_goes_unnoticed(tmp_path):
    config = make_config({"env": "CartPole-v1"})
    for value in (1, 2):
        with write_atomically(
            tmp_path / checkpoint.LATEST, keep_old_as=tmp_path / checkpoint.PREVIOUS
        ) as file:
            write_archive(file, 2, {"a": np.full(3, value), "b": np.full(3, value)})
    path = tmp_path / "checkpoint.npz"
    intact = path.read_bytes()
    for position, mask in itertools.product(range(len(intact)), (1, 64)):
        damaged = bytearray(intact)
        damaged[position] ^= mask
        path.write_bytes(damaged)
        with warnings.catch_warnings(record=True, action="always") as fell_back:
            arrays = checkpoint.load(tmp_path, config)
        assert [*arrays["a"], *arrays["b"]] == [1 if fell_back else 2] * 6


def test_a_stored_run_keeps_its_settings_and_built_in_parts(broken):
    for change in ({"gamma": 0.5}, {"env": "Acrobot-v1"}, {"schedule": abs}):
        with pytest.raises(ecppo.UsageError, match="cannot be replaced"):
            ecppo.resume(broken, **change)


@pytest.mark.slow
def test_the_reference_path_warns_of_another_number_of_cores(tmp_path, monkeypatch):
    train(tmp_path, stop_at=2, agent="ppo", backend="reference")
    monkeypatch.setattr(driver, "usable_cores", lambda: 999)
    with pytest.warns(UserWarning, match="is now 999"):
        ecppo.resume(tmp_path, progress=False)


def test_with_no_whole_checkpoint_nothing_is_touched(broken):
    for path in broken.glob("*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    before = {path: path.read_bytes() for path in broken.iterdir()}
    with pytest.raises(ecppo.UsageError, match="is damaged"):
        ecppo.resume(broken)
    assert {path: path.read_bytes() for path in broken.iterdir()} == before


def test_a_full_disk_loses_nothing(whole, broken, monkeypatch):
    def fill(file, **_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = (broken / "checkpoint.npz").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill)
        with pytest.raises(ecppo.UsageError, match=r"No space left.*ecppo resume"):
            ecppo.resume(broken, progress=False)
    assert (broken / "checkpoint.npz").read_bytes() == before
    ecppo.resume(broken, progress=False)
    assert_same_bits(broken, whole)


def test_newer_formats_are_refused(whole, broken):
    edit_record(whole, format_version=99)
    np.savez(broken / "checkpoint.npz", format_version=99, array_count=2)
    for folder in (whole, broken):
        for opener in (ecppo.resume, ecppo.load):
            with pytest.raises(ecppo.UsageError, match=r"format_version 99.*upgrade"):
                opener(folder)


def test_an_occupied_folder_is_refused(whole, tmp_path):
    before = {path: path.read_bytes() for path in whole.iterdir()}
    for out, message in [
        (whole, "holds a run"),
        (tmp_path, "not empty"),
        (whole / "run.json", "a file"),
    ]:
        with pytest.raises(ecppo.UsageError, match=message):
            train(out)
    assert ecppo.resume(whole).status == "finished"
    assert {path: path.read_bytes() for path in whole.iterdir()} == before


@pytest.mark.slow
def test_objects_must_be_passed_again(tmp_path):
    stopped = train(tmp_path, stop_at=2, env=Counter(), agent="ppo")
    with pytest.raises(ecppo.UsageError, match=r"Python object \(Counter\).*env="):
        ecppo.resume(tmp_path)
    with pytest.raises(ecppo.UsageError, match="has changed since"):
        ecppo.resume(tmp_path, env="CartPole-v1", progress=False)
    assert ecppo.load(tmp_path).value([1.0]) == stopped.policy().value([1.0])
    assert ecppo.resume(tmp_path, env=Counter(), progress=False).updates_done == 10


@pytest.mark.slow
def test_a_loaded_policy_keeps_its_checkpoints_statistics(tmp_path):
    inputs = {"normalize_observations": True, "layer_norm": False}
    trained = train(tmp_path, stop_at=4, env="Pendulum-v1", seeds=2, **inputs)
    observations = np.float32(np.random.default_rng(0).normal(size=(5, 3)))
    loaded, stored = ecppo.load(tmp_path, seed=1), dict(np.load(tmp_path / "checkpoint.npz"))
    ecppo.resume(tmp_path, progress=False)

    def weight(name):
        return np.float64(stored[f"state/weights/{name}"][1])

    x = (observations - weight("observation_moments/mean")) / weight(
        "observation_moments/variance"
    ) ** 0.5
    hidden = np.maximum(x @ weight("actor/0/kernel")[0] + weight("actor/0/bias"), 0)
    expected = hidden @ weight("actor/1/kernel")[0] + weight("actor/1/bias")
    expected = 2 * expected  # From [-1, 1] onto the bounds.
    np.testing.assert_allclose(loaded.act(observations), expected, atol=1e-5)
    np.testing.assert_array_equal(loaded.act(observations), trained.policy(1).act(observations))
    assert not np.allclose(ecppo.load(tmp_path, seed=1).act(observations), expected, atol=1e-5)
    with pytest.raises(ecppo.UsageError, match="no seed 2"):
        ecppo.load(tmp_path, seed=2)
    with pytest.raises(ecppo.UsageError, match=r"shape must end in \[3\]"):
        loaded.act(np.zeros(4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.1}, "trained with learning_rate 0.001, not 0.1"),
        ({"seeds": 2}, "trained with seeds 1, not 2"),
        ({"seed": 7}, "trained with seed 0, not 7"),
        ({"steps": 128}, "trained with steps 640, not 128"),
        ({"steps": 6400}, "trained with steps 640, not 6400"),
        ({"hidden": "wide"}, "is damaged .hidden must be a list"),
    ],
)
def test_an_edited_setting_is_refused(broken, change, message):
    edit_record(broken, config=json.loads((broken / "run.json").read_text())["config"] | change)
    for opener in (ecppo.resume, ecppo.load):
        with pytest.raises(ecppo.UsageError, match=message):
            opener(broken)


@pytest.mark.parametrize(
    "change", [{"config": None}, {"spaces": {}}, {"updates_done": "4"}, {"backend": []}]
)
def test_a_damaged_record_is_named(broken, change):
    edit_record(broken, **change)
    with pytest.raises(ecppo.UsageError, match=r"run\.json is damaged"):
        ecppo.resume(broken)


def test_another_runs_checkpoint_is_refused(broken, tmp_path):
    other = train(tmp_path / "other", stop_at=4, gamma=0.5).folder
    (other / "checkpoint.npz").replace(broken / "checkpoint.npz")
    with pytest.raises(ecppo.UsageError, match=r"does not belong .* gamma 0\.5, not 0\.99"):
        ecppo.resume(broken)


def test_how_a_run_is_watched_may_be_edited(whole, broken):
    config = json.loads((broken / "run.json").read_text())["config"]
    edit_record(broken, config=config | {"workers": 1, "chunk_updates": 3})
    ecppo.resume(broken, progress=False)
    assert_same_bits(broken, whole)

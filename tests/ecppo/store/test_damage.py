"""Stored things that are damaged or disagree. Released samples stand in for training."""

import json
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ecppo
from ecppo.cli import main
from ecppo.store.archives import read_npz
from ecppo.store.curves import read_curves, write_curves
from ecppo.training.stored import StoredRun

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RELEASED / "v2-ensemble", tmp_path / "run")


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(RELEASED / "v1-study", tmp_path / "study")


def rewrite(path, change):
    """With checksums that are right, as another program would leave it."""
    arrays = read_npz(path)
    change(arrays)
    np.savez(path, **arrays | ({"array_count": len(arrays)} if "array_count" in arrays else {}))


def in_json(name, change):
    def edit(arrays):
        content = json.loads(arrays[name].item())
        change(content)
        arrays[name] = np.bytes_(json.dumps(content).encode())

    return edit


@pytest.mark.parametrize("is_deleted", [False, True])
def test_weights_that_are_older_than_the_record_are_named(run, tmp_path, is_deleted):
    record = json.loads((run / "run.json").read_text())
    done = record["updates_done"]
    record |= {"updates_done": done + 1, "status": "finished"}
    (run / "run.json").write_text(json.dumps(record))
    if is_deleted:
        (run / "checkpoint.npz").replace(run / "checkpoint.previous.npz")
    message = f"checkpoint.npz is missing or older.*update {done}, not {done + 1}"
    with pytest.warns(UserWarning, match=message):
        assert StoredRun(run, {}).result().status == "stopped"
    with pytest.warns(UserWarning, match=message):
        assert main(["export", str(run), "--out", str(tmp_path / "policy.onnx")]) == 0


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("policy-v2.npz", lambda arrays: arrays.update(policy=np.bytes_(b'{"config": {'))),
        ("policy-v2.npz", in_json("policy", lambda header: header.pop("spaces"))),
        ("policy-v2.npz", in_json("policy", lambda header: header.update(seed=None))),
        ("policy-v2.npz", in_json("policy", lambda header: header["config"].pop("activation"))),
        ("policy-v2.npz", in_json("policy", lambda header: header["spaces"].update(shapes="4"))),
        ("run/checkpoint.npz", lambda arrays: arrays.update(settings=np.bytes_(b"{"))),
        ("run/checkpoint.npz", in_json("settings", lambda settings: settings.pop("env"))),
        ("run/checkpoint.npz", lambda arrays: arrays.pop("train_seconds")),
    ],
    ids=["json", "spaces", "seed", "setting", "shapes", "run-json", "run-setting", "run-array"],
)
def test_a_policy_or_checkpoint_that_lacks_something_is_damaged(name, change, run, capsys):
    shutil.copy(RELEASED / "policy-v2.npz", run.parent)
    rewrite(path := run.parent / name, change)
    source = run if path.parent == run else path
    assert main(["export", str(source), "--out", str(run.parent / "out.npz")]) == 2
    assert f"{path} is damaged" in capsys.readouterr().err


def test_a_flipped_bit_in_a_curve_file_is_named_unless_it_changes_nothing(study):
    [path] = study.glob("curves/*/*.npz")
    write_curves(path, expected := read_curves(path))
    intact, refused = path.read_bytes(), 0
    for position in range(0, len(intact), 3):
        damaged = bytearray(intact)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(vars(read_curves(path)), vars(expected))
        except ecppo.UsageError as error:
            assert f"{path} is damaged" in str(error)
            refused += 1
    assert refused > len(intact) / 6


@pytest.mark.parametrize(
    "change",
    [
        in_json("header", lambda header: header["records"][0].pop("diverged_at")),
        in_json("header", lambda header: header["records"].pop()),
        in_json("header", lambda header: header["settings"].pop("clip")),
        lambda arrays: arrays.pop("clip_scale"),
    ],
    ids=["record", "seed", "setting", "curve"],
)
def test_a_curve_file_that_lacks_something_is_damaged(change, study, capsys):
    [path] = study.glob("curves/*/*.npz")
    rewrite(path, change)
    assert main(["report", str(study)]) == 2
    assert f"{path} is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "place", ["{env}/ppo copy.npz", "other/ppo.npz", "ppo.npz", "old/{env}/ppo.npz"]
)
def test_a_copied_curve_file_is_named(place, study, capsys):
    [path] = study.glob("curves/*/*.npz")
    copy = study / "curves" / place.format(env=path.parent.name)
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, copy)
    assert main(["report", str(study)]) == 2
    assert f"{copy} holds" in capsys.readouterr().err


@contextmanager
def files_end_at(size):
    """Writes fail half-way, as on a full disk."""
    handler, limits = (
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # An import would leave half a file.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_leaves_the_older_figure(run, capsys):
    figure = run / "curves.png"
    figure.write_bytes(b"older")
    before = set(run.iterdir())
    with files_end_at(5000):
        status = main(["plot", str(run), "--out", str(figure)])
    assert status == 2 and f"cannot write {figure}" in capsys.readouterr().err
    assert figure.read_bytes() == b"older" and set(run.iterdir()) == before


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_full_disk_leaves_the_older_video(suffix, tmp_path, monkeypatch):
    from ecppo.evaluation import video

    frames = np.random.default_rng(0).integers(256, size=(5, 64, 64, 3), dtype=np.uint8)
    monkeypatch.setattr(video, "_frames", lambda *_: iter(frames))
    path = tmp_path / f"episode{suffix}"
    path.write_bytes(b"older")
    with pytest.raises(ecppo.UsageError, match=f"cannot write {path}"), files_end_at(3000):
        video.record(path, None, None, None, 0, greedy=True)
    assert path.read_bytes() == b"older" and list(tmp_path.iterdir()) == [path]

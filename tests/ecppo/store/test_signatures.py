"""No stored file runs code on its own word. What the same user stored opens with no flag."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from probes import TINY, TINY_BATCH, HostCounter

import ecppo
from ecppo.cli import main
from ecppo.config.declaration import declared
from ecppo.config.signatures import is_signed, sign
from ecppo.envs.built_in import are_plain, is_built_in

PARTS = ["env", "agent"]
PARTS += [name for name, each in declared(ecppo.Ppo.Settings).items() if each.built_in is not None]

RELEASED = Path(__file__).parents[1] / "released"
MODULE = """
import pathlib
import ecppo, gymnax
pathlib.Path(__file__).with_name("marker").touch()
class Agent(ecppo.Ppo): pass
def env(): return gymnax.make("CartPole-v1")
"""
REFUSAL = "names .*stranger.*--trust"


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """The file that appears once the module `stranger` is imported."""
    (tmp_path / "stranger.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "marker"
    sys.modules.pop("stranger", None)


def edited(source, target, **settings):
    """A copy of a run, a policy file or a learner file, with other settings."""
    if source.is_dir():
        shutil.copytree(source, target)
        record = json.loads((target / "run.json").read_text())
        record["config"] |= settings
        (target / "run.json").write_text(json.dumps(record))
        for checkpoint in target.glob("*.npz"):
            edited(checkpoint, checkpoint, **settings)
        return target
    arrays = dict(np.load(source))
    [name] = arrays.keys() & {"policy", "learner", "settings"}
    header = json.loads(arrays[name].item())
    header.get("config", header).update(settings)
    np.savez(target, **arrays | {name: np.array(json.dumps(header).encode())})
    return target


@pytest.mark.parametrize("sample", ["policy-v3-ensemble.npz", "v4-ensemble"])
@pytest.mark.parametrize(
    "settings",
    [
        *({part: "stranger:env"} for part in ("env", "agent", "network", "critic")),
        {"env": "gymnasium:stranger:CartPole-v1"},
    ],
    ids=str,
)
def test_eval_imports_nothing_that_a_strangers_file_names(sample, settings, marker, capsys):
    path = edited(RELEASED / sample, marker.with_name(sample), **settings)
    assert main(["eval", str(path)]) == 2
    message = capsys.readouterr().err
    assert next(iter(settings.values())) in message and "--trust" in message
    assert not marker.exists()


@pytest.mark.parametrize("part", PARTS)
def test_neither_a_run_nor_a_learner_goes_on_with_a_strangers_part(part, marker):
    run = edited(RELEASED / "v4-ensemble", marker.with_name("run"), **{part: "stranger:env"})
    with pytest.raises(ecppo.UsageError, match=REFUSAL):
        ecppo.resume(run)
    if part not in ("env", "curriculum"):  # A learner has neither.
        settings = {"agent": "ensemble", "memory": None, part: "stranger:env"}
        file = edited(RELEASED / "learner-v1.npz", marker.with_name("learner.npz"), **settings)
        with pytest.raises(ecppo.UsageError, match=REFUSAL):
            ecppo.Learner.load(file)
    assert not marker.exists()


def test_init_passes_on_no_strangers_part(marker):
    file = marker.with_name("policy.npz")
    edited(RELEASED / "policy-v3-ensemble.npz", file, agent="stranger:Agent")
    other = edited(file, marker.with_name("other.npz"), network="stranger:env")
    space = gymnasium.spaces.Discrete(2)
    for start in (
        lambda: ecppo.train("CartPole-v1", init=file),
        lambda: ecppo.make("CartPole-v1", init=file),
        lambda: ecppo.sweep("CartPole-v1", over={"clip": [0.1]}, init=file),
        lambda: ecppo.Learner(space, space, init=file),
        lambda: ecppo.run_study({"envs": ["CartPole-v1"]}, marker.with_name("s"), init=other),
    ):
        with pytest.raises(ecppo.UsageError, match=REFUSAL):
            start()
    assert not marker.exists()


@pytest.mark.parametrize("how", [{"trust": True}, {"agent": "stranger:Agent"}], ids=str)
def test_trust_or_passing_the_part_again_allows_it(how, marker):
    file = marker.with_name("policy.npz")
    edited(RELEASED / "policy-v3-ensemble.npz", file, agent="stranger:Agent")
    assert type(ecppo.load(file, **how)._agent).__module__ == "stranger" and marker.exists()
    with pytest.raises(ecppo.UsageError, match="trust must be True or False"):
        ecppo.load(file, trust="false")


def test_saving_or_pickling_a_strangers_policy_does_not_vouch_for_it(marker):
    file, copy = marker.with_name("policy.npz"), marker.with_name("copy.npz")
    policy = ecppo.load(edited(RELEASED / "policy-v3.npz", file, env="stranger:env"))
    policy.save(copy)
    for twin in (ecppo.load(copy), pickle.loads(pickle.dumps(policy))):
        with pytest.raises(ecppo.UsageError, match=REFUSAL):
            ecppo.evaluate(twin)
    assert not marker.exists()


def test_the_arguments_of_a_built_in_environment_name_no_file(tmp_path):
    settings = {"env": "gymnasium:Hopper-v5", "env_args": {"xml_file": "/tmp/robot.xml"}}
    policy = ecppo.load(edited(RELEASED / "policy-v3.npz", tmp_path / "policy.npz", **settings))
    with pytest.raises(ecppo.UsageError, match=r"env_args .*robot\.xml.*--trust"):
        ecppo.evaluate(policy)
    assert are_plain({"desc": ["SF", "HG"], "size": 8, "wind": 0.5, "direction": "north"})
    for args in ({"data_dir": "digits"}, {"filename": "x"}, {"a": [{"b": "os:system"}]}):
        assert not are_plain(args)


def test_an_environment_that_another_package_registered_is_not_built_in(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Foreign-v3", "stranger:env")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert not any(map(is_built_in, ["gymnasium:Foreign-v3", "gymnasium:Foreign", "os:getcwd"]))
    assert all(map(is_built_in, ["gymnasium:CartPole-v1", "gymnasium:ALE/Pong-v5", "brax:ant"]))


def test_a_signature_holds_for_one_user_and_one_text(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "mine"))
    signature = sign({"env": "a:b"})
    assert is_signed({"env": "a:b"}, signature) and not is_signed({"env": "a:c"}, signature)
    assert not any(is_signed({"env": "a:b"}, bad) for bad in (None, "", "é", 7, [signature]))
    assert (tmp_path / "mine/ecppo/secret").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "theirs"))
    assert not is_signed({"env": "a:b"}, signature) and sign({"env": "a:b"}) != signature
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))  # No secret can be kept there.
    assert sign({"env": "a:b"}) is None and not is_signed({"env": "a:b"}, None)


@pytest.mark.slow
def test_ones_own_files_open_with_no_flag_until_they_are_edited_or_move(tmp_path, monkeypatch):
    run, file = tmp_path / "run", tmp_path / "policy.npz"
    settings = {"env_args": {"length": 4}, "steps": TINY_BATCH, "progress": False, **TINY}
    ecppo.train("probes:HostCounter", out=run, **settings)
    ecppo.resume(run, steps=2 * TINY_BATCH, progress=False)
    ecppo.load(run).save(file)
    assert ecppo.evaluate(ecppo.load(file), episodes=2).mean == 4
    with pytest.raises(ecppo.UsageError, match="--trust"):
        ecppo.evaluate(ecppo.load(edited(file, tmp_path / "edit.npz", env_args={"length": 5})))

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    with pytest.raises(ecppo.UsageError, match="--trust"):
        ecppo.resume(run, steps=3 * TINY_BATCH)
    assert ecppo.evaluate(ecppo.load(file, env=HostCounter), episodes=2).mean == 4
    assert main(["resume", str(run), "--steps", str(3 * TINY_BATCH), "--trust"]) == 0
    assert main(["eval", str(run), "--episodes", "2"]) == 0


@pytest.mark.slow
def test_a_command_imports_from_the_current_folder_only_for_a_trusted_file(tmp_path):
    """An optional library that is not installed could otherwise be a file beside the policy."""
    (tmp_path / "stranger.py").write_text(MODULE)
    edited(RELEASED / "policy-v3-ensemble.npz", tmp_path / "own.npz", agent="stranger:Agent")
    script = "import sys; from ecppo.cli import _dispatch as run"
    script += f"\nrun('export', [{str(RELEASED / 'policy-v3.npz')!r}, '--out', 'a.npz'])"
    script += f"\nassert {str(tmp_path)!r} not in sys.path"
    script += "\nrun('export', ['own.npz', '--out', 'b.npz', '--trust'])"
    subprocess.run([sys.executable, "-P", "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "marker").exists()

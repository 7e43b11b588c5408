import contextlib
import csv
import importlib.metadata
import json
import os
import pty
import subprocess
import sys

import matplotlib.image
import pytest
from probes import TINY, TINY_BATCH, flags

import ecppo
from ecppo.cli import main


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_train_eval_and_plot(tmp_path, capsys):
    (tmp_path / "a.toml").write_text('env = "cartpole"\nclip = 0.3\ngamma = 0.9\nseeds = 2\n')
    out = tmp_path / "$odd_{name$"
    settings = flags(**TINY, config=tmp_path / "a.toml", clip=0.2, steps=200, eval_every=2, out=out)
    assert main(["train", *settings]) == 0
    printed = capsys.readouterr()
    assert "3 updates, 192 steps" in printed.out
    assert "update 3/3" in printed.err and "steps/s" in printed.err and "\x1b" not in printed.err

    record = json.loads((out / "run.json").read_text())
    assert (record["config"]["clip"], record["config"]["gamma"]) == (0.2, 0.9)
    assert (record["status"], record["updates_done"]) == ("finished", 3)
    assert record["backend"]["objective"] == "native" and record["steps_per_second"] > 0
    keys = [(row["seed"], row["update"], row["step"]) for row in rows_of(out / "metrics.csv")]
    assert keys == [(s, str(u), str(64 * u + 64)) for u in range(3) for s in "01"]
    assert [row["step"] for row in rows_of(out / "evaluations.csv")] == ["128", "128"]
    assert matplotlib.image.imread(out / "curves.png").std() > 0

    assert main(["eval", str(out), "--episodes", "9", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["mean"] == pytest.approx(sum(seed["mean"] for seed in report["seeds"]) / 2)
    assert all(8 <= seed["low"] <= seed["mean"] <= seed["high"] for seed in report["seeds"])

    exported = str(tmp_path / "policy.npz")
    assert main(["export", str(out), "--seed", "1", "--out", exported]) == 0
    assert "seed 1 at update 3" in capsys.readouterr().out
    for source in ([exported], [str(out), "--seed", "1"]):
        assert main(["eval", *source, "--episodes", "9", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["seeds"] == report["seeds"][1:]
    assert main(["eval", str(out), "--best", "--env-params", "max_steps_in_episode=5"]) == 0
    shown = capsys.readouterr().out
    assert "seed 1: 5  (95% interval 5 to 5), from update 2" in shown and "uncertainty" in shown
    assert main(["resume", str(out), "--steps", "256"]) == 0
    assert "4 updates, 256 steps" in capsys.readouterr().out

    with (out / "metrics.csv").open("a") as file:
        file.write("0,2,19")  # As a reader finds it while training writes.
    assert main(["plot", str(out), "--out", str(tmp_path / "plot.svg")]) == 0
    assert "$odd_{name$ (ensemble, 2 seeds)" in (tmp_path / "plot.svg").read_text()


@pytest.mark.slow
def test_sweep(tmp_path):
    arguments = flags(**TINY, steps=TINY_BATCH, over=["clip=0.1,0.4"], out=tmp_path)
    assert main(["sweep", "CartPole-v1", *arguments]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"clip=0.1", "clip=0.4", "curves.png"}
    assert main(["plot", str(tmp_path), "--out", str(tmp_path / "again.png")]) == 0


@pytest.mark.slow
def test_no_finished_episode_leaves_the_return_empty(tmp_path):
    sizes = {"num_envs": 4, "rollout_steps": 32, "steps": 7 * 128}
    assert main(["train", "MountainCar-v0", *flags(agent="ppo", out=tmp_path, **sizes)]) == 0
    returns = [row["episode_return"] for row in rows_of(tmp_path / "metrics.csv")]
    assert returns == [""] * 6 + ["-200.0"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean train"),
        ("train", "env is missing"),
        ("train plant.csv", "give it as --data"),
        ("train CartPole-v1 --steps 20", "at least one update"),
        ("train CartPole-v1 --learning-rate nan", "learning_rate"),
        ("train CartPole-v1 --env-args size", "NAME=VALUE"),
        ("train CartPole-v1 --config absent.toml", "cannot read absent.toml"),
        ("train gymnasium:Absent-v0", "Absent"),
        ("sweep CartPole-v1 --over clip=0.1,x", "clip must be a finite number"),
        ("sweep CartPole-v1 --over clip=0.1 --over gamma=0.9", "--over is given twice"),
        ("sweep CartPole-v1 --over clip=0.1 clip=0.2", "names clip twice"),
        ("sweep CartPole-v1 --agent ppo --over phi_low=0.1,0.2", "phi_low has no effect"),
        ("sweep CartPole-v1 --over optimism_until=0.1,0.2", "a setting of optimistic"),
        ("resume absent", "absent is missing"),
        ("eval absent", "absent is missing"),
        ("eval absent.npz", "absent.npz is missing"),
        ("export absent --out a.onnx", "absent is missing"),
        ("plot absent", "not a run folder"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"ecppo {importlib.metadata.version('ecppo')}\n"
    assert ecppo.__version__ == importlib.metadata.version("ecppo")


# Stands in for a long compilation, which no signal can interrupt and which a normal exit awaits.
ENDLESS_COMPILATION = """
import sys, threading, jax
from ecppo.cli import main
def compile(self, options=None):
    print("started", flush=True)
    threading.Event().wait()
jax.stages.Lowered.compile = compile
sys.exit(main())
"""


@pytest.mark.slow
def test_sigterm_does_not_wait_for_the_compiler(tmp_path):
    arguments = ["train", "Catch", *flags(**TINY, agent="ppo", out=tmp_path / "run")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS_COMPILATION, *arguments], **pipes
    ) as process:
        try:
            assert process.stdout.readline().startswith("started")
            process.terminate()
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and errors.endswith("interrupted\n")
    assert not (tmp_path / "run" / "run.json").exists()


def test_info(capsys):
    assert main(["info"]) == 0
    assert "objective: native, since" in capsys.readouterr().out


@pytest.mark.slow
def test_without_kernels_and_on_a_terminal(tmp_path):
    script = (
        "import sys; sys.modules['ecppo_kernels'] = sys.modules['ecppo_kernels._objective_cpu'] = "
        "sys.modules['ecppo_kernels._network_cpu'] = None\n"
        "from ecppo.cli import main\n"
        "assert main([*sys.argv[1:], '--backend', 'native']) == 2\n"
        "assert main(sys.argv[1:]) == 0"
    )
    arguments = ["train", "Catch", *flags(**TINY, agent="ppo", steps=128, out=tmp_path / "run")]
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # noqa: PTH123
            while piece := file.read(4096):
                shown += piece
    text = shown.decode()
    assert process.returncode == 0, text
    assert "error: backend 'native'" in text and "pip install ./csrc" in text
    assert "running in plain JAX, since the cpu kernels did not load" in text
    assert "━" in text and "update 2/2" in text and "left" in text
    backend = json.loads((tmp_path / "run" / "run.json").read_text())["backend"]
    assert backend["network"] == "reference" and "did not load" in backend["network_reason"]


def test_importing_starts_no_backend_and_changes_no_setting():
    script = (
        "import sys, jax; before = dict(jax.config.values)\n"
        "import ecppo, ecppo.cli\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())\n"
        "assert 'matplotlib' not in sys.modules\n"
        "jax.config.update('jax_num_cpu_devices', 3)  # Refused once a backend has started.\n"
        "assert len(jax.devices('cpu')) == 3"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

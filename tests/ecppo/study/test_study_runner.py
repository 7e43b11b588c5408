"""Real training throughout, at a tiny size and on one compiled program."""

import json
import os
import shutil
import subprocess
import sys
import threading

import distributed
import filelock
import jax
import numpy as np
import pytest

import ecppo
from ecppo.cli import main
from ecppo.store.study_folder import StudyFolder
from ecppo.study import cluster, local, runner, units
from ecppo.study.backlog import pending_units
from ecppo.study.plan import make_plan
from ecppo.study.runner import run_study

ENV, UPDATES, SEEDS = "Catch-bsuite", 6, 2
CLIPS = {"ppo-c0.01": 0.01, "ppo-c0.4": 0.4}
TINY = {
    "num_envs": 4,
    "rollout_steps": 16,
    "minibatches": 2,
    "hidden": [8],
    "learning_rate": 0.05,
    "steps": 64 * UPDATES,
    "chunk_updates": 1,
    "checkpoint_seconds": 0,
}
PLAN = {"envs": [ENV], "agents": list(CLIPS), "seeds": SEEDS, **TINY}
AS_TOML = "".join(f"{key} = {json.dumps(value)}\n" for key, value in PLAN.items())

# Runs in each worker. It logs every update, and does each of `acts` once, at its moment.
SPY = """
import os, pathlib, signal, sys, time
from ecppo.study import units

LOG = pathlib.Path({log!r})

def kill():
    os.kill(os.getpid(), signal.SIGKILL)

def ctrl_c():
    # Hold still until the study's own request to stop has reached this worker.
    asked, trainer = [], signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *_: asked.append(trainer()))
    os.killpg(0, signal.SIGINT)
    while not asked:
        time.sleep(0.01)

def spied(start):
    def run(*arguments, callback, **settings):
        def spy(now):
            moment = now.config.clip, now.config.seed, now.updates_done
            with LOG.open("a") as log:
                print(*moment, file=log)
            act = {acts!r}.get(moment)
            if act and not LOG.with_name(act).exists():
                LOG.with_name(act).touch()
                globals()[act]()
            return callback(now)
        return start(*arguments, callback=spy, **settings)
    return run

if units.train_or_resume.__name__ != "run":  # Dask loads this file twice.
    units.train_or_resume = spied(units.train_or_resume)
if __name__ == "__main__":
    from ecppo.cli import main
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.exit(main())
"""
KILL = {(0.4, 0, 3): "kill"}
# The callback comes before the checkpoint, so the update that the kill cut short is done again.
EVERY_UPDATE = [(c, s, u + 1) for c in CLIPS.values() for s in range(SEEDS) for u in range(UPDATES)]
UPDATES_WITH_A_KILL = sorted([*EVERY_UPDATE, (0.4, 0, 3)])


@pytest.fixture(scope="module")
def direct():
    """The oracle: plain runs of three seeds, which no study code touches."""
    return {
        agent: ecppo.train(ENV, agent="ppo", clip=clip, seeds=3, workers=1, progress=False, **TINY)
        for agent, clip in CLIPS.items()
    }


@pytest.fixture
def trained(monkeypatch):
    """Trains in this process, where the program is compiled already, and lists the units."""
    names = []

    def run(units, notify, count):
        names.extend(str(unit) for unit in units)
        local.run_in_process(units, notify)

    monkeypatch.setattr(local, "run_in_workers", run)
    monkeypatch.setattr(runner, "default_platform", lambda: "cpu")
    return names


def study(out, changes=(), **options):
    return run_study(PLAN | dict(changes), out, progress=False, **options)


def assert_matches(out, direct, seeds=SEEDS):
    cells = StudyFolder(out).read_all()
    assert [cell.agent for cell in cells] == list(CLIPS)
    for cell in cells:
        assert cell.seeds == list(range(seeds))
        for name in ("last_return", "episode_return", "clip_scale"):
            expected = direct[cell.agent].metrics[name][:seeds]
            np.testing.assert_allclose(cell.metrics[name], expected, rtol=6.2e-5)


def spy_script(folder, acts):
    script = folder / "spy.py"
    script.write_text(SPY.format(log=str(folder / "log"), acts=acts))
    return script


def logged_updates(folder):
    rows = [line.split() for line in (folder / "log").read_text().splitlines()]
    return sorted((float(clip), int(seed), int(update)) for clip, seed, update in rows)


def test_the_oracle_tells_agents_and_seeds_apart(direct):
    curves = [tuple(row) for result in direct.values() for row in result.metrics["last_return"]]
    assert len(set(curves)) == len(curves)


@pytest.mark.slow
def test_the_command_outlives_a_killed_worker_and_continues_after_ctrl_c(tmp_path, direct, trained):
    plan, out = tmp_path / "plan.toml", tmp_path / "study"
    plan.write_text(AS_TOML)
    script = spy_script(tmp_path, KILL | {(0.4, 1, 4): "ctrl_c"})
    command = [sys.executable, script, "study", plan, "--workers", "1", "--out", out]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=900, start_new_session=True
    )
    assert done.returncode == 130, done.stderr
    assert "[3/4]" in done.stderr and "Traceback" not in done.stderr
    assert logged_updates(tmp_path) == UPDATES_WITH_A_KILL[:-2]
    [run] = out.glob("runs/*/*/*/run.json")
    assert json.loads(run.read_text())["updates_done"] == 4

    assert study(out, {"seeds": 3}, block=2) == []
    assert trained[1:] == [f"ppo-c0.4 on {ENV}, seed 1", f"ppo-c0.4 on {ENV}, seed 2"]
    assert_matches(out, direct, seeds=3)
    assert not list(out.glob("runs/*/*/*"))


def two_workers(folder, **options):
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(folder / "dask"),
        **options,
    )


@pytest.mark.slow
def test_a_dask_cluster_survives_a_killed_worker(tmp_path, trained):
    with two_workers(tmp_path, preload=[str(spy_script(tmp_path, KILL))]) as workers:
        assert study(tmp_path / "cluster", scheduler=workers.scheduler_address) == []
    assert trained == []
    assert logged_updates(tmp_path) == UPDATES_WITH_A_KILL
    study(tmp_path / "local")
    remote, here = (StudyFolder(tmp_path / name).read_all() for name in ("cluster", "local"))
    assert len(here) == len(CLIPS)
    for theirs, ours in zip(remote, here, strict=True):
        np.testing.assert_equal(theirs.metrics, ours.metrics)
        assert list(theirs.policies) == theirs.seeds


@pytest.mark.slow
@pytest.mark.parametrize("already_replaced", [True, False])
def test_a_retiring_worker_hands_its_unit_over(tmp_path, direct, monkeypatch, already_replaced):
    """Dask may give the unit away while the old worker still holds it, or still listen to it."""
    train, train_unit = units.train_or_resume, cluster.train_unit
    updates, workers, replaced = [], [], threading.Event()

    def arrive(*arguments):
        workers.append(distributed.get_worker())
        if len(workers) > 1:
            replaced.set()
        return train_unit(*arguments)

    def retire_midway(now):
        updates.append((workers.index(worker := distributed.get_worker()), now.updates_done))
        if now.updates_done != 3:
            return
        if already_replaced:
            worker.loop.add_callback(worker.close_gracefully)
            assert replaced.wait(60)
        else:
            leaving = threading.Event()
            status = distributed.Status.closing_gracefully
            worker.loop.add_callback(lambda: (setattr(worker, "status", status), leaving.set()))
            assert leaving.wait(60)

    def spied(*arguments, callback):
        return train(*arguments, callback=lambda now: retire_midway(now) or callback(now))

    monkeypatch.setattr(units, "train_or_resume", spied)
    monkeypatch.setattr(cluster, "train_unit", arrive)
    monkeypatch.setattr(cluster, "enable_persistent_cache", lambda: None)
    with two_workers(tmp_path, processes=False) as dask:
        plan = {"agents": ["ppo-c0.4"], "seeds": 1}
        assert study(tmp_path / "study", plan, scheduler=dask.scheduler_address) == []
    assert updates == [(0, 1), (0, 2), (0, 3), (1, 4), (1, 5), (1, 6)]
    [cell] = ecppo.read_study(tmp_path / "study")
    expected = direct["ppo-c0.4"].metrics["last_return"][:1]
    np.testing.assert_allclose(cell.metrics["last_return"], expected, rtol=6.2e-5)


@pytest.mark.slow
def test_the_client_of_a_cluster_never_opens_its_own_accelerator(tmp_path, direct, monkeypatch):
    """Its platform does not exist, so any use of it would end the command."""
    monkeypatch.setattr(cluster, "enable_persistent_cache", lambda: None)
    plan = tmp_path / "plan.toml"
    plan.write_text(AS_TOML)
    with two_workers(tmp_path, processes=False) as dask:
        flags = ["--out", tmp_path / "study", "--scheduler", dask.scheduler_address]
        done = subprocess.run(
            [sys.executable, "-m", "ecppo", "study", plan, *flags],
            env=os.environ | {"JAX_PLATFORMS": "accelerator"},
            capture_output=True,
            text=True,
            timeout=900,
        )
    assert done.returncode == 0, done.stderr
    assert_matches(tmp_path / "study", direct)


def test_curves_alone_skip_finished_seeds_and_take_more(tmp_path, direct, trained):
    study(tmp_path, {"seed": 1, "seeds": 1})
    shutil.rmtree(tmp_path / "runs")
    trained.clear()
    study(tmp_path, {"seeds": 3}, block=3)
    assert trained == [f"{agent} on {ENV}, seed {seed}" for agent in CLIPS for seed in (0, 2)]
    assert_matches(tmp_path, direct, seeds=3)

    trained.clear()
    study(tmp_path, {"chunk_updates": 2})
    assert trained == []
    assert_matches(tmp_path, direct, seeds=3)
    record = StudyFolder(tmp_path).read_all()[0].records[0]
    assert record["versions"]["jax"] == jax.__version__
    assert record["backend"] == direct["ppo-c0.4"].backend


def test_each_seed_leaves_the_policy_that_it_ended_with(tmp_path, direct, trained):
    study(tmp_path / "first", {"seeds": 3}, block=2)
    out = (tmp_path / "first").rename(tmp_path / "moved")
    assert not list(out.glob("runs/*/*/*"))
    boards, seen = np.eye(50).reshape(50, 10, 5), set()
    for cell in ecppo.read_study(out):
        place = out / "policies" / ENV / cell.agent
        assert cell.policies == {seed: place / f"seed-{seed}.npz" for seed in range(3)}
        for seed, path in cell.policies.items():
            kept, expected = ecppo.load(path), direct[cell.agent].policy(seed)
            np.testing.assert_array_equal(kept.log_prob(boards, 0), expected.log_prob(boards, 0))
            seen.add(float(kept.log_prob(boards, 0).sum()))
    assert len(seen) == 6


def test_an_evaluated_seed_leaves_its_best_policy_too(tmp_path, trained):
    study(tmp_path, {"agents": ["ppo"], "seeds": 6, "eval_every": 1}, block=6, keep_runs=True)
    run, place = tmp_path / "runs" / ENV / "ppo/seeds-0-5", tmp_path / "policies" / ENV / "ppo"

    def chances(policy):
        return policy.log_prob(np.eye(50).reshape(50, 10, 5), 0).tolist()

    kept = [chances(ecppo.load(place / f"seed-{seed}-best.npz")) for seed in range(6)]
    assert kept == [chances(ecppo.load(run, seed, best=True)) for seed in range(6)]
    assert any(kept[s] != chances(ecppo.load(place / f"seed-{s}.npz")) for s in range(6))


def test_a_plan_or_a_flag_declines_the_policies(tmp_path, trained):
    def kept():
        return [list(cell.policies) for cell in ecppo.read_study(out)]

    out, plan = tmp_path / "study", tmp_path / "plan.toml"
    study(out, {"seeds": 1, "agents": {"ppo-c0.01": {}, "ppo-c0.4": {"keep_policies": False}}})
    assert kept() == [[0], []]
    plan.write_text(AS_TOML)
    assert main(["study", str(plan), "--out", str(out), "--no-keep-policies"]) == 0
    plan.write_text(AS_TOML + "keep_policies = false")
    assert main(["study", str(plan), "--out", str(out), "--seeds", "3"]) == 0
    assert kept() == [[0], []]
    study(out, {"seeds": 4, "keep_policies": False}, keep_policies=True)
    assert kept() == [[0, 3], [3]]

    shutil.rmtree(out / "curves")
    study(out, {"seeds": 1, "gamma": 0.5}, keep_policies=False)
    assert kept() == [[], []]  # The earlier seed 0 does not pass for this one.


def test_a_run_stays_until_its_policy_is_saved(tmp_path, trained):
    plan = {"agents": ["ppo"], "seeds": 1}
    with StudyFolder(tmp_path).writing():
        (tmp_path / "policies").write_text("in the way")
    [failure] = study(tmp_path, plan)
    assert "policies" in failure and list(tmp_path.glob("runs/*/*/*/checkpoint.npz"))
    (tmp_path / "policies").unlink()
    assert study(tmp_path, plan) == []
    assert ecppo.load(ecppo.read_study(tmp_path)[0].policies[0]).config.env == ENV


def test_a_run_in_progress_guards_its_settings_too(tmp_path, trained):
    study(tmp_path, {"seeds": 1}, keep_runs=True)
    shutil.rmtree(tmp_path / "curves")
    with pytest.raises(ecppo.UsageError, match=r"gamma = 0\.99, not 0\.5.*seeds-0-0"):
        study(tmp_path, {"gamma": 0.5})


def test_kept_blocks_are_ordinary_runs(tmp_path, direct, trained):
    study(tmp_path, {"seeds": 3}, block=2, keep_runs=True)
    assert_matches(tmp_path, direct, seeds=3)
    runs = sorted(tmp_path.glob("runs/*/ppo-c0.4/*"))
    results = [ecppo.resume(run, progress=False) for run in runs]
    assert [(run.seeds, run.config.workers) for run in results] == [((0, 1), 1), ((2,), 1)]


def test_a_failed_cell_is_reported_and_tried_again(tmp_path, direct, trained, monkeypatch):
    train = units.train_or_resume

    def broken(config, *arguments, **options):
        if config.clip == 0.01:
            raise MemoryError("no room")
        return train(config, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(units, "train_or_resume", broken)
        failures = study(tmp_path)
    assert len(failures) == SEEDS
    assert all("ppo-c0.01" in line and "MemoryError: no room" in line for line in failures)
    assert [cell.agent for cell in StudyFolder(tmp_path).read_all()] == ["ppo-c0.4"]
    assert "Traceback" in next(tmp_path.rglob("*.error.txt")).read_text()
    assert study(tmp_path) == []
    assert_matches(tmp_path, direct)
    assert not list(tmp_path.rglob("*.error.txt"))


@pytest.mark.filterwarnings("ignore:seed . met a NaN")
def test_diverged_seeds_are_named_and_not_trained_again(tmp_path, trained):
    plan = {"agents": ["ppo"], "learning_rate": 1e37}
    failures = study(tmp_path, plan)
    assert len(failures) == SEEDS and all("non-finite at update" in line for line in failures)
    assert StudyFolder(tmp_path).read(ENV, "ppo").metrics["last_return"].shape == (SEEDS, UPDATES)
    assert not list(tmp_path.glob("policies/*/*/*"))
    trained.clear()
    assert study(tmp_path, plan) == failures
    assert trained == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gamma": 0.9}, "gamma = 0.99, not 0.9"),
        ({"steps": 6400}, "steps = 384, not 6400"),
        ({"env_args": {"rows": 5}}, "env_args"),
        ({"envs": ["CartPole-v1"], "agents": {"ppo-c0.4": {"clip": 0.3}}}, "clip = 0.4, not 0.3"),
    ],
)
def test_changed_settings_are_refused(tmp_path, trained, changes, message):
    study(tmp_path, {"seeds": 1})
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(ecppo.UsageError, match=message):
        study(tmp_path, changes)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_missing_mnist_stops_the_study_before_any_training(tmp_path, trained):
    envs = {ENV: {}, "MNISTBandit-bsuite": {"env_args": {"data_dir": str(tmp_path)}}}
    with pytest.raises(ecppo.UsageError, match="train-images-idx3-ubyte"):
        study(tmp_path / "study", {"envs": envs})
    assert trained == []


def test_folders_of_others_are_left_alone(tmp_path, trained):
    (tmp_path / "theirs/runs").mkdir(parents=True)
    with pytest.raises(ecppo.UsageError, match="choose another folder"):
        study(tmp_path / "theirs")
    assert list((tmp_path / "theirs").iterdir()) == [tmp_path / "theirs/runs"]

    study(tmp_path / "busy", {"seeds": 1})
    lock = filelock.FileLock(tmp_path / "busy/runs/.lock")
    with lock, pytest.raises(ecppo.UsageError, match="a study is running"):
        study(tmp_path / "busy")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--envs"),
        (["--envs", "Cartpol-v1"], "CartPole-v1"),
        (["--envs", ENV, "--agents", "lapalce"], "laplace"),
        (["--envs", ENV, "--seeds", "0"], "seeds must be"),
        (["--envs", ENV, "--workers", "0"], "workers must be"),
        (["--envs", ENV, "--block", "0"], "block must be"),
        (["--envs", ENV, "--scheduler", "tcp://127.0.0.1:port"], "no Dask scheduler"),
        (["no-such-plan.toml"], "cannot read"),
    ],
)
def test_bad_flags_exit_with_2_and_write_nothing(tmp_path, capsys, flags, message):
    assert main(["study", *flags, "--out", str(tmp_path / "study")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("plan", "options", "message"),
    [
        ([ENV], {}, "plan must be"),
        (PLAN, {"envs": ENV}, "envs must be a list"),
        (PLAN | {"keep_policies": "no"}, {}, "keep_policies must be true or false"),
        (PLAN, {"sedes": 2}, "Did you mean seeds"),
    ],
)
def test_bad_arguments_are_named(tmp_path, plan, options, message):
    with pytest.raises(ecppo.UsageError, match=message):
        run_study(plan, tmp_path, **options)


def test_workers_keep_to_a_program_and_finish_environments_in_order(tmp_path):
    agents = ["ppo-c0.1", "ensemble", "ppo-c0.4"]
    cells = make_plan({"envs": ["CartPole-v1", ENV], "agents": agents, "seeds": 2})
    folder = StudyFolder(tmp_path)
    with folder.writing():
        queue = local._Queue(pending_units(cells, folder, block=1))
    programs, taken = ["", ""], [[], []]
    for worker in (0, 1, 0, 1, 0, 1, 0, 1):
        unit = queue.take(programs[worker], programs)
        programs[worker] = unit.program
        taken[worker].append((unit.cell.env, unit.cell.agent))
    first = "CartPole-v1"
    assert taken[0] == [*[(first, "ppo-c0.1")] * 2, (first, "ppo-c0.4"), (ENV, "ppo-c0.1")]
    assert taken[1] == [*[(first, "ensemble")] * 2, (first, "ppo-c0.4"), (ENV, "ensemble")]

"""Containers, forks, workers that hang, and the cache of compiled programs."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import proclimits
import pytest
from probes import HostCounter, random_policy
from proclimits import _cgroup

import ecppo
from ecppo.agents.building import build_agent
from ecppo.agents.configuration import make_config
from ecppo.config.parts import Parts
from ecppo.envs.base import EnvOptions
from ecppo.envs.make import make_environment
from ecppo.kernels.rows import Batch
from ecppo.study import local
from ecppo.study.environments import Environments
from ecppo.study.plan import make_plan
from ecppo.study.units import Unit
from ecppo.study.workers import worker_count
from ecppo.training import layout
from ecppo.training.cache import drop_unreadable_entries
from ecppo.training.capacity import available_bytes, bytes_needed
from ecppo.training.interrupts import deferred_interrupts

GB = 10**9
# The limits are on the job, and the process is in a step below it, as under SLURM.
VERSIONS = {
    1: (
        "2:cpu:/job/step\n1:memory:/job/step\n",
        {"cpu": "cgroup cgroup rw,cpu", "memory": "cgroup cgroup rw,memory"},
        {"cpu/{}/cpu.cfs_quota_us": (400_000, -1), "cpu/{}/cpu.cfs_period_us": (100_000,) * 2}
        | {"memory/{}/memory.limit_in_bytes": (2 * GB, 2**63 - 4096)}
        | {"memory/{}/memory.usage_in_bytes": (0, 0)}
        | {"memory/{}/memory.stat": ("total_inactive_file 0",) * 2},
    ),
    2: (
        "0::/job/step\n",
        {"all": "cgroup2 cgroup2 rw"},
        {"all/{}/cpu.max": ("400000 100000", "max 100000"), "all/{}/memory.max": (2 * GB, "max")}
        | {"all/{}/memory.current": (0, 0), "all/{}/memory.stat": ("inactive_file 0",) * 2},
    ),
}


@pytest.fixture(params=VERSIONS)
def in_a_container(request, tmp_path, monkeypatch):
    """4 of 96 cores and 2 GB, in files as the kernel writes them."""
    groups, mounts, files = VERSIONS[request.param]
    for pattern, contents in files.items():
        for level, content in zip(("job", "job/step"), contents, strict=True):
            path = tmp_path / pattern.format(level)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
    table = "".join(f"1 1 0:1 / {tmp_path / name} rw - {kind}\n" for name, kind in mounts.items())
    texts = {
        "_PROC_SELF_CGROUP": groups,
        "_PROC_SELF_MOUNTINFO": table,
        "_SYS_CPU_ONLINE": "0-95\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(_cgroup, name, tmp_path / name)
    monkeypatch.setattr(layout, "available_cores", lambda: range(96))
    proclimits.clear_cache()
    yield
    proclimits.clear_cache()


def test_a_containers_limits_hold_for_a_run_and_for_a_studys_workers_together(in_a_container):
    assert layout.plan_layout(20).threads == 4 and available_bytes() == 2 * GB

    def workers(asked=None, **settings):
        [cell] = make_plan({"envs": ["probes:HostCounter"], "agents": ["ppo"]} | sizes | settings)
        units = [Unit(cell, range(seed, seed + 1), Path(), Path()) for seed in range(8)]
        return worker_count(units, Environments(), asked)

    sizes = {"num_envs": 8, "rollout_steps": 8, "minibatches": 1}
    assert workers(hidden=[8]) == 4
    with pytest.warns(
        UserWarning, match="4 workers need at least 3.6 GB.* 2.0, so the study uses 2"
    ):
        assert workers(hidden=[4000, 4000]) == 2
    with pytest.raises(ecppo.UsageError, match="lower workers to 2"):
        workers(3, hidden=[4000, 4000])


def test_the_estimate_counts_the_history_that_scouts_keep():
    spaces = make_environment("Breakout-MinAtar", EnvOptions()).spaces

    def estimate(agent):
        config = make_config({"env": "object:", "agent": agent, "num_envs": 64, "rollout_steps": 8})
        return sum(bytes_needed(build_agent(config, Parts(), spaces)).values())

    history = 256 * 64 * 400 * 4
    assert history < estimate("optimistic") - estimate("ensemble") < 1.3 * history


def test_the_estimate_of_laplaces_draws_is_near_what_xla_plans():
    sizes = {"num_envs": 64, "rollout_steps": 32, "hidden": (32, 32), "time_limits": "terminal"}
    settings = {"agent": "laplace", "laplace_draws": 500, "backend": "reference"}
    spaces = make_environment(HostCounter, EnvOptions()).spaces
    agent = build_agent(make_config({"env": "object:"} | sizes | settings), Parts(), spaces)
    values = jax.jit(lambda weights, rows: agent._model.values(weights, Batch.of(rows)))
    compiled = values.lower(agent.weight_shapes, np.zeros((64 * 33, 1), "f4")).compile()
    planned = compiled.memory_analysis().temp_size_in_bytes
    assert planned / 4 < sum(bytes_needed(agent).values()) < 1.1 * planned


INHERITED = []


def attempt(policy, what):
    policy = policy or INHERITED[0]
    try:
        if what == "train":
            ecppo.train(HostCounter)
        return int(policy.act(np.zeros((7, 1) if what == "compile" else 1)))
    except ecppo.UsageError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_acts_as_before_or_is_told_to_spawn():
    policy = random_policy(HostCounter.observation_space, HostCounter.action_space)
    expected = attempt(policy, "act")
    with multiprocessing.get_context("fork").Pool(1, INHERITED.append, [policy]) as pool:
        assert pool.apply_async(attempt, [None, "act"]).get(20) == expected
        for sent, what in ((None, "compile"), (None, "train"), (policy, "act")):
            assert "spawn" in pool.apply_async(attempt, [sent, what]).get(20)


@pytest.mark.slow
def test_closing_does_not_wait_for_an_environments_process_that_hangs(tmp_path):
    class Hanging(HostCounter):
        def step(self, action):
            if os.getpid() != parent:
                (tmp_path / "hanging").touch()
                time.sleep(600)
            return super().step(action)

    def step():
        with pytest.raises(ecppo.UsageError, match="died"):
            pool.step(np.full(2, 5), seeds)

    parent, seeds = os.getpid(), np.arange(2)
    pool = make_environment(Hanging, EnvOptions(processes=2)).open_pool(seeds)
    pool.reset(seeds)
    (stepping := threading.Thread(target=step)).start()
    while stepping.is_alive() and not (tmp_path / "hanging").exists():
        time.sleep(0.01)
    started = time.monotonic()
    pool.close()
    stepping.join()
    assert time.monotonic() - started < 5


def test_the_first_ctrl_c_is_answered_at_once(capfd):
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        signal.raise_signal(signal.SIGINT)
        assert "Ctrl-C again stops at once" in capfd.readouterr().err


def test_a_second_ctrl_c_ends_a_studys_workers_that_hang(capsys):
    workers = [object.__new__(local._Worker) for _ in range(2)]
    for worker in workers:
        worker.unit, worker.connection, worker.process = "a unit", mock.Mock(), mock.Mock()
    workers[0].process.join.side_effect = [KeyboardInterrupt, None, None]
    with pytest.raises(KeyboardInterrupt):
        local._stop(workers)
    assert "Ctrl-C stops them at once" in capsys.readouterr().err
    assert all(worker.process.kill.called for worker in workers)


def test_a_truncated_compiled_program_is_replaced():
    def compile_again():
        def cached_for_a_test(x):
            return 3 * x

        assert jax.jit(cached_for_a_test)(np.float32(2)) == 6

    folder, name = (
        Path(jax.config.jax_compilation_cache_dir),
        "jax_persistent_cache_min_compile_time_secs",
    )
    least = jax.config.values[name]
    jax.config.update(name, 0)
    try:
        compile_again()
        [entry] = folder.glob("jit_cached_for_a_test-*")
        entry.write_bytes(entry.read_bytes()[:50])
        with pytest.warns(UserWarning, match="Error reading"):
            compile_again()
        with warnings.catch_warnings():
            drop_unreadable_entries(folder)
            compile_again()
        with warnings.catch_warnings(action="error"):
            compile_again()
        assert entry.stat().st_size > 50
    finally:
        jax.config.update(name, least)

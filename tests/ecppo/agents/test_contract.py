"""What the host may expect of every agent, and that it expects nothing more."""

import functools
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import hill_climber
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hill_climber import HillClimber
from probes import TINY_BATCH, assert_same_bits, tiny

import ecppo
from ecppo.agents.building import build_agent
from ecppo.agents.configuration import agents_with, make_config
from ecppo.agents.contract import trace_contract
from ecppo.agents.registry import AGENTS
from ecppo.cli import main
from ecppo.config.parts import Parts
from ecppo.config.settings import env_options
from ecppo.core.arrays import from_arrays, to_arrays
from ecppo.envs.make import make_environment
from ecppo.learning.state import must_be_finite
from ecppo.plugins import require_same_arrays

KEY = jax.random.key(0)
COUNT = itertools.count()
CLIMBER = "hill_climber:HillClimber"
CASES = {name: {"agent": name} for name in [*AGENTS, CLIMBER]}
CASES |= {
    f"{name}-gru-cnn": {"agent": name, "memory": "gru", "network": "cnn"}
    for name in agents_with("memory")
}
CASES["sac"]["env"] = "Pendulum-v1"
CASES["dqn-cnn"] = {"agent": "dqn", "network": "cnn"}


@functools.cache
def agent_and_env(case):
    config = make_config(tiny(**{"env": "Catch"} | CASES[case]))
    env = make_environment(config.env, env_options(config))
    return build_agent(config, Parts(), env.spaces), env


@pytest.mark.parametrize("case", CASES)
def test_every_agent_passes_the_trace_that_users_agents_must(case):
    trace_contract(*agent_and_env(case))


def broken(**methods):
    """The hill climber, with a function applied to what some of its methods return."""

    def changed(name, change):
        return lambda self, *arguments: change(getattr(HillClimber, name)(self, *arguments))

    return type("Broken", (HillClimber,), {n: changed(n, f) for n, f in methods.items()})


def without(metrics, name):
    return {other: value for other, value in metrics.items() if other != name}


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (dict, "must be a subclass of ecppo.Agent"),
        (type("Empty", (ecppo.Agent,), {}), "must define act, init_weights, update or learn"),
        (broken(init=tuple), "init must give an ecppo.State, not a tuple"),
        (broken(update=lambda r: r[0]), r"must return \(state, metrics\)"),
        (broken(update=lambda r: (r[0]._replace(learner=0), r[1])), "learner is float32.*int32"),
        (broken(update=lambda r: (r[0], without(r[1], "episodes"))), "must report episodes"),
        (broken(update=lambda r: (r[0], r[1] | {"=SUM(A1)": 0.0})), "cannot name a metric"),
        (broken(update=lambda r: (r[0], r[1] | {"step": 0.0})), "cannot name a metric"),
        (broken(update=lambda r: (r[0], r[1] | {"all": r[0].observations})), "must be a scalar"),
        (broken(update=lambda r: r if r[1]["kept"] else None), "test_contract.py.*jnp.where"),
        (broken(values=lambda r: (r[0], r[1].T)), r"shapes \[4\] and \[4, draws\]"),
    ],
)
def test_a_broken_agent_is_refused_before_it_is_compiled(agent, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.train("CartPole-v1", agent=agent, num_envs=4, rollout_steps=16)


class Crowd(HillClimber):
    def act(self, weights, memory, observations, mask, key):
        return jnp.int32(observations[:, 0] > observations[:, 0].mean()), memory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (broken(update=lambda r: (r[0]._replace(update=r[0].update - 1), r[1])), "rise by 1"),
        (broken(update=lambda r: (r[0], r[1] | {"loss": jnp.nan})), "loss is nan"),
        (
            broken(update=lambda r: (r[0]._replace(learner=jnp.float32(next(COUNT))), r[1])),
            "another learner",
        ),
        (Crowd, "its own observation alone"),
    ],
)
def test_check_agent_finds_what_only_running_shows(agent, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.check_agent(agent)


@pytest.mark.slow
# A torso is slow to compile. These two have all the parts that the others have.
@pytest.mark.parametrize(
    "case", [*AGENTS, CLIMBER, "dqn-cnn", "laplace-gru-cnn", "optimistic-gru-cnn"]
)
def test_updates_are_pure_and_acting_needs_only_the_weights(case):
    agent, env = agent_and_env(case)
    update = jax.jit(lambda state: agent.update(env, state, 4.0))
    first = jax.jit(functools.partial(agent.init, env))(KEY)
    state, metrics = update(first)
    again, _ = update(from_arrays(to_arrays(first), first))
    np.testing.assert_equal(to_arrays(again), to_arrays(state))
    assert state.update == 1 and all(
        np.isfinite(metrics[name]) for name in filter(must_be_finite, metrics)
    )
    before, after = to_arrays(first.weights), to_arrays(state.weights)
    assert any((before[name] != after[name]).any() for name in before)

    @jax.jit
    def answers(observations):
        memory = agent.initial_memory(len(observations))
        actions, later = agent.act(state.weights, memory, observations, None, None)
        assert jax.tree.structure(later) == jax.tree.structure(memory)
        return actions, *agent.values(state.weights, memory, observations)

    (actions, mean, draws), alone = answers(state.observations), answers(state.observations[2:3])
    assert actions.shape[:1] == mean.shape == draws.shape[:1] == (4,)
    np.testing.assert_allclose(actions[2:3], alone[0], atol=1e-5)
    np.testing.assert_allclose(draws[2:3], alone[2], atol=1e-5)

    fresh = agent.restart_episodes(state, first.observations, None)
    require_same_arrays(state, fresh, "the state", "update", "restart_episodes")
    np.testing.assert_array_equal(fresh.observations, first.observations)
    np.testing.assert_equal(to_arrays(fresh.weights), after)


KILLED = """
import os, signal, sys, ecppo
def kill(run):
    if run.updates_done == 5:
        os.kill(os.getpid(), signal.SIGKILL)
ecppo.train(out=sys.argv[1], callback=kill, **{settings})
"""


@pytest.mark.slow
def test_the_host_trains_kills_resumes_and_evaluates_an_agent_that_is_not_ppo(tmp_path, capsys):
    settings = tiny(env="CartPole-v1", agent=CLIMBER, rollout_steps=256)
    settings |= {"steps": 40 * 16 * TINY_BATCH, "seeds": 2, "eval_every": 10, "eval_episodes": 4}
    settings |= {"chunk_updates": 1, "checkpoint_seconds": 0}
    run, whole = tmp_path / "run", tmp_path / "whole"
    killed = subprocess.run(
        [sys.executable, "-c", KILLED.format(settings=settings), run],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(Path(hill_climber.__file__).parent)},
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    assert main(["resume", str(run)]) == 0
    result = ecppo.train(out=whole, progress=False, **settings)
    assert_same_bits(run, whole)
    assert list(result.metrics) == ["episode_return", "last_return", "episodes", "kept"]
    capsys.readouterr()
    assert main(["eval", str(run), "--json", "--episodes", "8"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] > 100  # Random play scores 22.
    with pytest.raises(ecppo.UsageError, match="HillClimber cannot be exported"):
        result.policy().save(tmp_path / "policy.onnx")

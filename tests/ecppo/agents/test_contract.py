"""What the host may expect of every agent, and that it expects nothing more."""

import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import hill_climber
import jax
import numpy as np
import pytest
from probes import TINY, TINY_BATCH, assert_same_bits

import ecppo
from ecppo.agents.episodes import EPISODE_METRICS
from ecppo.agents.registry import build_agent, with_rates
from ecppo.cli import main
from ecppo.config.parts import Parts
from ecppo.config.presets import AGENTS
from ecppo.config.reading import make_config
from ecppo.config.settings import RATES, env_options
from ecppo.envs.make import make_environment
from ecppo.plugins import require_same_arrays
from ecppo.store.arrays import from_arrays, to_arrays

KEY = jax.random.key(0)
CASES = {name: {"agent": name} for name in [*AGENTS, "hill-climber"]}
CASES |= {f"{name}-gru-cnn": {"agent": name, "memory": "gru", "network": "cnn"} for name in AGENTS}
every_agent = pytest.mark.parametrize("case", CASES)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(AGENTS, "hill-climber", hill_climber.PRESET)


@functools.cache
def agent_and_env(case):
    config = make_config({"env": "Catch", **TINY, **CASES[case]})
    env = make_environment(config.env, env_options(config))
    return build_agent(config, Parts(), env.spaces), env


@every_agent
def test_an_update_keeps_the_states_layout_and_reports_what_it_declared(case):
    agent, env = agent_and_env(case)
    rates = {name: value for name in RATES if (value := getattr(agent.config, name)) is not None}
    first = jax.eval_shape(lambda rates: with_rates(agent, rates).init(env, KEY), rates)
    second, metrics = jax.eval_shape(
        lambda state, rates, budget: with_rates(agent, rates).update(env, state, budget),
        first,
        rates,
        4.0,
    )
    require_same_arrays(first, second, "the state", "init", "update")
    require_same_arrays(
        first.weights, jax.eval_shape(agent.init_weights, KEY), "weights", "init", "init_weights"
    )
    names = agent.metric_names(agent.config)
    assert sorted(names) == sorted(metrics) and {*EPISODE_METRICS, *agent.must_be_finite} <= {
        *names
    }
    assert all(value.shape == () for value in metrics.values())


@pytest.mark.slow
# A torso is slow to compile. These two have all the parts that the others have.
@pytest.mark.parametrize("case", [*AGENTS, "hill-climber", "laplace-gru-cnn", "optimistic-gru-cnn"])
def test_updates_are_pure_and_acting_needs_only_the_weights(case):
    agent, env = agent_and_env(case)
    update = jax.jit(lambda state: agent.update(env, state, 4.0))
    first = jax.jit(functools.partial(agent.init, env))(KEY)
    state, metrics = update(first)
    again, _ = update(from_arrays(to_arrays(first), first))
    np.testing.assert_equal(to_arrays(again), to_arrays(state))
    assert state.update == 1 and all(np.isfinite(metrics[name]) for name in agent.must_be_finite)
    before, after = to_arrays(first.weights), to_arrays(state.weights)
    assert any((before[name] != after[name]).any() for name in before)

    @jax.jit
    def answers(observations):
        memory = agent.initial_memory(len(observations))
        actions, later = agent.act(state.weights, memory, observations, None, None)
        assert jax.tree.structure(later) == jax.tree.structure(memory)
        return actions, *agent.values(state.weights, memory, observations)

    (actions, mean, draws), alone = answers(state.observations), answers(state.observations[2:3])
    assert actions.shape == mean.shape == draws.shape[1:] == (4,) and actions[2] == alone[0]
    np.testing.assert_allclose(draws[:, 2:3], alone[2], atol=1e-5)

    fresh = agent.restart_episodes(state, first.observations, None)
    require_same_arrays(state, fresh, "the state", "update", "restart_episodes")
    np.testing.assert_array_equal(fresh.observations, first.observations)
    np.testing.assert_equal(to_arrays(fresh.weights), after)


KILLED = """
import os, signal, sys, ecppo, hill_climber
from ecppo.config.presets import AGENTS
AGENTS["hill-climber"] = hill_climber.PRESET
def kill(run):
    if run.updates_done == 5:
        os.kill(os.getpid(), signal.SIGKILL)
ecppo.train(out=sys.argv[1], callback=kill, **{settings})
"""


@pytest.mark.slow
def test_the_host_trains_kills_resumes_and_evaluates_an_agent_that_is_not_ppo(tmp_path, capsys):
    settings = {"env": "CartPole-v1", "agent": "hill-climber", **TINY, "rollout_steps": 256}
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
    assert list(result.metrics) == ["kept", *EPISODE_METRICS]
    capsys.readouterr()
    assert main(["eval", str(run), "--json", "--episodes", "8"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] > 100  # Random play scores 22.
    with pytest.raises(ecppo.UsageError, match="hill-climber cannot be exported"):
        result.policy().save(tmp_path / "policy.onnx")

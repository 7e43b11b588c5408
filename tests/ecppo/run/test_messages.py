"""A healthy run prints nothing that reads like a fault, and advice says what was observed."""

import re

import jax
import jax.numpy as jnp
import pytest
from gymnax.environments import spaces
from probes import TINY, TINY_BATCH, Counter, SometimesNaN

import ecppo
from ecppo.kernels import backend
from ecppo.learning.plan import loading_advice

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FAULT = re.compile(r"reference|warn|error|fail|\bnot\b|cannot", re.IGNORECASE)


class Target(Counter):
    """It shows x in ±1, and pays -(a - x)² in episodes of one step."""

    def __init__(self, bound):
        self.bound = bound

    def action_space(self, params):
        return spaces.Box(-self.bound, self.bound, (1,))

    def reset(self, key, params):
        x = jax.random.uniform(key, (1,), minval=-1)
        return x, x

    def step(self, key, x, action, params):
        reward = -jnp.sum((action - x) ** 2)
        return *self.reset(key, params), reward, True, False, {"final_observation": x}


class Effort(Target):
    """It only ever charges for acting."""

    def step(self, key, x, action, params):
        return super().step(key, 0 * x, action, params)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ensemble", "laplace"])
def test_a_default_run_that_solves_catch_says_nothing_amiss(agent, capsys):
    assert ecppo.train("Catch-bsuite", agent=agent, steps=200_000).recent_return() > 0.9
    assert not FAULT.search(capsys.readouterr().err)


def test_nor_does_a_gymnasium_environment(capsys):
    ecppo.train("gymnasium:CartPole-v1", steps=4 * TINY_BATCH, eval_every=2, **TINY)
    said = capsys.readouterr().err
    assert "update 4/4" in said and not FAULT.search(said)


def test_kernels_that_were_never_installed_are_no_fault(monkeypatch):
    missing = "ModuleNotFoundError: No module named 'ecppo_kernels'"
    monkeypatch.setattr(backend, "_register", lambda *_: missing)
    assert "pip install" in (advice := loading_advice("auto")) and not FAULT.search(advice)
    assert loading_advice("reference") is None
    monkeypatch.setattr(backend, "_register", lambda *_: "ImportError: undefined symbol")
    assert "undefined symbol" in loading_advice("auto")


@pytest.mark.slow
def test_placeholder_bounds_are_named_and_the_remedy_works():
    settings = {"agent": "ppo", "steps": 150_000, "progress": False}
    with pytest.warns(UserWarning, match="actions' scale.* -100 to 100.*--no-scale-act") as said:
        stalled = ecppo.train(Target(100.0), **settings)
    last = stalled.metrics["episode_return"][0, -1]
    assert len(said) == 1 and f"a return of {last:.4g}," in str(said[0].message) and last < -1
    assert ecppo.train(Target(100.0), scale_actions=False, **settings).recent_return() > -0.01


@pytest.mark.slow
def test_a_task_whose_best_return_is_0_is_told_from_learning_to_do_nothing():
    settings = {"agent": "ppo", "steps": 150_000, "progress": False}
    assert ecppo.train(Target(1.0), **settings).recent_return() > -0.005
    with pytest.warns(UserWarning, match="but costs.*acts alike"):
        ecppo.train(Effort(1.0), **settings)


def broken_reward(trajectory):
    return jnp.nan * trajectory.rewards


def broken_loss(minibatch, outputs):
    return jnp.nan * outputs.values.mean()


def broken_gradient(minibatch, outputs):
    return jnp.sqrt(0 * outputs.values.mean())


def sound_loss(minibatch, outputs):
    return jnp.mean(minibatch.returns * outputs.values)


def sound_reward(trajectory):
    return 0.1 * trajectory.rewards


@pytest.mark.parametrize(
    ("env", "parts", "culprit"),
    [
        (Counter, {"extra_loss": broken_loss}, "the extra_loss object:broken_loss"),
        (Counter, {"extra_loss": broken_gradient}, "the extra_loss .* or its gradient"),
        (
            Counter,
            {"intrinsic_reward": broken_reward, "extra_loss": sound_loss},
            "the intrinsic_reward object:broken_reward",
        ),
        (
            SometimesNaN(0.5),
            {"intrinsic_reward": sound_reward, "extra_loss": sound_loss},
            "the environment's rewards",
        ),
    ],
    ids=["loss", "gradient", "reward", "environment"],
)
def test_a_nan_names_the_part_that_made_it(env, parts, culprit):
    with pytest.warns(UserWarning, match=f"met a NaN.*{culprit}"):
        result = ecppo.train(env, agent="ppo", steps=TINY_BATCH, progress=False, **TINY, **parts)
    assert result.failures == {0: 0}

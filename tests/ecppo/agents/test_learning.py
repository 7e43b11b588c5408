"""Agents learn the right values and actions on probe environments."""

import gymnasium
import jax
import numpy as np
import pytest
from probes import TINY, TINY_BATCH, Aim, HostMatch, Situations

import ecppo

AGENTS = ["ppo", "ensemble", "laplace"]
SMALL = {"num_envs": 16, "rollout_steps": 16, "hidden": (32,), "steps": 256 * 80, "progress": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "time_limits"), [*((agent, "bootstrap") for agent in AGENTS), ("ppo", "terminal")]
)
def test_values_and_actions(agent, time_limits):
    early = []

    def note_first_uncertainty(run):
        if not early:
            early.extend(run.policy().value(np.arange(8))[1].tolist())

    settings = {"time_limits": time_limits, "gamma": 0.5, "chunk_updates": 1, **SMALL}
    run = ecppo.train(Situations, agent=agent, callback=note_first_uncertainty, **settings)
    policy = run.policy()
    values, uncertainty = policy.value(np.arange(8))
    expected = {
        Situations.WIN: 1,
        Situations.LOSE: -1,
        Situations.BEFORE_WIN: 0.5,
        Situations.LAST: 1,
        Situations.PICK_ONE: 1,
        Situations.PICK_ZERO: 1,
        Situations.CUT_OFF: 0.5 if time_limits == "bootstrap" else 0,
        Situations.CUT_OFF_AND_OVER: 0,
    }
    assert dict(enumerate(values.tolist())) == pytest.approx(expected, abs=0.05)
    assert (policy.act(Situations.PICK_ONE), policy.act(Situations.PICK_ZERO)) == (1, 0)
    # Early, since by the end an ensemble's members may agree to the last bit.
    assert not uncertainty.any() if agent == "ppo" else min(early) > 1e-3
    assert agent != "laplace" or uncertainty.all()
    # Laplace's draws stay apart: the weights of inactive units keep their prior's spread.
    assert agent == "laplace" or (uncertainty < 0.05).all()


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_continuous_actions(agent):
    policy = ecppo.train(Aim, agent=agent, normalize_rewards=True, **SMALL).policy()
    np.testing.assert_allclose(policy.act(np.float32([[0], [1], [2]])), 0.7, atol=0.1)
    assert 0 < policy.act(np.zeros((100, 1)), jax.random.key(0)).std() < 0.3


@pytest.mark.slow
def test_gymnasiums_own_cartpole():
    result = ecppo.train("gymnasium:CartPole-v1", num_envs=16, steps=2048 * 15, progress=False)
    assert ecppo.evaluate(result.policy(), episodes=16).mean > 150  # Random play scores 22.
    env = gymnasium.make("CartPole-v1")
    assert env.step(result.policy().act(env.reset(seed=0)[0]))[1] == 1


@pytest.mark.slow
def test_a_loaded_policy_numbers_observations_and_actions_as_the_environment_does(tmp_path):
    ecppo.train(HostMatch, agent="ppo", out=tmp_path, **SMALL | {"steps": 256 * 10})
    assert ecppo.load(tmp_path).act([1, 2, 3]).tolist() == [-1, 0, 1]


@pytest.mark.slow
def test_the_default_agent_solves_cartpole():
    assert ecppo.train("CartPole-v1", seeds=2, steps=300_000, progress=False).recent_return() > 450


@pytest.mark.slow
def test_the_default_agent_swings_the_pendulum_up():
    policy = ecppo.train("Pendulum-v1", steps=200_000, progress=False).policy()
    assert ecppo.evaluate(policy, episodes=200).mean > -250


def train_briefly(**settings):
    return ecppo.train("CartPole-v1", steps=3 * TINY_BATCH, progress=False, **TINY, **settings)


@pytest.mark.slow
def test_an_ensemble_of_one_without_prior_or_phi_is_ppo():
    ppo = train_briefly(agent="ppo")
    ensemble = train_briefly(ensemble_size=1, prior_scale=0, phi_low=1, phi_high=1)
    for name, values in ppo.metrics.items():
        np.testing.assert_allclose(
            ensemble.metrics[name], values, rtol=1e-4, atol=1e-6, err_msg=name
        )


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ensemble", "laplace"])
def test_both_backends_train_alike(agent):
    native, reference = (train_briefly(agent=agent, backend=b) for b in ("auto", "reference"))
    assert (native.backend["objective"], reference.backend["objective"]) == ("native", "reference")
    for name, values in reference.metrics.items():
        np.testing.assert_allclose(native.metrics[name], values, rtol=2e-3, atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_any_critic_combines_with_any_schedule():
    certain = train_briefly(agent="ppo", schedule="sigmoid")
    np.testing.assert_allclose(certain.metrics["clip_scale"], 1.983520, rtol=1e-5)
    fixed = train_briefly(agent="ppo", critic="laplace")
    assert (fixed.metrics["clip_scale"] == 1).all() and (fixed.metrics["uncertainty"] > 0).all()

"""SAC and DQN on probes with known values, and all that the host gives them."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from probes import Aim, Situations, random_policy

import ecppo
from ecppo.agents.building import build_agent
from ecppo.agents.configuration import config_for
from ecppo.config.parts import Parts
from ecppo.core.arrays import to_arrays
from ecppo.envs.base import EnvOptions
from ecppo.envs.make import make_environment

SMALL = {"hidden": (32, 32), "minibatch_size": 64, "progress": False}
ENVS = {"sac": "Pendulum-v1", "dqn": "CartPole-v1"}
ACTIONS = {"sac": spaces.Box(-1, 3, (2,)), "dqn": spaces.Discrete(2, start=3)}
BOX = spaces.Box(-9, 9, (2,))
both = pytest.mark.parametrize("agent", ENVS)


class SmoothSituations(Situations):
    def action_space(self, params):
        return spaces.Box(0.0, 1.0, ())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "time_limits"), [("sac", "bootstrap"), ("dqn", "bootstrap"), ("dqn", "terminal")]
)
def test_each_situation_gets_its_value(agent, time_limits):
    env = Situations if agent == "dqn" else SmoothSituations
    settings = {"agent": agent, "gamma": 0.5, "time_limits": time_limits, **SMALL}
    policy = ecppo.train(env, steps=4000, **settings).policy()
    values = [1, -1, 0.5, 1, 1, 1, 0.5 * (time_limits == "bootstrap"), 0]
    np.testing.assert_allclose(policy.value(np.arange(8)).mean, values, atol=0.12)
    np.testing.assert_allclose(policy.act(np.array([4, 5])), [1, 0], atol=0.06)


@pytest.mark.slow
def test_sac_finds_an_action_inside_its_bounds_and_its_density_integrates_to_1():
    result = ecppo.train(Aim, agent="sac", steps=5000, **SMALL)
    policy, grid = result.policy(), np.linspace(-2, 2, 4001)[1:-1, None]
    np.testing.assert_allclose(policy.act(np.arange(3.0)[:, None]), 0.7, atol=0.1)
    density = np.exp(policy.log_prob([1.0], grid))
    assert density.sum() / 1000 == pytest.approx(1, abs=0.01)
    samples = policy.act(np.ones((4000, 1)), jax.random.key(0))
    assert samples.mean() == pytest.approx(density @ grid[:, 0] / 1000, abs=0.02)
    assert policy.log_prob([1.0], [2.1]) == -np.inf


@pytest.mark.slow
def test_sac_backs_up_three_steps_and_pessimism_only_once_an_episode_has_terminated(tmp_path):
    def losses(**settings):
        """Nothing is learned, so the two updates differ only by their targets."""
        sizes = {"hidden": (16,), "rollout_steps": 16, "steps": 32, "learning_rate": 0}
        learner = ecppo.Learner(BOX, spaces.Box(-1, 1, (6,)), agent="sac", **sizes, **settings)
        seen = np.random.default_rng(0).normal(size=(33, 1, 2))
        for time in range(32):
            learner.act(seen[time])
            learner.observe([1.0], [time == 20], [time == 10], seen[time + 1])
        learner.policy().save(tmp_path / "policy.npz")
        assert ecppo.load(tmp_path / "policy.npz").config.n_step == settings.get("n_step")
        return learner.metrics["value_loss"]

    by_default, plain = losses(), losses(n_step=1, target_pessimism=0)
    longer, longer_and_plain = losses(n_step=3), losses(n_step=3, target_pessimism=0)
    np.testing.assert_allclose(by_default, [plain[0], longer[1]], rtol=1e-5)
    assert longer[0] == longer_and_plain[0] > plain[0]
    assert longer[1] < 0.99 * longer_and_plain[1]  # The targets lay far above the first values.


@pytest.mark.slow
@pytest.mark.parametrize(("actions", "correlation"), [(1, 0.9), (2, 0)])
def test_the_noise_of_a_lone_action_is_correlated(actions, correlation):
    settings = {"hidden": (16,), "num_envs": 2000, "random_steps": 0, "minibatch_size": 1}
    learner = ecppo.Learner(BOX, spaces.Box(-1, 1, (actions,)), agent="sac", **settings)
    seen, no, noises = np.zeros((2000, 2)), np.zeros(2000, bool), []
    for _ in range(3):
        noises.append(np.arctanh(learner.act(seen)[:, 0]))
        learner.observe(no, no, no, seen)
    assert np.corrcoef(noises)[1, 2] == pytest.approx(correlation, abs=0.05)
    assert np.std(noises[2]) == pytest.approx(np.std(noises[0]), rel=0.06)


@pytest.mark.slow
def test_dqn_explores_a_sea_that_chance_crosses_once_in_16_000_episodes():
    settings = {"env_args": {"size": 14}, "agent": "dqn", "steps": 14 * 250, "progress": False}
    assert ecppo.evaluate(ecppo.train("DeepSea-bsuite", **settings).policy(), episodes=2).mean > 0.9


@pytest.mark.slow
@both
def test_a_learner_outlasts_a_glitched_reading_and_a_huge_reward(agent):
    actions = {"sac": spaces.Box(-1, 1, ()), "dqn": spaces.Discrete(2)}[agent]
    learner = ecppo.Learner(BOX, actions, agent=agent, num_envs=10, steps=3200, hidden=(32, 32))
    rng, ended = np.random.default_rng(0), np.ones(10, bool)
    for time in range(320):
        seen = rng.uniform(-1, 1, (10, 2))
        seen[0, 0] *= 1e6 if time == 100 else 1
        rewards = np.float32((learner.act(seen) > 0) == (seen[:, 0] > 0))
        rewards[0] += 1e4 * (time == 150)
        learner.observe(rewards, ended, ~ended, seen)
    seen = rng.uniform(-1, 1, (500, 2))
    assert np.mean((learner.policy().act(seen) > 0) == (seen[:, 0] > 0)) > 0.9


@pytest.mark.slow
def test_dqn_backs_up_only_the_actions_that_are_allowed():
    """Two states alternate, and each allows one action. The reward is 1, so both are worth 2."""
    two, no = spaces.Discrete(2), np.zeros(8, bool)
    learner = ecppo.Learner(
        two, two, agent="dqn", action_mask=True, gamma=0.5, num_envs=8, steps=2048
    )
    for time in range(256):
        states = np.full(8, time % 2)
        assert (learner.act(states, mask=np.eye(2)[states]) == states).all()
        learner.observe(np.ones(8), no, no | (time % 7 == 6), 1 - states)
    np.testing.assert_allclose(learner.policy().value([0, 1], mask=np.eye(2)).mean, 2, rtol=0.03)


@pytest.mark.slow
@both
def test_a_resumed_run_has_the_same_bits_and_its_policy_travels(agent, tmp_path):
    settings = {"agent": agent, "steps": 1500, "seeds": 2, "buffer_size": 400, **SMALL}
    settings |= {"eval_every": 10, "eval_episodes": 2}
    result = ecppo.train(ENVS[agent], out=tmp_path / "whole", **settings)
    stopping = {
        "chunk_updates": 7,
        "checkpoint_seconds": 0,
        "callback": lambda r: r.updates_done > 20,
    }
    assert (
        ecppo.train(ENVS[agent], out=tmp_path / "cut", **stopping, **settings).status == "stopped"
    )
    ecppo.resume(tmp_path / "cut", progress=False)
    with (
        np.load(tmp_path / "whole/checkpoint.npz") as one,
        np.load(tmp_path / "cut/checkpoint.npz") as other,
    ):
        for name in one:
            assert not name.startswith("state/") or one[name].tobytes() == other[name].tobytes(), (
                name
            )
        assert not any("replay/rows" in name for name in one)
    assert (tmp_path / "whole/metrics.csv").read_bytes() == (
        tmp_path / "cut/metrics.csv"
    ).read_bytes()

    policy = result.policy(1)
    policy.save(tmp_path / "policy.npz")
    far = np.full((1, policy._agent.spaces.features), 50.0)
    assert ecppo.load(tmp_path / "policy.npz").familiarity(far) < 0.01
    warm = ecppo.train(
        ENVS[agent], init=policy, learning_rate=0, steps=100, progress=False
    ).policy()
    assert warm.value(far / 100) == policy.value(far / 100)


@pytest.mark.slow
@both
def test_a_learner_goes_on_from_its_file_and_forgets_an_update_that_failed(agent, tmp_path):
    def play(learner, seed, steps, reward=1.0):
        for seen in np.random.default_rng(seed).normal(size=(steps, 1, 2)):
            learner.act(seen)
            learner.observe([reward * seen[0, 0]], [True], [False], seen)

    learner = ecppo.Learner(BOX, ACTIONS[agent], agent=agent, hidden=(16,))
    play(learner, 0, 130)
    learner.save(tmp_path / "learner.npz")
    assert (tmp_path / "learner.npz").stat().st_size < 1e6
    again = ecppo.Learner.load(tmp_path / "learner.npz")
    for each in (learner, again):
        play(each, 1, 70)
    np.testing.assert_equal(to_arrays(again._stored()), to_arrays(learner._stored()))

    healthy = again._state
    again._state = healthy._replace(
        weights=jax.tree.map(
            lambda x: x * jnp.nan if x.dtype == "f4" and x.ndim > 1 else x, healthy.weights
        )
    )
    with pytest.raises(ecppo.UsageError, match="was not kept"):
        play(again, 2, 50, reward=-5.0)
    again._state = again._state._replace(weights=healthy.weights)
    for each in (learner, again):
        each.restart()
        play(each, 3, 50)
    np.testing.assert_equal(to_arrays(again._state.weights), to_arrays(learner._state.weights))


class Rig(gymnasium.Env):
    observation_space, action_space, made = BOX, ACTIONS["sac"], 0

    def __init__(self):
        Rig.made += 1

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, "f4"), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time, 0]), 1.0, False, self.time == 5, {}


@pytest.mark.slow
def test_training_and_its_evaluations_need_one_instance():
    Rig.made = 0
    result = ecppo.train(Rig, agent="sac", steps=400, eval_every=4, **SMALL)
    assert Rig.made == 1 and (result.evaluations[8] == 5).all()


@pytest.mark.parametrize(
    ("agent", "observations", "settings"),
    [
        ("sac", BOX, {}),
        ("dqn", BOX, {"action_mask": True}),
        ("dqn", spaces.Box(0, 255, (6, 6, 2), np.uint8), {"network": "cnn"}),
    ],
)
def test_onnx_gives_the_actions_and_values(agent, observations, settings, tmp_path):
    policy = random_policy(observations, ACTIONS[agent], by_fan_in=True, agent=agent, **settings)
    policy.save(tmp_path / "policy.onnx", with_value=True)
    observations.seed(0)
    seen = np.stack([observations.sample() for _ in range(40)])
    mask = (
        {"mask": np.array([[1, 0], [1, 1], [0, 1], [1, 1]] * 10, bool)}
        if policy.config.action_mask
        else {}
    )
    feed = {"observation": np.float32(seen).reshape(40, -1), **mask}
    actions, *value = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feed)
    np.testing.assert_allclose(actions, policy.act(seen, **mask), atol=1e-4)
    np.testing.assert_allclose(value, policy.value(seen, **mask), rtol=1e-3, atol=1e-4)


def test_a_million_transitions_of_breakout_take_under_half_a_gigabyte():
    env = make_environment("Breakout-MinAtar", EnvOptions(num_envs=1))
    config = config_for({"env": "Breakout-MinAtar", "agent": "dqn", "steps": 1e6}, env)
    needs = build_agent(config, Parts(), env.spaces).bytes_needed()
    assert config.buffer_size > 1.004e6 and needs["the replay buffer (lower buffer_size)"] < 0.5e9


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"agent": "sac"}, "use agent dqn"),
        ("Pendulum-v1", {"agent": "dqn"}, "Use agent sac"),
        ("Pendulum-v1", {"agent": "sac", "scale_actions": False}, "finite bounds"),
        (
            "CartPole-v1",
            {"agent": "dqn", "memory": "gru"},
            "no use for memory, which is a setting of ppo",
        ),
        ("CartPole-v1", {"agent": "dqn", "replay_ratio": 1e6}, "past the limit"),
        ("Breakout-MinAtar", {"agent": "dqn", "buffer_size": 10**9}, r"buffer \(lower buffer_size"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.train(env, **settings)


@pytest.mark.slow
def test_dqn_solves_a_bandit_whose_observation_never_changes():
    """Its priors are standardised over the observations, of which there is only one."""
    rewards, sizes = np.array([0.2, 0.9, 1.0, 0.0, 0.8]), {"hidden": (32, 32), "random_steps": 300}
    learner = ecppo.Learner(BOX, spaces.Discrete(5), agent="dqn", steps=1000, **sizes)
    seen, taken = np.ones((1, 2)), []
    for _ in range(1000):
        taken.append(learner.act(seen)[0])
        learner.observe([rewards[taken[-1]]], [True], [False], seen)
    assert set(taken[-100:]) == {2}
    # The averaged networks lag behind their unit, which still falls by 1% in each update.
    np.testing.assert_allclose(learner.policy().value_draws(seen), 1, atol=0.05)

"""What users do with an agent, done on a GPU. The CPU is the oracle for what a policy computes."""

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest

import ecppo

pytestmark = pytest.mark.gpu
CARTPOLE, PENDULUM = {"env": "CartPole-v1"}, {"env": "Pendulum-v1"}
# Random play earns 22 on CartPole, -1,200 on Pendulum, 0.5 on Breakout and -200 on MountainCar.
LEARNED = {
    "ppo": (CARTPOLE | {"agent": "ppo", "steps": 300_000}, 300),
    "ensemble": (CARTPOLE | {"agent": "ensemble", "steps": 300_000}, 300),
    "laplace": (CARTPOLE | {"agent": "laplace", "steps": 300_000}, 300),
    "gru": (CARTPOLE | {"agent": "ppo", "memory": "gru", "steps": 300_000}, 150),
    "continuous": (PENDULUM | {"agent": "ensemble", "steps": 1e6}, -400),
    "optimistic": ({"env": "MountainCar-v0", "agent": "optimistic", "steps": 1e6}, -150),
    "cnn": ({"env": "Breakout-MinAtar", "agent": "pqn", "network": "cnn", "steps": 1e6}, 4),
    "sac": (PENDULUM | {"agent": "sac", "steps": 6000}, -400),
    "dqn": (CARTPOLE | {"agent": "dqn", "steps": 15_000}, 150),
    "host": ({"env": "gymnasium:CartPole-v1", "agent": "ppo", "steps": 50_000}, 150),
    "host-replay": ({"env": "gymnasium:Pendulum-v1", "agent": "sac", "steps": 5000}, -400),
}


@pytest.mark.parametrize("case", LEARNED)
def test_each_agent_learns(case):
    settings, least = LEARNED[case]
    result = ecppo.train(seeds=2, progress=False, **settings)
    assert result.backend["platform"] == "cuda"
    played = [ecppo.evaluate(result.policy(seed), episodes=16, greedy=True) for seed in range(2)]
    assert np.mean([each.mean for each in played]) > least


@pytest.mark.parametrize("agent", ["ensemble", "sac"])
def test_a_policy_from_the_gpu_acts_alike_on_the_cpu_and_in_onnx(agent, tmp_path):
    result = ecppo.train(agent=agent, steps=2000, out=tmp_path / "run", progress=False, **PENDULUM)
    seen = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype(np.float32)
    policy = result.policy()
    policy.save(tmp_path / "policy.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = ecppo.load(tmp_path / "run")
        actions, values = on_cpu.act(seen), on_cpu.value(seen)
    np.testing.assert_allclose(policy.act(seen), actions, atol=1e-4)
    np.testing.assert_allclose(policy.value(seen), values, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(
        exported.run(["action"], {"observation": seen})[0], actions, atol=1e-4
    )


@pytest.mark.parametrize("agent", ["ensemble", "dqn"])
@pytest.mark.parametrize("platform", ["gpu", "cpu"])
def test_a_stopped_run_goes_on(agent, platform, tmp_path):
    settings = CARTPOLE | {"agent": agent, "steps": 4000, "seeds": 2, "chunk_updates": 8}
    stopped = ecppo.train(out=tmp_path, callback=lambda _: True, progress=False, **settings)
    with jax.default_device(jax.devices(platform)[0]):
        resumed = ecppo.resume(tmp_path, progress=False)
    assert stopped.updates_done < resumed.updates_done == resumed.config.updates
    before, after = (run.metrics["value_loss"] for run in (stopped, resumed))
    np.testing.assert_array_equal(after[:, : stopped.updates_done], before)
    assert np.isfinite(after).all()


def test_a_learner_learns_in_the_users_loop():
    env = gymnasium.make("Pendulum-v1")
    learner = ecppo.Learner(env.observation_space, env.action_space, agent="sac", steps=5000)
    observation, _ = env.reset(seed=0)
    while learner.steps_done < 5000:
        observation, reward, terminated, truncated, _ = env.step(learner.act([observation])[0])
        learner.observe([reward], [terminated], [truncated], [observation])
        if truncated:
            observation, _ = env.reset()
    assert ecppo.evaluate(learner.policy(), "gymnasium:Pendulum-v1", greedy=True).mean > -400


def test_a_policy_from_a_log_beats_its_logger():
    rng = np.random.default_rng(0)
    state = rng.uniform(-1, 1, 4000)
    action = state + rng.normal(0, 0.2, len(state))
    log = {"state": state, "action": action, "reward": action - state, "next_state": state}
    result = ecppo.train(data=log | {"done": state < 2}, reach=1.5, steps=2000, progress=False)
    assert result.verdict.beats_logger
    np.testing.assert_allclose(result.policy().act([0.0]), 1.5 * 0.2, atol=0.07)

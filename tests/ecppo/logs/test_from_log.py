"""Learning from logs of tasks whose best actions and values are known."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces
from probes import Aim

import ebo_tabular
import ecppo
from ecppo.cli import main

pytestmark = pytest.mark.slow
SMALL = {"hidden": (32, 32), "minibatch_size": 64, "steps": 2000, "progress": False}
SEEN = np.linspace(-0.8, 0.8, 9, dtype=np.float32)[:, None]
TIMES = np.arange(3.0)[:, None]


def bandit(controller, reward, rows=4000):
    rng = np.random.default_rng(0)
    state = rng.uniform(-1, 1, rows)
    action = controller(state, rng)
    columns = {"state": state, "action": action, "reward": reward(state, action)}
    return pd.DataFrame(columns | {"next_state": state, "done": True})


def onnx_actions(policy, seen, folder):
    policy.save(folder / "policy.onnx", with_value=True)
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    return session.run(["action"], {"observation": seen})[0]


def test_the_policy_goes_to_the_edge_of_the_loggers_noise_and_no_further(tmp_path):
    """More always pays, and the logger has noise only where the state is positive."""
    log = bandit(lambda s, rng: s + 0.2 * (s > 0) * rng.normal(size=len(s)), lambda s, a: a - s)
    result = ecppo.train(data=log, reach=1.5, **SMALL)
    policy = result.policy()
    added = policy.act(SEEN) - SEEN[:, 0]
    np.testing.assert_allclose(added[:4], 0, atol=0.03)
    np.testing.assert_allclose(added[5:], 1.5 * 0.2, atol=0.07)
    assert result.verdict.beats_logger and result.verdict.gain == pytest.approx(0.15, abs=0.04)
    np.testing.assert_allclose(onnx_actions(policy, SEEN, tmp_path), policy.act(SEEN), atol=1e-4)
    assert policy.familiarity([9.0]) < 0.01 < policy.familiarity([0.2])


def test_each_of_many_categories_is_improved_on_unless_it_has_few_rows():
    rng = np.random.default_rng(0)
    site = np.r_[rng.integers(64, size=8000), [64] * 10]
    action, names = rng.normal(0, 0.2, len(site)), [f"site {n:02}" for n in range(65)]
    state = np.array(names)[rng.permutation(site)]
    log = {"state": state, "action": action, "reward": action, "next_state": state, "done": True}
    policy = ecppo.train(data=pd.DataFrame(log), reach=2, **SMALL).policy()
    chosen = policy.act_on_columns({"state": names})["action"]
    assert np.min(chosen[:64]) > 0.2 and abs(chosen[64]) < 0.15


def test_the_policy_stops_where_a_uniform_dither_does():
    log = bandit(lambda s, rng: 2 * s + rng.uniform(-0.5, 0.5, len(s)), lambda s, a: a - 2 * s)
    policy = ecppo.train(data=log, reach=3, **SMALL).policy()
    np.testing.assert_allclose(policy.act(SEEN) - 2 * SEEN[:, 0], 0.5, atol=0.08)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_past_the_logged_states_the_policy_is_the_clone(is_discrete, tmp_path):
    """The logger mostly takes 0, and more always pays."""
    noise = (lambda s, rng: rng.random(len(s)) < 0.3) if is_discrete else None
    log = bandit(noise or (lambda s, rng: rng.normal(0, 0.5, len(s))), lambda s, a: 1.0 * a)
    policy = ecppo.train(data=log.astype({"action": float}), reach=2, **SMALL).policy()
    seen = np.float32([[0.0], [0.5], [1.05], [1.6], [-30]])
    np.testing.assert_allclose(policy.act(seen)[[0, 1, 3, 4]], [1, 1, 0, 0], atol=0.15)
    np.testing.assert_allclose(onnx_actions(policy, seen, tmp_path), policy.act(seen), atol=1e-4)


def test_a_discrete_policy_takes_the_best_action_that_the_logger_tried(tmp_path):
    """'high' would pay everywhere, but is tried only where the state is positive."""

    def controller(state, rng):
        other = np.where(state > 0, "high", "low")
        return np.where(rng.random(len(state)) < 0.25, other, "usual")

    log = bandit(controller, lambda s, a: 1.0 * (a == "high") - (a == "low"))
    result = ecppo.train(data=log, **SMALL)
    policy, seen = result.policy(), np.delete(SEEN, 4, axis=0)
    assert list(policy.act_on_columns({"state": seen[:, 0]})["action"]) == 4 * ["usual"] + 4 * [
        "high"
    ]
    np.testing.assert_array_equal(onnx_actions(policy, seen, tmp_path), policy.act(seen))
    assert result.verdict.beats_logger and result.verdict.gain == pytest.approx(0.5, abs=0.06)
    again = ebo_tabular.fit(log, 0.9, policy=policy, features=True, samples=200)
    assert again.policy.from_start.value.mean == pytest.approx(0.5, abs=0.05)


def test_a_run_resumes_to_the_same_bits_and_only_on_its_own_log(tmp_path, capsys):
    log = bandit(lambda s, rng: rng.normal(size=len(s)), lambda s, a: -((a - s) ** 2), 400)
    log.to_csv(tmp_path / "log.csv", index=False)
    settings = SMALL | {"data": tmp_path / "log.csv", "seeds": 2, "steps": 400, "chunk_updates": 2}
    whole = ecppo.train(**settings)
    ecppo.train(out=tmp_path / "run", callback=lambda run: run.updates_done >= 4, **settings)
    (tmp_path / "log.csv").rename(tmp_path / "moved.csv")
    log.assign(reward=log.reward.where(log.index != 7, 0)).to_csv(tmp_path / "log.csv", index=False)
    assert main(["resume", str(tmp_path / "run")]) == 2
    assert "another log" in capsys.readouterr().err
    assert main(["resume", str(tmp_path / "run"), "--data", str(tmp_path / "moved.csv")]) == 0
    for seed in (0, 1):
        stored = ecppo.load(tmp_path / "run", seed=seed)
        assert stored.act(SEEN).tobytes() == whole.policy(seed).act(SEEN).tobytes()
    assert ecppo.resume(tmp_path / "run").verdicts == whole.verdicts
    assert json.loads((tmp_path / "run/run.json").read_text())["log_digest"]


@pytest.fixture(scope="module")
def aimed_low():
    """The best action is 0.7. The logger takes about -0.5, for a return of -4.4."""
    rng = np.random.default_rng(0)
    return ecppo.record(lambda _: rng.normal(-0.5, 0.1, 1), Aim, steps=1500)


def test_in_an_environment_it_starts_as_the_logger_and_then_passes_it(aimed_low):
    result = ecppo.train(Aim, data=aimed_low, **SMALL | {"steps": 3000})
    assert -4.4 < result.metrics["episode_return"][0, 0] < -3
    np.testing.assert_allclose(result.policy().act(TIMES), 0.7, atol=0.15)


def test_a_learner_starts_from_a_log(aimed_low, tmp_path):
    both = aimed_low.observation_space, aimed_low.action_space
    learner = ecppo.Learner(*both, data=aimed_low, hidden=(32, 32), minibatch_size=64)
    learner.save(tmp_path / "learner.npz")
    for each in (learner, ecppo.Learner.load(tmp_path / "learner.npz")):
        assert each._state.learner.replay.written >= 1500
        for _ in range(60):
            action = each.act([[0.0]])[0, 0]
            assert -0.7 < action < -0.2
            each.observe([-((action - 0.7) ** 2)], [True], [False], [[1.0]])


@pytest.mark.parametrize("is_table", [False, True])
def test_ppo_starts_as_the_clone(aimed_low, is_table):
    data = aimed_low.to_frame() if is_table else aimed_low
    policy = ecppo.train(data=data, **SMALL | {"steps": 100, "held_out": 0}).policy()
    assert -4.6 < ecppo.evaluate(policy, Aim).mean < -3.5
    frozen = {"agent": "ppo", "learning_rate": 0, "steps": 2000, "progress": False}
    result = ecppo.train(Aim, init=policy, **frozen)
    np.testing.assert_allclose(result.policy().act(TIMES), -0.5, atol=0.03)
    assert result.recent_return() == pytest.approx(-4.35, abs=0.25)


def test_given_spaces_shape_the_policy():
    log = bandit(lambda s, rng: rng.integers(2, 4, len(s)), lambda s, a: 1.0 * a, 400)
    given = {"observation_space": spaces.Box(-1, 1, (1,)), "action_space": spaces.Discrete(9)}
    policy = ecppo.train(data=log, **given, **SMALL).policy()
    assert (policy.act(SEEN) == 3).all() and policy.log_prob([0.0], 8) == -np.inf

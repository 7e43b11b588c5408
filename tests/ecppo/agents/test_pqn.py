"""Q-learning's targets against their recursion, and its values on tasks whose values are known."""

import json

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from probes import TINY, TINY_BATCH, Counter, Situations, assert_same_bits, random_policy

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.agents.pqn.agent import epsilon_noise
from ecppo.cli import main
from ecppo.learning.model import Values
from ecppo.learning.trajectory import Along, Features, Trajectory

KEY = jax.random.key(0)
SMALL = {"num_envs": 16, "rollout_steps": 16, "minibatches": 4, "hidden": (32,), "progress": False}
HEADS = {"critic": "ensemble", "ensemble_size": 3}


@pytest.mark.parametrize("double_q", [False, True])
def test_each_head_backs_up_its_own_values(double_q):
    random, shape = np.random.default_rng(0), (9, 4)
    agent = ecppo.make(Counter, agent="pqn", gamma=0.9, double_q=double_q, **HEADS, **TINY)._agent
    terminated, truncated = random.random((2, *shape)) < 0.2
    ended, rewards = terminated | truncated, np.float32(random.normal(size=shape))
    along, finals, priors = np.float32(random.normal(size=(3, 10, 4, 5, 3)))
    masks, final_masks = random.random((2, 10, 4, 5)) < 0.6
    masks[..., 2] = final_masks[..., 1] = True
    final_masks = np.where(ended[..., None], final_masks[1:], masks[1:])
    after, actions = np.where(ended[..., None, None], finals[1:], along[1:]), np.full(shape, 2)
    trajectory = Trajectory(
        **dict.fromkeys(Trajectory._fields)
        | {"rewards": rewards, "terminated": terminated, "truncated": truncated}
        | {"actions": actions, "masks": masks[:-1], "features": Features(None, *shape, True)}
        | {"final_masks": final_masks}
    )
    before = Values(along[:-1] - priors[:-1], along[:-1], None)
    samples = agent._targets(trajectory, Along(before, Values(after, after, None), None))

    expected = np.zeros((*shape, 3))
    for time, copy, head in reversed(list(np.ndindex(expected.shape))):
        allowed = np.flatnonzero(final_masks[time, copy])
        values = np.float64(after[time, copy, allowed])
        later = values[values[:, (head + double_q) % 3].argmax(), head]
        if time < 8 and not ended[time, copy]:
            later = 0.2 * later + 0.8 * expected[time + 1, copy, head]
        expected[time, copy, head] = rewards[time, copy] + 0.9 * later * ~terminated[time, copy]
    targets = samples.old_values + samples.advantages + priors[:-1, :, 2]
    np.testing.assert_allclose(targets, expected, atol=1e-5)


def test_epsilon_is_spread_evenly_over_the_allowed_actions():
    values = np.float32([5e6, -np.inf, -3, 0])
    chosen = np.argmax(values + epsilon_noise(KEY, (40_000, 4), 0.3), axis=-1)
    np.testing.assert_allclose(np.bincount(chosen) / 40_000, [0.8, 0, 0.1, 0.1], atol=0.007)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, HEADS | {"double_q": True, "thompson": True}])
def test_it_learns_each_situations_optimal_value(settings):
    """Half of its actions stay random, so the policy's own values would be half as large."""
    exploring = {
        "epsilon_span": 0.1,
        "final_epsilon": 0.5,
        "gamma": 0.5,
        "steps": 256 * 80,
        "learning_rate": 0.01,
    }
    result = ecppo.train(Situations, agent="pqn", **exploring, **SMALL, **settings)
    policy, situations = result.policy(), np.arange(8)
    value, uncertainty = policy.value(situations)
    np.testing.assert_allclose(value, [1, -1, 0.5, 1, 1, 1, 0.5, 0], atol=0.03)
    assert policy.act(situations[4:6]).tolist() == [1, 0] and uncertainty.max() < 0.03
    np.testing.assert_allclose(np.exp(policy.log_prob(4, np.arange(2))), [0.25, 0.75], rtol=1e-6)
    np.testing.assert_allclose(result.metrics["epsilon"][0, [0, 4, 8, 79]], [1, 0.5**0.5, 0.5, 0.5])
    if settings:
        assert jax.jit(policy.value)(9).uncertainty > 5 * uncertainty.max()


def test_under_thompson_sampling_each_copy_follows_its_own_head():
    settings = TINY | HEADS | {"num_envs": 6, "final_epsilon": 0, "epsilon_span": 0}
    agent = ecppo.make(Situations, agent="pqn", thompson=True, **settings)
    inner, env, state = agent._agent, agent._env, agent.init(KEY)

    @jax.jit
    def played(state):
        _, trajectory = inner._collector(inner.config.updates).collect(env, state, KEY)
        heads = trajectory.along(lambda batch: inner._model.values(state.weights, batch).heads)
        return trajectory.actions, heads.before.argmax(axis=-2)

    actions, preferred = played(state)
    np.testing.assert_array_equal(actions, preferred[:, np.arange(6), np.arange(6) % 3])
    assert (actions != preferred[..., 0]).any()


@pytest.mark.parametrize("settings", [{}, HEADS | {"memory": "gru", "memory_size": 2}])
@pytest.mark.filterwarnings("ignore:.*no output familiarity")
def test_onnx_gives_its_actions_and_values(settings, tmp_path):
    described = spaces.Box(-3, 3, (3,)), spaces.Discrete(4, start=1)
    policy = random_policy(*described, agent="pqn", action_mask=True, **settings)
    policy.save(tmp_path / "policy.onnx", with_value=True)
    random = np.random.default_rng(0)
    seen, mask = (
        np.float32(random.normal(size=(30, 3))),
        np.arange(4) != random.integers(4, size=(30, 1)),
    )
    memory = {"memory": np.zeros((30, 2), "f4")} if settings else {}
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    action, *estimates = session.run(None, {"observation": seen, "mask": mask, **memory})[:3]
    np.testing.assert_array_equal(action, policy.step(seen, policy.initial_memory(), mask=mask)[0])
    np.testing.assert_allclose(estimates, policy.value(seen, mask=mask), atol=1e-4)
    assert len(set(action)) > 1


def test_a_value_leaves_barred_actions_out():
    described = spaces.Box(-3, 3, (3,)), spaces.Discrete(4)
    policy, seen = random_policy(*described, agent="pqn", action_mask=True), np.ones((4, 3))
    each = policy.value(seen, mask=np.eye(4)).mean
    assert len(set(each.tolist())) == 4
    rest = np.tile(each < each.max(), (4, 1))  # A batch of another size would round differently.
    assert policy.value(seen, mask=rest).mean[0] == pytest.approx(np.sort(each)[-2])
    with pytest.raises(ecppo.UsageError, match="pass mask"):
        policy.value(seen)


@pytest.mark.parametrize(
    ("decay", "final", "expected"),
    [("linear", 0.2, 0.6), ("geometric", 0.04, 0.2), ("geometric", 0, 0.001**0.5)],
)
def test_epsilon_falls_over_its_span(decay, final, expected):
    settings = {"epsilon_decay": decay, "final_epsilon": final, "epsilon_span": 0.5}
    agent = ecppo.make(Counter, agent="pqn", **settings, **TINY)._agent
    found = agent._epsilon(np.array([0, 25, 50, 99]), 100)
    np.testing.assert_allclose(found, [1, expected, final, final], rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pendulum-v1"}, "pqn needs one choice among discrete actions"),
        ({"entropy_weight": 0.1}, "no use for entropy_weight"),
        ({"extra_loss": "mine:loss"}, "no use for extra_loss"),
        ({"critic": "laplace"}, "takes the critic point or ensemble"),
        ({"double_q": True}, "double_q needs several heads"),
        ({"agent": "ppo", "final_epsilon": 0.1}, "final_epsilon, which is a setting of pqn"),
    ],
)
def test_what_does_not_apply_is_refused(settings, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.make(**{"env": "CartPole-v1", "agent": "pqn"} | settings)


@pytest.mark.slow
def test_it_resumes_evaluates_and_joins_a_study(tmp_path, capsys):
    settings = TINY | HEADS | {"agent": "pqn", "steps": 4 * TINY_BATCH, "progress": False}
    ecppo.train("Catch-bsuite", out=tmp_path / "whole", **settings)
    stopping = {"chunk_updates": 1, "callback": lambda _: True}
    ecppo.train("Catch-bsuite", out=tmp_path / "broken", **stopping, **settings)
    ecppo.resume(tmp_path / "broken", progress=False)
    assert_same_bits(tmp_path / "whole", tmp_path / "broken")
    assert main(["eval", str(tmp_path / "whole"), "--episodes", "4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)
    assert main(["plot", str(tmp_path / "whole"), "--out", str(tmp_path / "curves.png")]) == 0
    plan = {
        "envs": ["Catch-bsuite"],
        "agents": ["pqn"],
        "seeds": 2,
        "steps": 2 * TINY_BATCH,
        **TINY,
    }
    assert not ecppo.run_study(plan, tmp_path / "study")
    assert main(["report", str(tmp_path / "study")]) == 0
    assert "pqn" in (tmp_path / "study/report.md").read_text()


@pytest.mark.slow
def test_a_learner_never_takes_a_barred_action_and_learns_the_best_allowed_one():
    described = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(3)
    sizes = {name: value for name, value in SMALL.items() if name != "progress"}
    learner = ecppo.Learner(
        *described, agent="pqn", action_mask=True, steps=256 * 12, learning_rate=0.01, **sizes
    )
    seen, mask = np.ones((16, 1)), np.tile([True, True, False], (16, 1))
    for _ in range(16 * 12):
        actions = learner.act(seen, mask=mask)
        assert actions.max() < 2
        learner.observe(actions - 3.0, mask[:, 0], mask[:, 2], seen)
    assert learner.policy().act(seen[0], mask=mask[0]) == 1


def test_an_encoder_brings_the_ensemble_unless_one_head_is_asked_for():
    settings = {"env": "Breakout-MinAtar", "agent": "pqn"}
    assert make_config(settings).critic == "point"
    assert make_config(settings | {"network": "cnn"}).critic == "ensemble"
    assert make_config(settings | {"network": "cnn", "critic": "point"}).critic == "point"

"""Memory, masks, reset steps, early stopping, the entropy schedule and logged scalars."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnax.environments import spaces
from probes import TINY, TINY_BATCH, Counter

import ecppo
from ecppo.agents.building import build_agent
from ecppo.agents.configuration import make_config
from ecppo.config.parts import Parts
from ecppo.config.settings import env_options
from ecppo.envs.make import make_environment
from ecppo.learning.minibatches import Minibatches

KEY = jax.random.key(0)
SMALL = {"num_envs": 16, "rollout_steps": 16, "hidden": (32,), "progress": False}


class Recall(Counter):
    """Shows a sign, and pays for naming it two blank steps later."""

    def reset(self, key, params):
        sign = jax.random.rademacher(key, (), jnp.float32)
        return jnp.array([sign, 0]), (jnp.int32(0), sign)

    def step(self, key, state, action, params):
        (time, sign), done = state, state[0] == 2
        later = jnp.array([0, (time + 1.0) / 2]), (time + 1, sign)
        following = jax.tree.map(lambda a, b: jnp.where(done, a, b), self.reset(key, params), later)
        reward = done * sign * (2 * action - 1)
        return *following, reward, done, False, {"final_observation": later[0]}


class Barred(Counter):
    """One-step episodes. The first `time + 1` actions are allowed; a barred one pays -1000."""

    def action_space(self, params):
        return spaces.Discrete(3)

    def reset(self, key, params):
        last = jax.random.randint(key, (), 0, 3)
        return {"action_mask": jnp.arange(3) <= last}, last

    def step(self, key, last, action, params):
        observation, following = self.reset(key, params)
        reward = jnp.where(action <= last, action, -1000.0)
        info = {"final_observation": observation, "barred": action > last, "seven": 7}
        return observation, following, reward, True, False, info


@pytest.mark.slow
def test_before_the_first_step_every_ratio_of_a_recurrent_policy_is_1():
    """Episodes of 3 steps straddle rollouts of 16, so the memory is both carried and cleared."""
    agent = ecppo.make(Recall, memory="gru", memory_size=8, normalize_observations=True, **TINY)
    state = agent.init(KEY)
    state.weights.params.actor[-1]["kernel"] *= 300  # So that the memory sways the policy.
    for cleared in (False, False, True):
        state, metrics = agent.update(state, learning_rate=0)
        assert metrics["approx_kl"] < 1e-7 and metrics["clip_fraction"] == 0
        assert (not state.episodes.memory.any()) == cleared


@pytest.mark.slow
def test_a_memory_recalls_what_the_observation_no_longer_shows(tmp_path):
    ecppo.train(Recall, agent="ppo", memory="gru", steps=256 * 30, out=tmp_path, **SMALL)
    policy = ecppo.load(tmp_path)
    assert ecppo.evaluate(policy, Recall, greedy=True, num_envs=7).mean == 1
    _, memory = policy.step([[-1.0, 0], [1, 0]], policy.initial_memory())
    _, memory = policy.step([[0, 0.5]] * 2, memory)
    assert policy.step([[0, 1.0]] * 2, memory)[0].tolist() == [0, 1]
    np.testing.assert_allclose(policy.value([[0, 1.0]] * 2, memory).mean, 1, atol=0.15)
    with pytest.raises(ecppo.UsageError, match="has a memory"):
        policy.act([1.0, 0])
    with pytest.raises(ecppo.UsageError, match="memory must be"):
        policy.step([1.0, 0], None)
    policy.save(tmp_path / "policy.onnx")
    session, memory = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        np.zeros((2, 64), "f4"),
    )
    for seen in ([[-1, 0], [1, 0]], [[0, 0.5]] * 2, [[0, 1]] * 2):
        actions, memory = session.run(None, {"observation": np.float32(seen), "memory": memory})
    assert actions.tolist() == [0, 1]


@pytest.mark.slow
def test_a_mask_holds_in_training_entropy_evaluation_and_acting():
    settings = {"action_mask": True, "log_info": ["barred", "seven"], "steps": 256 * 2, **SMALL}
    result = ecppo.train(Barred, learning_rate=0, **settings)
    metrics, policy = result.metrics, result.policy()
    assert not metrics["info/barred"].any() and (metrics["info/seven"] == 7).all()
    np.testing.assert_allclose(metrics["entropy"], np.log([1, 2, 3]).mean(), atol=0.06)
    assert ecppo.evaluate(policy, Barred).returns.min() == 0
    observations = {"action_mask": np.tile([True, True, False], (200, 1))}
    assert set(policy.act(observations, KEY).tolist()) == {0, 1}
    assert set(policy.act(observations, KEY, mask=[0, 0, 1]).tolist()) == {2}
    with pytest.raises(ecppo.UsageError, match="bars every action"):
        policy.act(observations, mask=[0, 0, 0])
    with pytest.raises(ecppo.UsageError, match="must have 3 entries"):
        policy.act(observations, mask=[1])


@pytest.mark.parametrize("memory", [None, "gru"])
def test_reset_steps_are_in_no_minibatch_and_all_others_are(memory):
    config = make_config({"env": "object:", "agent": "ppo", "memory": memory, **TINY})
    env = make_environment(Counter, env_options(config))
    agent = build_agent(config, Parts(), env.spaces)
    idle = np.random.default_rng(0).random((16, 4)) < 0.3

    @jax.jit
    def rows():
        _, trajectory = agent._collector(1).collect(env, agent.init(env, KEY), KEY)
        trajectory = trajectory._replace(idle=jnp.asarray(idle))
        minibatches = Minibatches(config, agent._model.torso, trajectory, native=False)
        return jax.vmap(minibatches.steps)(minibatches.shuffled(KEY))

    for epoch in rows().reshape(2, TINY_BATCH):
        assert set(epoch.tolist()) == set(np.flatnonzero(~idle))


@pytest.mark.slow
def test_target_kl_ends_an_update_and_the_entropy_weight_moves_linearly():
    common = {"agent": "ppo", "steps": 4 * TINY_BATCH, "anneal_learning_rate": False, **TINY}
    agent = ecppo.make("Catch", target_kl=1.0, final_entropy_weight=0.0, **common)
    first = agent.init(KEY)

    def update(state=first, *, target_kl=1e9, entropy_weight=0.0, final_entropy_weight=0.0):
        rates = {"target_kl": target_kl, "entropy_weight": entropy_weight}
        state, metrics = agent.update(state, final_entropy_weight=final_entropy_weight, **rates)
        return state.weights.params.actor[0]["kernel"], state.learner.optimizer.adam.count, metrics

    _, count, metrics = update()
    assert count == metrics["optimizer_steps"] == 4
    _, count, metrics = update(
        target_kl=1e-7
    )  # Only the first minibatch meets an unchanged policy.
    assert count == metrics["optimizer_steps"] == 1

    late = first._replace(update=jnp.int32(3))
    moving, *_ = update(late, entropy_weight=40.0, final_entropy_weight=8.0)
    at_16, at_8 = (update(late, entropy_weight=w, final_entropy_weight=w)[0] for w in (16.0, 8.0))
    np.testing.assert_array_equal(moving, at_16)
    assert not np.allclose(moving, at_8, atol=1e-6)

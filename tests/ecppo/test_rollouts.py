"""What the learner stores and reports, where each number can be worked out by hand."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from probes import TINY, TINY_BATCH, Counter, EchoAction, HostCounter

import ecppo
from ecppo.agents.assembly import Parts, build_learner
from ecppo.agents.ppo.loss import make_samples, minibatch_loss
from ecppo.agents.ppo.rollout import store_capacity
from ecppo.config.reading import make_config
from ecppo.envs.make import make_environment
from ecppo.kernels.rows import Batch


def learner_for(env, parts=None, **settings):
    config = make_config({"env": "object:probe", "backend": "reference", **TINY, **settings})
    environment = make_environment(env, {}, {})
    return build_learner(config, Parts(parts or {}), environment, {"total_updates": 4})


def test_the_environment_gets_the_clipped_action_and_the_buffer_the_drawn_one():
    learner = learner_for(EchoAction, agent="ppo")

    @jax.jit
    def run():
        state = learner.init(jax.random.key(0))
        params = state.weights.params
        params.actor[-1]["bias"] += 3.0
        params.distribution["log_std"] = jnp.log(jnp.array([0.05]))
        weights, _, rollout = learner.collector.collect(state.key, state.weights, state.envs)
        rows = jnp.arange(store_capacity(learner.config))
        values = learner.model.values(weights, Batch(rollout.store, rows))
        samples = make_samples(learner.config, rollout, values)
        batch = Batch(rollout.store, rows[:TINY_BATCH])
        _, metrics = minibatch_loss(
            params, learner.config, learner.model, learner.schedule, batch, samples
        )
        return rollout, metrics

    rollout, metrics = run()
    np.testing.assert_allclose(rollout.actions, 3.0, atol=0.25)
    np.testing.assert_array_equal(rollout.rewards, 2.0)
    assert metrics["approx_kl"] == pytest.approx(0, abs=1e-7) and metrics["clip_fraction"] == 0


def test_no_sample_crosses_a_gymnasium_reset():
    learner = learner_for(HostCounter, agent="ppo", num_envs=1, rollout_steps=6)
    state = jax.jit(learner.init)(jax.random.key(0))
    *_, rollout = jax.jit(learner.collector.collect)(state.key, state.weights, state.envs)
    seen, finals = np.split(rollout.store.matrix[:, 0], [7])
    assert seen.tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert finals.tolist() == [0, 0, 3, 0, 0, 3]
    assert rollout.truncated[:, 0].tolist() == [False, False, True] * 2
    assert (rollout.rewards == 1).all()


@pytest.mark.parametrize("time_limits", ["terminal", "bootstrap"])
def test_the_store_is_not_copied_where_observations_ignore_the_actions(time_limits):
    learner = learner_for(Counter, agent="ppo", backend="native", time_limits=time_limits)
    state = jax.eval_shape(learner.init, jax.random.key(0))
    lowered = jax.jit(learner.collector.collect).lower(state.key, state.weights, state.envs)
    (size,) = lowered.out_info[-1].store.entries.shape
    operations = re.findall(rf"= s32\[{size}\]\S* ([\w-]+)\(", lowered.compile().as_text())
    assert operations and "copy" not in operations


def test_the_learning_rate_falls_once_per_update():
    def add_the_rate(learning_rate):
        return optax.stateless(lambda g, _: jax.tree.map(lambda x: 0 * x + learning_rate, g))

    parts = {"optimizer": add_the_rate}
    learner = learner_for(Counter, parts, agent="ppo", optimizer="object:", learning_rate=0.01)
    state, update, biases = jax.jit(learner.init)(jax.random.key(0)), jax.jit(learner.update), [0]
    for _ in range(4):
        state, _ = update(state)
        biases.append(state.weights.params.actor[0]["bias"][0, 0])
    np.testing.assert_allclose(np.diff(biases) / 4, [0.01, 0.0075, 0.005, 0.0025], rtol=1e-4)


def test_returns_are_reported_in_the_environments_units():
    settings = {"agent": "ppo", "normalize_rewards": True, "progress": False, **TINY}
    metrics = ecppo.train(Counter, steps=2 * TINY_BATCH, **settings).metrics
    assert metrics["episode_return"].tolist() == [[3, 3]]
    assert metrics["episodes"].tolist() == [[20, 20]]
    # The first two of 16 steps come before any episode has ended, and count as 0.
    assert metrics["last_return"].tolist() == [[3 * 14 / 16, 3]]

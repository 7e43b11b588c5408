"""Curricula, on environments whose reward is the very number that the curriculum sets."""

import functools
import sys

import cloudpickle
import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from probes import TINY, Counter, HostCounter, assert_same_bits

import ecppo

KEY = jax.random.key(0)
# Episodes of three steps, so that each update's return is three times its pay.
SIZES = {**TINY, "agent": "ppo", "rollout_steps": 6, "progress": False}
STEPS = 4 * 24

pytestmark = pytest.mark.filterwarnings("ignore:.*no reward signal")


@struct.dataclass
class Params:
    pay: float = 100.0
    rounds: int = 3
    width: int = struct.field(default=1, pytree_node=False)


class ByParameter(Counter):
    default_params = Params()

    def step(self, key, time, action, params):
        observation, time, _, *rest = super().step(key, time, action, params)
        return jnp.broadcast_to(observation, params.width), time, params.pay, *rest


class ByAttribute(Counter):
    pay = 100.0

    def reward(self, key, action):
        return self.pay


class Passing:
    """A wrapper that lets attributes be read through it, as gymnax's do."""

    def __init__(self):
        self._env = ByAttribute()

    def __getattr__(self, name):
        return getattr(vars(self)["_env"], name)


class OnHost(HostCounter):
    def __init__(self):
        super().__init__()
        self.pay = 100.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay, *rest


def wrapped():
    return gymnasium.wrappers.TimeLimit(OnHost(), 50)


class Drift(gymnasium.Env):
    """Both its start and each of its steps depend on `speed`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    speed = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.speed, self.np_random.choice([1, 6, 12, 17])
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.left = self.place + self.speed * (1 + action), self.left - 1
        return np.float32([self.place]), self.place, self.left == 0, False, {}


def rising(spent):
    return {"pay": 1 + spent if spent < 0.7 else 9}  # Plain Python, which no trace could run.


ENVS = {
    "parameter": {"env": ByParameter},
    "attribute": {"env": ByAttribute()},
    "wrapped attribute": {"env": Passing},
    "gymnasium": {"env": wrapped},
    "sync vector": {"env": functools.partial(gymnasium.vector.SyncVectorEnv, [wrapped] * 4)},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ENVS)
def test_each_update_has_its_value_and_evaluation_the_tasks_own(kind):
    result = ecppo.train(curriculum=rising, steps=STEPS, eval_every=4, **SIZES, **ENVS[kind])
    assert result.metrics["episode_return"].tolist() == [[3, 3.75, 4.5, 27]]
    assert result.evaluations[4].tolist() == [300] and ByAttribute.pay == 100


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_asynchronous_vector_follows_too():
    vector = gymnasium.vector.AsyncVectorEnv([wrapped] * 4)
    try:
        result = ecppo.train(vector, curriculum=rising, steps=STEPS, **SIZES)
    finally:
        vector.close()
    assert result.metrics["episode_return"].tolist() == [[3, 3.75, 4.5, 27]]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*fresh episodes")
@pytest.mark.parametrize(
    ("env", "name", "others"),
    [
        ("CartPole-v1", "length", {"seeds": 3}),
        (Drift, "speed", {}),
        (Drift, "speed", {"env_processes": 2}),
    ],
)
def test_chunks_and_resumes_change_no_bit(env, name, others, tmp_path):
    """Drift's episodes span several updates, so replaying them must repeat the changes."""
    if "env_processes" in others:
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
    parts = {"curriculum": lambda spent: {name: 0.5 + spent}} | (
        {} if isinstance(env, str) else {"env": env}
    )
    settings = {"env": env, "steps": 2 * STEPS, **SIZES, **others, **parts}
    ecppo.train(out=tmp_path / "whole", chunk_updates=8, **settings)
    ecppo.train(
        out=tmp_path / "broken", chunk_updates=1, callback=lambda r: r.updates_done == 3, **settings
    )
    ecppo.resume(tmp_path / "broken", callback=lambda _: True, progress=False, **parts)
    ecppo.resume(tmp_path / "broken", progress=False, **parts)
    assert_same_bits(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("env", "curriculum", "message"),
    [
        (ByParameter, {"pay": 1}, "must be a function"),
        (ByParameter, lambda spent: 1 + spent, "must give a dict"),
        (ByParameter, lambda spent: 1 / spent, r"curriculum\(0\) raised ZeroDivisionError"),
        (ByParameter, lambda spent: {"pays": 1}, "no numeric parameter.*Did you mean pay"),
        (ByParameter, lambda spent: {"pay": "much"}, "pay must be like 100.0, not 'much'"),
        (ByParameter, lambda spent: {"pay": [1, 2]}, "pay must be like 100.0"),
        (ByParameter, lambda spent: {"pay": np.nan}, "not NaN"),
        (ByParameter, lambda spent: {"rounds": 2.5}, "int32, cannot hold 2.5"),
        (ByParameter, lambda spent: {"width": 2}, "with width changing from update to update"),
        (OnHost, lambda spent: {"pays": 1}, "which the environment lacks. Did you mean pay"),
        ("envpool:CartPole-v1", lambda spent: {"length": 1}, "cannot follow a curriculum"),
    ],
)
def test_a_faulty_curriculum_is_refused(env, curriculum, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.train(env, curriculum=curriculum, steps=STEPS, **SIZES)


@pytest.mark.slow
def test_a_curriculum_that_fails_later_loses_nothing(tmp_path):
    settings = {"steps": STEPS, "chunk_updates": 1, "out": tmp_path, **SIZES}
    with pytest.raises(ecppo.UsageError, match=r"\['pay'\] at first, but \[\] at 0.5"):
        ecppo.train(
            ByParameter, curriculum=lambda spent: rising(spent) if spent < 0.5 else {}, **settings
        )
    result = ecppo.resume(tmp_path, env=ByParameter, curriculum=rising, callback=lambda _: True)
    assert result.metrics["episode_return"].tolist() == [[3, 3.75, 4.5]]


@pytest.mark.slow
def test_the_pure_core_takes_traced_parameters():
    agent = ecppo.make(ByParameter, **TINY | {"rollout_steps": 6})
    state = agent.init(KEY, env_params={"pay": 1})

    def paid(pay):
        return agent.update(state, env_params={"pay": pay})[1]["episode_return"]

    assert jax.vmap(paid)(jnp.array([1.0, 2.0])).tolist() == [3, 6]
    assert agent.update(state)[1]["episode_return"] == 300
    with pytest.raises(ecppo.UsageError, match="Did you mean pay"):
        agent.update(state, env_params={"pays": 1})
    with pytest.raises(ecppo.UsageError, match=r"agent.update\(state, env_params"):
        ecppo.make(ByParameter, curriculum=rising)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("jumanji:Snake-v1", "time_limit"),
        ("navix:Navix-Empty-8x8-v0", "max_steps"),
        ("brax:inverted_pendulum", "episode_length"),
    ],
)
def test_the_suites_time_limits_can_follow_a_curriculum(env, name):
    result = ecppo.train(
        env, curriculum=lambda spent: {name: 1 + round(2 * spent)}, steps=48, **SIZES
    )
    assert result.metrics["episodes"].tolist() == [[24, 12]]


@pytest.mark.slow
@pytest.mark.parametrize("make", [ByAttribute, wrapped, lambda: gymnax.make("CartPole-v1")])
def test_a_callback_that_edits_the_environment_is_told_that_it_has_no_effect(make, recwarn):
    env = make()
    inner = env[0] if isinstance(env, tuple) else getattr(env, "unwrapped", env)

    def edit(result):
        if result.updates_done == 2:
            assert not [w for w in recwarn if "callback" in str(w.message)]
            inner.pay = 7.0

    ecppo.train(env, callback=edit, chunk_updates=1, steps=STEPS, **SIZES)
    [message] = [str(w.message) for w in recwarn if "callback" in str(w.message)]
    assert "environment's pay" in message and "curriculum=" in message

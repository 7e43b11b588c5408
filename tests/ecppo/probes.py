"""Tiny environments whose right values and actions are known."""

import itertools
import re

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from ecppo import Policy
from ecppo.agents.building import build_agent
from ecppo.agents.configuration import applicable, make_config
from ecppo.config.parts import Parts
from ecppo.core.spaces import Spaces
from ecppo.learning.trajectory import Trajectory

# Small enough to train in milliseconds. Tests that share these sizes share a compilation.
TINY = {"num_envs": 4, "rollout_steps": 16, "epochs": 2, "minibatches": 2, "hidden": (8,)}
TINY_BATCH = 64


def tiny(**settings):
    """The settings, over those tiny sizes that their agent has."""
    return applicable(TINY, settings) | settings


def flags(**settings):
    words = []
    for name, value in settings.items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [flag, *map(str, np.atleast_1d(value))]
    return words


def trajectory_of(**fields):
    """With None for all other fields."""
    return Trajectory(**dict.fromkeys(Trajectory._fields) | fields)


def random_policy(observations, actions, by_fan_in=False, **settings):
    """With weights and statistics so far from their first values that every part matters."""
    config = make_config({"env": "object:", "agent": "ppo", "hidden": (9, 7)} | settings)
    described = Spaces.describe(
        observations.sample(),
        observations,
        actions,
        masked=config.action_mask,
        keep_bytes=config.keeps_bytes,
        scale_actions=config.scale_actions,
    )
    agent, rng = build_agent(config, Parts(), described), np.random.default_rng(0)

    def random(path, leaf):
        values = rng.normal(0, 0.6, leaf.shape).astype(leaf.dtype)
        if by_fan_in and leaf.ndim > 1 and leaf.size > 100:  # Or wide layers would saturate.
            values *= 2 * (leaf.shape[-1] / leaf.size) ** 0.5
        return (
            abs(values)
            if re.search("moments|curvature|mass|unit|return_scale", str(path))
            else values
        )

    shapes = jax.eval_shape(agent.init_weights, jax.random.key(0))
    return Policy(agent, jax.tree.map_with_path(random, shapes))


class Situations:
    """Each episode starts in one of eight situations, and each isolates one mistake."""

    WIN, LOSE, BEFORE_WIN, LAST, PICK_ONE, PICK_ZERO, CUT_OFF, CUT_OFF_AND_OVER = range(8)

    def observation_space(self, params):
        return spaces.Discrete(8)

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        situation = jax.random.randint(key, (), 0, 8)
        return situation, situation

    def step(self, key, situation, action, params):
        picked_one = 2.0 * action - 1
        reward = jnp.array([1, -1, 0, 1, picked_one, -picked_one, 0, 0])[situation]
        terminated = (situation != self.BEFORE_WIN) & (situation != self.CUT_OFF)
        truncated = situation >= self.CUT_OFF
        reached = jnp.where(situation == self.BEFORE_WIN, self.LAST, self.WIN)
        following = jnp.where(terminated | truncated, self.reset(key, params)[0], reached)
        return following, following, reward, terminated, truncated, {"final_observation": reached}


class Counter:
    """Episodes of three steps with reward 1; the observation is the time."""

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        return jnp.zeros(1), jnp.int32(0)

    def reward(self, key, action):
        return 1

    def step(self, key, time, action, params):
        done, following = time == 2, (time + 1) % 3
        info = {"final_observation": jnp.float32(time + 1)[None]}
        return jnp.float32(following)[None], following, self.reward(key, action), done, False, info


class FiveValues(Counter):
    def step(self, key, time, action, params):
        return *super().step(key, time, action, params)[:4], {}


class SometimesNaN(Counter):
    def __init__(self, chance):
        self.chance = chance

    def reward(self, key, action):
        return jnp.where(jax.random.uniform(key) < self.chance, jnp.nan, 1.0)


class EchoAction(Counter):
    """The reward is the action that the environment received."""

    def action_space(self, params):
        return spaces.Box(-2.0, 2.0, (1,))

    def reward(self, key, action):
        return action[0]


class Aim(EchoAction):
    def reward(self, key, action):
        return -((action[0] - 0.7) ** 2)


class HostCounter(gymnasium.Env):
    """Reward 1 a step until it is cut off; it reuses its observation's buffer, as many do."""

    observation_space = gymnasium.spaces.Box(0, 1000, (1,))
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def __init__(self, length=3):
        self.length, self.time = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.time[:] = 0
        return self.time, {}

    def step(self, action):
        assert action in (5, 6) and self.time[0] < self.length
        self.time += 1
        return self.time, 1.0, False, self.time[0] == self.length, {}


class HostMatch(gymnasium.Env):
    """Spaces that do not start at 0. The right action is the observation less 2."""

    observation_space = gymnasium.spaces.Discrete(3, start=1)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.shown = 1 + seed % 3
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.shown - 2), True, False, {}


def short_and_long():
    lengths = itertools.cycle([1, 100])
    return lambda: HostCounter(next(lengths))


def assert_same_bits(first, second):
    """Two run folders hold the same state and metrics."""
    with np.load(first / "checkpoint.npz") as one, np.load(second / "checkpoint.npz") as other:
        assert set(one) == set(other)
        for name in set(one) - {"train_seconds"}:
            assert one[name].tobytes() == other[name].tobytes(), name
    assert (first / "metrics.csv").read_bytes() == (second / "metrics.csv").read_bytes()

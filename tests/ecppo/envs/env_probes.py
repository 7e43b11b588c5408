"""Environments with known transitions, and a way to play them through the contract."""

import contextlib

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from ecppo.envs.base import EnvOptions
from ecppo.envs.make import make_environment


class Walk(gymnasium.Env):
    """Action a moves a + 1 cells. Cell 5 or past it ends the episode; so does the limit of 3 steps.

    It shows [cell, time], pays the cell, and bars the action `time % 3`.
    """

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.time = 0
        return self.show(), self.info()

    def step(self, action):
        assert self.cell < 5 and self.time < 3
        self.cell, self.time = self.cell + int(action) + 1, self.time + 1
        totals = {"episode": {"cell": self.cell}} if self.cell >= 5 else {}
        info = {"time": self.time, **totals, **self.info()}
        return self.show(), float(self.cell), self.cell >= 5, self.time == 3, info

    def show(self):
        return np.array([self.cell, self.time], np.float32)

    def allowed(self):
        return np.arange(3) != self.time % 3

    def info(self):
        return {"action_mask": self.allowed()}


@contextlib.contextmanager
def opened(source, **options):
    env = make_environment(source, EnvOptions(**{"num_envs": None} | options))
    try:
        yield env
    finally:
        env.shutdown()


def keys_for(seed, *shape, impl="threefry2x32"):
    """Keys from NumPy, since compiling JAX's generator would take most of these tests' time."""
    words = 2 if impl == "threefry2x32" else 4
    data = np.random.default_rng(seed).integers(2**32, size=(*shape, words), dtype=np.uint32)
    return jax.random.wrap_key_data(data, impl=impl)


def play(env, choose, steps, count, start=None, seed=0):
    """The last (state, observations, mask), and the steps, of `choose(key, observations, mask)`."""

    def advance(carry, keys):
        state, observations, mask = carry
        actions = choose(keys[0], observations, mask)
        state, step = env.step(keys[1], state, actions)
        return (state, step.observation, step.mask), (step, observations, actions)

    def run(start, first_keys, keys):
        return jax.lax.scan(advance, start or env.reset(first_keys), keys)

    keys = keys_for(seed + 1, steps, impl="rbg"), keys_for(seed + 2, steps, count)
    last, record = jax.block_until_ready(jax.jit(run)(start, keys_for(seed, count), keys))
    env.raise_pending()
    return last, *jax.device_get(record)


def at_random(env):
    actions = env.spaces.actions

    def choose(key, observations, mask):
        noise = actions.noise(key, (len(observations),))
        outputs = 0 * noise if mask is None else jax.numpy.where(mask, 0.0, -np.inf)
        return actions.to_env(actions.sample(actions.init(), outputs, noise))

    return choose

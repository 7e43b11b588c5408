"""The mask of the observation at which a time limit cuts an episode off."""

import functools

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from env_probes import at_random, opened, play
from flax import struct
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnax.environments import environment
from gymnax.wrappers.purerl import GymnaxWrapper

import ecppo

LIMIT = 3


class Alternating(gymnasium.Env):
    """State s allows only action s, which pays `rewards[s]` and leads to the other state."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)
    rewards = 1.0, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), self.info()

    def step(self, action):
        self.time += 1
        return self.show(), self.rewards[action], False, self.time == LIMIT, self.info()

    def show(self):
        return np.float32(np.arange(2) == self.time % 2)

    def info(self):
        return {"action_mask": self.show()}


class ByMethod(Alternating):
    action_masks = Alternating.show

    def info(self):
        return {}


class SilentAtTheEnd(Alternating):
    def info(self):
        return super().info() if self.time < LIMIT else {}


@struct.dataclass
class Clock(environment.EnvState):
    pass


class InGymnax(environment.Environment):
    default_params = environment.EnvParams(LIMIT)

    def reset_env(self, key, params):
        return jnp.float32([1, 0]), Clock(jnp.int32(0))

    def step_env(self, key, state, action, params):
        state = Clock(state.time + 1)
        return jnp.float32(self.action_masks(state, params)), state, 1.0, jnp.bool_(False), {}

    def action_masks(self, state, params):
        return jnp.arange(2) == state.time % 2

    def action_space(self, params):
        return spaces.Discrete(2)


class OwnStep:
    def __init__(self, tells):
        self.tells = tells

    def reset(self, key, params):
        return jnp.float32([1, 0]), jnp.int32(0)

    def step(self, key, time, action, params):
        final, cut_off = self.action_masks(time + 1, params), time + 1 == LIMIT
        time = jnp.where(cut_off, 0, time + 1)
        info = {"final_observation": jnp.float32(final)}
        info |= {"final_action_mask": final} if self.tells else {}
        shown = jnp.float32(self.action_masks(time, params))
        return shown, time, jnp.float32(1), jnp.bool_(False), cut_off, info

    def action_masks(self, time, params):
        return jnp.arange(2) == time % 2

    action_space = InGymnax.action_space


def vector(kind, mode):
    return SyncVectorEnv([kind] * 2, autoreset_mode=mode)


KNOWN = {
    "info": Alternating,
    "method": ByMethod,
    **{mode.value: functools.partial(vector, Alternating, mode) for mode in AutoresetMode},
    "vector's method": lambda: vector(ByMethod, AutoresetMode.NEXT_STEP),
    "idling vector": lambda: VectorWrapper(vector(Alternating, AutoresetMode.NEXT_STEP)),
    "gymnax": InGymnax,
    "wrapped gymnax": lambda: GymnaxWrapper(InGymnax()),
    "own step": lambda: OwnStep(tells=True),
}
UNKNOWN = {
    "no info": SilentAtTheEnd,
    "method after a reset": lambda: vector(ByMethod, AutoresetMode.SAME_STEP),
    "own step": lambda: OwnStep(tells=False),
}


def steps_of(source):
    with opened(source, action_mask=True) as env:
        step = play(env, at_random(env), 8, 2)[1]
    assert step.truncated.sum() == 4
    return step


@pytest.mark.parametrize("name", KNOWN)
def test_the_final_mask_is_the_final_observations_own(name):
    step = steps_of(KNOWN[name])
    np.testing.assert_array_equal(step.final_mask, step.final_observation == 1)


@pytest.mark.parametrize("name", UNKNOWN)
def test_a_final_mask_that_nothing_shows_allows_no_action(name):
    step = steps_of(UNKNOWN[name])
    np.testing.assert_array_equal(step.final_mask, step.mask & ~step.truncated[..., None])


class Uneven(Alternating):
    rewards = 1.9, 0.0


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (InGymnax, [10, 10]),
        pytest.param(Uneven, [10, 9], marks=pytest.mark.slow),
        pytest.param(SilentAtTheEnd, [10, 10], marks=pytest.mark.slow),
    ],
)
def test_pqn_values_a_time_limit_by_the_allowed_actions(env, expected):
    sizes = {"num_envs": 8, "rollout_steps": 8, "minibatches": 2, "hidden": (16,)}
    settings = {"gamma": 0.9, "steps": 64 * 300, "learning_rate": 0.02, "progress": False}
    policy = ecppo.train(env, agent="pqn", action_mask=True, **sizes, **settings).policy()
    np.testing.assert_allclose(policy.value(np.eye(2), mask=np.eye(2)).mean, expected, atol=0.1)
    check = ecppo.evaluate(policy, episodes=2).value
    assert check.observed == pytest.approx(expected[0], abs=0.1)

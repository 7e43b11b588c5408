"""Single Gymnasium environments: copies, hidden state, clean-up and processes."""

import functools
import os
import random
import threading
import warnings

import gymnasium
import jax
import numpy as np
import pytest
from env_probes import Walk, at_random, keys_for, opened, play
from gymnasium import spaces
from gymnasium.utils import EzPickle

import ecppo


def first_step(source, **options):
    with opened(source, **options) as env:
        return play(env, lambda *_: jax.numpy.zeros(2, "i4"), 1, 2)[1]


class Paid(Walk, EzPickle):
    def __init__(self, pay=1.0):
        EzPickle.__init__(self, pay)
        self.pay, self.lock = pay, threading.Lock()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay * (2 if self.lock.locked() else 1), *rest


class Holder(Walk):
    def __init__(self, inner):
        self.inners = [inner]

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.inners[0].pay, *rest


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper, Holder])
def test_an_edit_to_an_ezpickle_environment_is_trained(wrap):
    env = Paid()
    env.pay = 7.0
    assert first_step(wrap(env)).reward.tolist() == [[7, 7]]


def test_an_edit_that_cannot_be_copied_is_refused():
    env = Paid()
    env.lock.acquire()
    with pytest.raises(ecppo.UsageError, match="its lock cannot be copied"):
        first_step(env)


@pytest.mark.slow
def test_edits_reach_copies_of_box2d_and_mujoco_environments():
    lander, hopper = gymnasium.make("LunarLander-v3"), gymnasium.make("Hopper-v5")
    lander.reset(seed=0)
    lander.unwrapped.gravity = -1.0
    hopper.unwrapped.model.opt.gravity[2] = 0
    for user, action in ((lander, np.int32(0)), (hopper, np.zeros(3, "f4"))):
        with opened(user) as env:
            _, step, *_ = play(env, lambda *_, action=action: action[None], 5, 1)
        user.reset(seed=int(jax.random.key_data(keys_for(0, 1))[0, 0]))
        expected = [user.step(action)[0] for _ in range(5)]
        np.testing.assert_allclose(step.observation[:, 0], expected, rtol=1e-6)


def drawing(draw):
    class Noisy(Walk):
        def __init__(self):
            self.own = np.random.default_rng()

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, draw(self), *rest

    return Noisy


@pytest.mark.parametrize("draw", [np.random.rand, random.random])
def test_global_randomness_is_noticed(draw):
    with pytest.warns(UserWarning, match="global np.random .* seed does not fix it"):
        first_step(drawing(lambda env: draw()))


def test_check_env_notices_a_generator_that_the_seed_does_not_reach():
    with pytest.warns(UserWarning, match="seed does not fix it"):
        ecppo.check_env(drawing(lambda env: env.own.random()), steps=3)


@pytest.mark.slow
def test_seeded_randomness_raises_no_warning():
    source = drawing(lambda env: env.np_random.random())
    with warnings.catch_warnings(action="error"), opened(source) as env:
        ecppo.check_env(source, steps=3)
        env.for_evaluation()


def test_evaluation_warns_of_state_that_outlasts_an_episode_but_not_of_noise():
    def count(env):
        env.steps = getattr(env, "steps", 0) + 1
        return env.steps

    with opened(drawing(count)) as env, pytest.warns(UserWarning, match="keeps state from one"):
        env.for_evaluation()
    noise = np.random.default_rng(0)
    with warnings.catch_warnings(action="error"), opened(drawing(lambda _: noise.random())) as env:
        env.for_evaluation()


@pytest.mark.parametrize("failing", ["__init__", "reset", "step", "close"])
def test_every_copy_is_closed_whatever_fails_in_one(failing):
    made, closed = [], []

    class Fragile(Walk):
        def __init__(self):
            self.number = len(made)
            self.fail("__init__")
            made.append(self.number)

        def fail(self, method):
            if method == failing and self.number == 2:
                raise ZeroDivisionError("mine")

        def reset(self, **arguments):
            return self.fail("reset") or super().reset(**arguments)

        def step(self, action):
            return self.fail("step") or super().step(action)

        def close(self):
            closed.append(self.number)
            self.fail("close")

    with pytest.raises(ZeroDivisionError, match="mine"), opened(Fragile) as env:
        play(env, at_random(env), 2, 3)
    assert len(made) > 1 and sorted(closed) == made


def test_an_environment_that_does_not_replay_resumes_with_fresh_episodes():
    with opened(lambda: gymnasium.wrappers.NormalizeObservation(Walk())) as env:
        (state, observations, _), *_ = play(env, lambda *_: np.zeros(2, "i4"), 4, 2)
        with pytest.warns(UserWarning, match="other observations.*fresh episodes"):
            assert env.restore(state, env.snapshot(state), observations) is not None
        assert env.snapshot(state)["lengths"].tolist() == [0, 0]


@pytest.mark.slow
def test_processes_change_no_bit_and_resume_exactly():
    gymnasium.register(
        "Local-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=7
    )
    runs = []
    for processes in (1, 2):
        with opened("gymnasium:Local-v0", processes=processes) as env:
            start, before, *_ = play(env, at_random(env), 10, 3)
            snapshot = env.snapshot(start[0])
            if processes > 1:
                assert env.restore(start[0], snapshot, start[1]) is None
            runs.append((before, snapshot, play(env, at_random(env), 10, 3, start)[1]))
    del gymnasium.registry["Local-v0"]
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), *runs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "zero"),
        (lambda: os._exit(3), ecppo.UsageError, "status 3"),
    ],
    ids=["raises", "dies"],
)
def test_a_failure_in_another_process_reaches_the_user(fail, error, message, tmp_path):
    parent = os.getpid()

    class Fragile(Walk):
        def step(self, action):
            if os.getpid() != parent:
                print("This must not enter the pipe.")
                (tmp_path / "pid").write_text(str(os.getpid()))
                fail()
            return super().step(action)

    with pytest.raises(error, match=message):
        first_step(Fragile, processes=2)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("attribute", "space"),
    [
        ("observation_space", spaces.Dict({"mission": spaces.Text(5)})),
        ("action_space", spaces.Tuple([spaces.Discrete(2)])),
        ("action_space", spaces.Box(0, 10**6, (2,), int)),
    ],
)
@pytest.mark.parametrize("as_vector", [False, True])
def test_an_unsupported_space_is_named(attribute, space, as_vector):
    def show(self):
        return self.observation_space.sample()

    kind = type("Odd", (Walk,), {attribute: space, "show": show})
    with pytest.raises(ecppo.UsageError, match="is not supported"):
        first_step(gymnasium.vector.SyncVectorEnv([kind] * 2) if as_vector else kind)


def test_names_in_log_info_are_checked():
    with pytest.raises(ecppo.UsageError, match="needs scalars, but action_mask"):
        first_step(Walk, log_info=("action_mask",))
    with pytest.warns(UserWarning, match="names tiem, which no step's info held"):
        first_step(Walk, log_info=("time", "tiem"))


@pytest.mark.slow
def test_atari_ids_need_no_import():
    with opened("gymnasium:ALE/Pong-v5", keep_bytes=True) as env:
        assert env.spaces.shapes == [210, 160, 3] and env.spaces.bytes_kept

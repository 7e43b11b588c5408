"""Instances that share a simulator, and runs that may have only one instance."""

import copy
import functools
import threading

import gymnasium
import numpy as np
import pytest
from env_probes import Walk, opened
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import ecppo

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*no reward signal")

# Seven steps do not divide an episode, so evaluations fall in the middle of one.
ONE = {"agent": "ppo", "num_envs": 1, "rollout_steps": 7, "minibatches": 1, "epochs": 1}
ONE |= {"hidden": (4,), "steps": 63, "progress": False}
EVALUATED = ONE | {"eval_every": 1, "eval_episodes": 2}
SIMULATOR = {"time": 0}


class Robot(gymnasium.Env):
    """Every instance drives `SIMULATOR`. An episode pays 1 in each of its 10 steps."""

    observation_space = spaces.Box(-99, 99, (2,))
    action_space = spaces.Discrete(2)
    pay, length = 1.0, 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_time(0)
        return self.show(), {}

    def step(self, action):
        self.set_time(self.time() + 1)
        return self.show(), self.reward(action), self.time() >= self.length, False, {}

    def time(self):
        return SIMULATOR["time"]

    def set_time(self, time):
        SIMULATOR["time"] = time

    def show(self):
        return np.float32([self.time(), 0])

    def reward(self, action):
        return self.pay


class Noisy(Robot):
    """Its sensors ignore the seed. Their noise is drawn from one fixed stream."""

    noise = np.random.default_rng(0)

    def show(self):
        return super().show() + np.float32(self.noise.normal(0, 0.3, 2))


class Separate(Robot):
    def time(self):
        return self.clock

    def set_time(self, time):
        self.clock = time


class InAClass(Robot):
    world = {"time": 0}  # noqa: RUF012

    def time(self):
        return self.world["time"]

    def set_time(self, time):
        self.world["time"] = time


class Handed(InAClass):
    def __init__(self, world):
        self.world = world


class InAFile(Robot):
    def __init__(self, path):
        self.path = path

    def time(self):
        return int(self.path.read_text())

    def set_time(self, time):
        self.path.write_text(str(time))


class Locked(Separate):
    def __init__(self):
        self.lock, self.steps, self.closed = threading.Lock(), 0, False

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def close(self):
        self.closed = True


def evaluated_returns(result):
    return np.concatenate(list(result.evaluations.values()))


def finished_returns(result):
    returns = result.metrics["episode_return"]
    return returns[np.isfinite(returns)].tolist()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (Robot, "the variable SIMULATOR"),
        (Robot(), "the variable SIMULATOR"),
        (Noisy, ".*the variable SIMULATOR.*"),
        (InAClass, "InAClass.world"),
        (functools.partial(Handed, {}), "the attribute world"),
        (SyncVectorEnv([Robot] * 2), "the variable SIMULATOR"),
    ],
    ids=["factory", "object", "noisy", "class", "argument", "vector"],
)
def test_instances_that_share_a_simulator_are_refused(source, name):
    with pytest.raises(ecppo.UsageError, match=f"share {name}: .*num_envs=1"):
        ecppo.train(source, progress=False)


@pytest.mark.parametrize("source", [Robot, lambda: SyncVectorEnv([Robot])])
def test_one_instance_for_each_of_two_seeds_is_refused(source):
    with pytest.raises(ecppo.UsageError, match="share the variable SIMULATOR"):
        ecppo.train(source, seeds=2, **ONE)


def test_evaluation_does_not_copy_a_vector_of_one_that_shares_its_simulator():
    with pytest.raises(ecppo.UsageError, match="share the variable SIMULATOR"):
        ecppo.train(SyncVectorEnv([Robot]), **EVALUATED)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_simulator_outside_the_process_is_noticed(processes, tmp_path):
    source = functools.partial(InAFile, tmp_path / "clock")
    with pytest.raises(ecppo.UsageError, match="share something outside them"):
        ecppo.train(source, num_envs=2, env_processes=processes, progress=False)


@pytest.mark.slow
def test_a_global_simulator_is_allowed_where_each_instance_has_its_own_process():
    with (
        opened(Robot, instances=2, processes=2) as env,
        pytest.raises(ecppo.UsageError, match="share the variable SIMULATOR"),
    ):
        env.for_evaluation()  # It would play all its instances in this process.


class Unseeded(Noisy, Separate):
    pass


class Reseeding(Separate):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def show(self):
        return np.float32(np.random.rand(2))  # noqa: NPY002


class Alternating(Separate):
    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)

    def show(self):
        return np.float32([self.episodes % 2, self.episodes])


@pytest.mark.parametrize("source", [Separate, Unseeded, Reseeding, Alternating, Walk])
def test_noise_and_state_of_its_own_are_not_taken_for_sharing(source):
    for _ in range(5):
        with opened(source, action_mask=source is Walk) as env:
            assert env.on_host


def test_a_second_instance_that_cannot_be_made_names_the_remedy():
    port = threading.Lock()

    def connect():
        if not port.acquire(blocking=False):
            raise OSError("address in use")
        return Separate()

    with pytest.raises(ecppo.UsageError, match=r"(?s)second instance.*in use.*num_envs=1"):
        ecppo.train(connect, progress=False)


@pytest.mark.parametrize("kind", [Robot, Noisy])
def test_one_instance_gives_right_returns_in_training_and_every_evaluation(kind):
    made, scores = [], []

    def connect():
        assert all(env.closed for env in made)
        made.append(env := kind())
        env.closed, env.close = False, lambda: setattr(env, "closed", True)
        return env

    def evaluate_once(run):
        if run.updates_done == 4:
            scores.extend(ecppo.evaluate(run.policy(), episodes=2).returns)

    result = ecppo.train(connect, callback=evaluate_once, chunk_updates=1, **EVALUATED)
    assert len(made) == 1 and made[0].closed
    assert set(finished_returns(result)) == {10} and scores == [10, 10]
    # Where no episode can be replayed, every other evaluation makes way for training.
    assert len(finished_returns(result)) == (6 if kind is Robot else 3)
    evaluations = evaluated_returns(result)
    assert set(evaluations[np.isfinite(evaluations)]) == {10} and evaluations[-1] == 10
    assert np.isfinite(evaluations).all() == (kind is Robot)
    assert ecppo.evaluate(result.policy(), episodes=3).returns.tolist() == [10] * 3
    assert len(made) == 2 and made[1].closed


def test_an_object_that_cannot_be_copied_is_itself_trained_resumed_and_evaluated(tmp_path):
    env = Locked()
    with pytest.raises(TypeError):
        copy.deepcopy(env)
    with pytest.raises(ecppo.UsageError, match=r"cannot be copied.*num_envs=1"):
        ecppo.train(env, progress=False)
    ecppo.train(env, out=tmp_path / "run", **ONE)
    assert env.steps == 63
    result = ecppo.resume(tmp_path / "run", steps=126, env=env, progress=False)
    assert finished_returns(result) == [10] * 12
    assert ecppo.evaluate(result.policy(), episodes=2).mean == 10
    assert ecppo.evaluate(result.policy(), Locked(), episodes=2).mean == 10
    ecppo.check_env(env, num_envs=1, steps=3)
    assert not env.closed


def test_taking_turns_changes_no_bit_of_training():
    env = gymnasium.make("CartPole-v1")

    def play_by_hand(run):
        env.reset(seed=run.updates_done)
        env.step(0)

    plain = ecppo.train(env, **ONE)
    for others in (EVALUATED, ONE | {"callback": play_by_hand, "chunk_updates": 1}):
        np.testing.assert_equal(ecppo.train(env, **others).metrics, plain.metrics)


def test_no_old_action_is_replayed_in_a_state_that_it_was_not_chosen_for():
    class Counted(Noisy, Locked):
        pass

    env = Counted()
    result = ecppo.train(env, **EVALUATED)
    assert env.steps == 63 + 20 * np.isfinite(evaluated_returns(result)).sum()


def test_a_resumed_run_takes_turns_as_an_unbroken_one_does(tmp_path):
    source, once = "gymnasium:CartPole-v1", {"chunk_updates": 1}
    whole = ecppo.train(source, **EVALUATED)
    ecppo.train(
        source, out=tmp_path, callback=lambda run: run.updates_done == 4, **EVALUATED | once
    )
    resumed = ecppo.resume(tmp_path, progress=False)
    np.testing.assert_equal(resumed.metrics, whole.metrics)
    np.testing.assert_equal(resumed.evaluations, whole.evaluations)


def test_evaluation_and_the_user_get_the_instance_as_it_was_configured():
    env = Separate()
    result = ecppo.train(env, curriculum=lambda spent: {"pay": 2.0}, **EVALUATED)
    assert finished_returns(result) == [20] * 6 and set(evaluated_returns(result)) == {10}
    assert env.pay == 1


def test_an_edit_by_a_callback_reaches_the_instance_and_costs_no_episode():
    env = Unseeded()
    result = ecppo.train(
        env,
        callback=lambda run: setattr(env, "pay", 1.0 + run.updates_done),
        chunk_updates=1,
        **ONE,
    )
    assert finished_returns(result)[:2] == [7 * 1 + 3 * 2, 4 * 2 + 6 * 3]

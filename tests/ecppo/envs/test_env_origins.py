"""A task stays the same however it is passed, and on an accelerator."""

import importlib.metadata

import gymnasium
import gymnax
import pytest
from env_probes import at_random, opened, play
from gymnasium.wrappers import TransformObservation, vector
from gymnax.wrappers import GymnaxToGymWrapper, GymnaxToVectorGymWrapper
from gymnax.wrappers.purerl import FlattenObservationWrapper

import ecppo
from ecppo.config.presets import _LIMIT_IS_THE_END
from ecppo.envs.origin import gymnax_name

BANDIT = "BernoulliBandit-misc"


@pytest.mark.parametrize("name", sorted(_LIMIT_IS_THE_END))
def test_each_task_whose_limit_is_its_end_is_known_as_an_object(name):
    assert gymnax_name(gymnax.make(name)[0]) == name


@pytest.mark.parametrize(
    "source",
    [
        lambda: gymnax.make(BANDIT),
        lambda: lambda: gymnax.make(BANDIT)[0],
        lambda: FlattenObservationWrapper(gymnax.make(BANDIT)[0]),
    ],
    ids=["object", "factory", "wrapped"],
)
def test_a_time_limit_is_terminal_as_by_name(source):
    assert ecppo.make(source()).config.time_limits == "terminal"
    assert ecppo.make(source(), time_limits="bootstrap").config.time_limits == "bootstrap"


def test_another_tasks_time_limit_still_bootstraps():
    assert ecppo.make(gymnax.make("CartPole-v1")).config.time_limits == "bootstrap"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["single", "wrapped", "sync", "vector", "wrapped vector"])
def test_gymnax_through_its_gymnasium_wrappers_gives_the_true_final_observation(form):
    catch, _ = gymnax.make("Catch-bsuite", rows=3)

    def doubled():
        space = gymnasium.spaces.Box(0, 2, (3, 5))
        return TransformObservation(GymnaxToGymWrapper(catch), lambda x: 2 * x, space)

    def doubled_vector():
        return vector.TransformObservation(GymnaxToVectorGymWrapper(catch, 2), lambda x: 2 * x)

    source, brightness = {
        "single": (lambda: GymnaxToGymWrapper(catch), 1),
        "wrapped": (doubled, 2),
        "sync": (lambda: gymnasium.vector.SyncVectorEnv([doubled] * 2), 2),
        "vector": (lambda: GymnaxToVectorGymWrapper(catch, 2), 1),
        "wrapped vector": (doubled_vector, 2),
    }[form]
    with opened(source) as env:
        _, step, *_ = play(env, at_random(env), 4, 2)
    assert step.terminated.tolist() == [[False] * 2, [True] * 2] * 2
    ball_is_on_top = step.final_observation[..., :5].any(axis=-1)
    assert not ball_is_on_top.any() and step.observation[1, :, :5].any(axis=-1).all()
    assert (step.final_observation.max(axis=-1) == brightness).all()


@pytest.mark.slow
def test_jumanjis_own_reset_hides_no_final_observation():
    import jumanji
    from jumanji import wrappers

    snake = jumanji.make("Snake-v1", time_limit=2, num_rows=4, num_cols=4)
    mine = wrappers.MultiToSingleWrapper(wrappers.AutoResetWrapper(snake))
    with opened(mine) as env:
        _, step, *_ = play(env, at_random(env), 2, 2)
    assert step.truncated[1].all() and (step.final_observation[1, :, -1] == 2).all()
    assert isinstance(mine._env, wrappers.AutoResetWrapper)
    with pytest.raises(ecppo.UsageError, match="without VmapAutoResetWrapper"):
        ecppo.check_env(wrappers.VmapAutoResetWrapper(snake))


@pytest.mark.parametrize(
    ("name", "libraries"),
    [
        ("Catch-bsuite", {"gymnax"}),
        ("gymnasium:LunarLander-v3", {"gymnasium", "box2d"}),
        ("envpool:CartPole-v1", {"gymnasium", "envpool"}),
        pytest.param("gymnasium:ALE/Pong-v5", {"gymnasium", "ale-py"}, marks=pytest.mark.slow),
        pytest.param("navix:Navix-Empty-5x5-v0", {"navix", "flax"}, marks=pytest.mark.slow),
    ],
)
def test_an_environment_knows_the_versions_of_its_libraries(name, libraries):
    with opened(name) as env:
        assert env.versions == {
            library: importlib.metadata.version(library) for library in libraries
        }


def wrapped_pong():
    game = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1, obs_type="grayscale")
    return gymnasium.wrappers.TimeLimit(gymnasium.wrappers.MaxAndSkipObservation(game), 30)


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_an_ale_game_is_loaded_once_and_still_resumes_exactly(processes, monkeypatch):
    from ale_py.env import AtariEnv

    with opened(wrapped_pong, processes=processes) as env:
        start, *_ = play(env, at_random(env), 0, 2)
        with monkeypatch.context() as patch:
            patch.setattr(AtariEnv, "load_game", None)
            start, step, *_ = play(env, at_random(env), 75, 2, start)
        assert step.truncated.sum() == 4
        snapshot = env.snapshot(start[0])
        unbroken = play(env, at_random(env), 45, 2, start)[1]
        assert env.restore(start[0], snapshot, start[1]) is None
        resumed = play(env, at_random(env), 45, 2, start)[1]
    assert (resumed.observation == unbroken.observation).all()
    assert (unbroken.observation[14:44, 0] != unbroken.observation[14:44, 1]).any()

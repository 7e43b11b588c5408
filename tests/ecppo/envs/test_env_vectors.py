import functools

import envpool
import gymnasium
import jax
import numpy as np
import pytest
from env_probes import Walk, at_random, keys_for, opened, play
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import ecppo

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


def sync(mode=NEXT, env=Walk):
    return SyncVectorEnv([env] * 3, autoreset_mode=mode)


def forked(mode=NEXT, **arguments):
    return AsyncVectorEnv([Walk] * 3, autoreset_mode=mode, context="fork", **arguments)


FORMS = {
    "single": (Walk, False),
    **{f"sync-{mode.value}": (functools.partial(sync, mode), False) for mode in AutoresetMode},
    **{f"async-{mode.value}": (functools.partial(forked, mode), False) for mode in AutoresetMode},
    "async-unshared": (functools.partial(forked, shared_memory=False), True),
    "wrapped": (lambda: wrappers.RecordEpisodeStatistics(sync(), stats_key="totals"), True),
}


def by_copy(key, observations, mask):
    return jax.numpy.arange(3)


def transitions_of(action, count):
    """Walk's transitions under one action, worked out apart from it."""
    cell = time = 0
    for _ in range(count):
        before, cell, time = [cell, time], cell + action + 1, time + 1
        yield before, cell, cell >= 5, time == 3, [cell, time]
        if cell >= 5 or time == 3:
            cell = time = 0


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_task_gives_the_same_transitions(form):
    source, idles = FORMS[form]
    with opened(source, action_mask=True, log_info=("time", "episode.cell")) as env:
        _, step, seen, _ = play(env, by_copy, 12, 3)
    assert (step.idle is not None) == idles
    real = ~step.idle if idles else np.ones((12, 3), bool)
    assert not (step.reward[~real].any() or (step.terminated | step.truncated)[~real].any())
    for copy, rows in enumerate(real.T):
        found = seen, step.reward, step.terminated, step.truncated, step.final_observation
        found = list(zip(*(values[rows, copy].tolist() for values in found), strict=True))
        assert len(found) >= 8 and found == list(transitions_of(copy, len(found)))
    cells, times = np.moveaxis(step.final_observation, -1, 0)
    np.testing.assert_equal(step.scalars["time"], np.where(real, times, np.nan))
    np.testing.assert_equal(step.scalars["episode.cell"], np.where(step.terminated, cells, np.nan))
    acted_on = real[1:]
    expected = np.arange(3) != step.observation[:-1, :, 1:] % 3
    assert (step.mask[:-1][acted_on] == expected[acted_on]).all()


def test_a_vector_keeps_its_mode_when_another_overwrites_their_shared_metadata():
    first = sync(SAME)
    sync(NEXT)
    with opened(first) as env:
        _, step, *_ = play(env, by_copy, 3, 3)
    assert step.final_observation[2, 0].tolist() == [3, 3]


def test_a_native_vector_idles_after_each_end():
    with opened(gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=4)) as env:
        _, step, *_ = play(env, at_random(env), 10, 3)
    assert step.reward[:, 0].tolist() == [1, 1, 1, 1, 0] * 2
    assert (step.idle[1:] == step.truncated[:-1]).all()


def cart_pool(**args):
    return envpool.make_gymnasium("CartPole-v1", num_envs=3, **args)


@pytest.mark.parametrize("source", ["envpool:CartPole-v1", cart_pool])
def test_envpool_gives_only_transitions_with_their_true_final_observations(source):
    with opened(source, args={"max_episode_steps": 14}) as env:
        _, step, seen, _ = play(env, at_random(env), 80, 3)
    assert step.idle is None and (step.reward == 1).all()
    assert step.terminated.any() and step.truncated.any()
    # Euler's step for the cart and the pole, which a reset in between would break.
    moved = seen[..., ::2] + 0.02 * seen[..., 1::2]
    np.testing.assert_allclose(step.final_observation[..., ::2], moved, atol=1e-6)
    starts = step.observation[step.terminated | step.truncated]
    assert (np.abs(starts) <= 0.05).all() and len(np.unique(starts[:, 0])) == len(starts)


def test_the_key_seeds_an_envpool():
    with opened("envpool:CartPole-v1") as env:
        first, again, other = (np.asarray(env.reset(keys_for(seed, 3))[1]) for seed in (0, 0, 1))
    assert (first == again).all() and not np.isin(other, first).any()


@pytest.mark.slow
def test_atari_frames_stay_bytes():
    with opened("envpool:Pong-v5", keep_bytes=True) as env:
        _, step, *_ = play(env, at_random(env), 2, 2)
    assert step.observation.dtype == np.uint8 and step.observation.shape == (2, 2, 4 * 84 * 84)
    assert step.observation.max() > 200


@pytest.mark.parametrize("source", ["envpool:CartPole-v1", sync])
def test_a_vector_resumes_with_fresh_episodes_and_says_so(source):
    with opened(source) as env:
        (state, observations, _), *_ = play(env, at_random(env), 1, 3)
        with pytest.warns(UserWarning, match="fresh episodes"):
            fresh, mask = env.restore(state, env.snapshot(state), observations)
        _, _, seen, _ = play(env, at_random(env), 1, 3, start=(state, fresh, mask))
    assert (np.abs(seen) <= 0.05).all()


@pytest.mark.parametrize(
    "make", [cart_pool, lambda: gymnasium.make_vec("CartPole-v1", 3, "sync")], ids=["pool", "sync"]
)
@pytest.mark.slow
def test_evaluation_leaves_a_users_vector_alone(make):
    steps = []
    for evaluates in (False, True):
        vector = make()
        with opened(vector) as env:
            start, *_ = play(env, at_random(env), 3, 3)
            if evaluates:
                play(env.for_evaluation(), at_random(env), 5, 3, seed=7)
            steps.append(play(env, at_random(env), 20, 3, start)[1])
        assert not getattr(vector, "closed", False)
    assert (steps[0].observation == steps[1].observation).all()


def test_evaluation_carries_the_statistics_of_a_users_wrapper():
    vector = wrappers.NormalizeObservation(sync())
    vector.update_running_mean = False
    with opened(vector) as env:
        evaluation = env.for_evaluation()
        vector.obs_rms.mean[:] = -7
        np.testing.assert_allclose(evaluation.reset(keys_for(0, 3))[1], 7)


@pytest.mark.slow
def test_evaluation_rebuilds_an_asynchronous_vector_and_says_so():
    vector = forked()
    with opened(vector) as env, pytest.warns(UserWarning, match="set_attr"):
        _, step, *_ = play(env.for_evaluation(), by_copy, 1, 3)
    vector.close()
    assert step.reward.tolist() == [[1, 2, 3]]


def test_a_factorys_vectors_are_closed():
    made = []
    with opened(lambda: made.append(sync()) or made[-1]) as env:
        play(env, by_copy, 1, 3)
        play(env.for_evaluation(), by_copy, 1, 3)
    assert len(made) > 1 and all(vector.closed for vector in made)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (sync, {"num_envs": 4}, "has 3 environments, but num_envs is 4"),
        (sync, {"processes": 2}, "env_processes is 2"),
        (functools.partial(cart_pool, batch_size=2), {}, "batch_size"),
        ("envpool:CartPole-v1", {"args": {"batch_size": 2}}, "batch_size"),
        ("envpool:CartPole-v1", {"args": {"seed": 2}}, "give seed as a setting"),
        ("envpool:CartPole-v1", {"args": {"colour": 2}}, "colour"),
        ("envpool:CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("envpool:CartPole-v1", {"action_mask": True}, "gives no mask"),
    ],
)
def test_a_vector_that_does_not_fit_is_refused(source, options, message):
    with pytest.raises(ecppo.UsageError, match=message), opened(source, **options):
        pass


def test_a_users_vector_serves_one_seed():
    with opened(sync()) as env, pytest.raises(ecppo.UsageError, match="only one seed"):
        for seed in (0, 1):
            play(env, by_copy, 1, 3, seed=seed)

"""Returns and logged scalars, against each library's own account of its episodes."""

import functools
import warnings

import envpool
import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from env_probes import Walk, at_random, opened, play
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers
from probes import random_policy

import ecppo
from ecppo.envs.adapters.gymnasium import factory
from ecppo.learning.episodes import Returns

SMALL_FRAMES = {"img_height": 8, "img_width": 8, "stack_num": 1}
RECIPE = {"episodic_life": True, "reward_clip": True, **SMALL_FRAMES}


def metrics_of(steps):
    """What training would report of these steps."""
    count = jax.jit(lambda: jax.lax.scan(Returns.add, Returns.start(steps.reward.shape[1]), steps))
    return jax.device_get(count()[1].metrics())


def invaders(**args):
    return envpool.make_gymnasium("SpaceInvaders-v5", num_envs=1, seed=4, **args)


def games_of(pool, actions):
    """The score and the clipped rewards of each game, as EnvPool's documentation counts them."""
    for _ in range(2):  # ecppo resets a pool to read it, and that draws random numbers.
        pool.reset()
    games, score, clipped = [], 0, 0
    for action in actions:
        _, reward, lost, cut_off, info = pool.step(action)
        score, clipped = score + info["reward"][0], clipped + reward[0]
        if info["terminated"][0] or cut_off[0]:
            games, score, clipped = [*games, (score, clipped)], 0, 0
        if lost[0] or cut_off[0]:
            pool.step(action)
    return np.array(games).T


def test_a_game_goes_on_after_a_lost_life():
    with opened("envpool:Breakout-v5", args=RECIPE, log_info=("lives",)) as env:
        _, step, *_ = play(env, at_random(env), 300, 2)
    assert step.scalars["lives"].mean() < 3.5
    for lives, lost in zip(step.scalars["lives"].T, step.terminated.T, strict=True):
        assert lives[lost][:6].tolist() == [4, 3, 2, 1, 0, 4]
    assert (step.score.over == step.terminated & (step.scalars["lives"] == 0)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap", [lambda pool: pool, gymnasium.vector.VectorWrapper], ids=["bare", "wrapped"]
)
def test_returns_are_the_scores_of_whole_games(wrap):
    with opened(wrap(invaders(**RECIPE))) as env:
        _, step, _, actions = play(env, at_random(env), 600, 1)
    taken = actions if step.idle is None else actions[~step.idle[:, 0]]
    scores, clipped = games_of(invaders(**RECIPE), taken)
    metrics = metrics_of(step)
    assert step.reward.max() == 1 and scores.mean() > 5 * clipped.mean()
    assert (metrics["episodes"], metrics["episode_return"]) == (len(scores), scores.mean())
    assert step.terminated.sum() >= 3 * len(scores)


@pytest.mark.slow
def test_evaluation_plays_whole_games_and_checks_the_value_of_the_first_life():
    pool = invaders(**RECIPE)
    policy = random_policy(pool.observation_space, pool.action_space, hidden=(), gamma=1.0)
    [actor] = policy._weights.params.actor
    actor.update(kernel=0 * actor["kernel"], bias=jnp.eye(6)[1:2])  # It stands and fires.
    evaluation = ecppo.evaluate(policy, pool, episodes=1, greedy=True)
    scores, clipped = games_of(invaders(**RECIPE), np.ones((1000, 1), int))
    assert evaluation.returns.tolist() == [scores[0]]
    assert 0 < evaluation.value.observed < clipped[0]


def frozen(normaliser):
    normaliser.update_running_mean = False
    return normaliser


def ale_vector(**args):
    factory("ALE/Pong-v5")  # It registers the games.
    return gymnasium.make_vec("ALE/Pong-v5", 1, **args)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (ale_vector, "sums of clipped rewards.*reward_clipping=False"),
        (functools.partial(ale_vector, reward_clipping=False, episodic_life=True), "single lives"),
        (functools.partial(ale_vector, reward_clipping=False), None),
        (lambda: gymnasium.wrappers.ClipReward(Walk(), 0, 1), "clipped.*ClipReward"),
        (
            lambda: SyncVectorEnv([lambda: frozen(gymnasium.wrappers.NormalizeReward(Walk()))]),
            "normalised",
        ),
        (lambda: frozen(vector_wrappers.NormalizeReward(SyncVectorEnv([Walk]))), "normalised"),
    ],
    ids=["ale", "ale-lives", "ale-unclipped", "clip", "inside-a-vector", "around-a-vector"],
)
def test_returns_that_are_no_scores_are_named(make, message):
    with (
        warnings.catch_warnings(action="error") if message is None else pytest.warns(match=message)
    ):
        opened(make).__enter__()


def recorded(env):
    return gymnasium.wrappers.RecordEpisodeStatistics(env)


def logged_catch():
    from gymnax.wrappers.purerl import LogWrapper

    return LogWrapper(gymnax.make("Catch-bsuite", rows=4)[0])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: recorded(gymnasium.make("CartPole-v1")), "episode.r"),
        (lambda: gymnasium.make_vec("CartPole-v1", 3, "sync", wrappers=[recorded]), "episode.r"),
        (
            lambda: vector_wrappers.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 3)),
            "episode.r",
        ),
        pytest.param(logged_catch, "returned_episode_returns", marks=pytest.mark.slow),
    ],
    ids=["single", "sync", "idling", "gymnax"],
)
def test_the_mean_return_is_the_librarys_own(make, name):
    with opened(make, log_info=(name,)) as env:
        _, step, *_ = play(env, at_random(env), 60, 3)
    metrics = metrics_of(step)
    assert metrics["episodes"] > 3
    assert metrics["episode_return"] == pytest.approx(metrics[f"info/{name}"])

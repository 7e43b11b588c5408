"""The search's parts, against loops, closed forms and stories whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import trajectory_of

from ecppo.agents.optimism.lessons import NO_BAR, Lessons, bars, returns_of
from ecppo.agents.optimism.noise import Predictability, visible_features
from ecppo.agents.optimism.progress import Progress
from ecppo.agents.optimism.search import for_scouts
from ecppo.agents.optimism.visits import Visits, cells_of
from ecppo.config.reading import make_config
from ecppo.core.moments import Moments
from ecppo.kernels.rows import Batch
from ecppo.learning.episodes import Outcome
from ecppo.learning.trajectory import Along, Features, Steps

KEY = jax.random.key(0)


def one_copy(rewards, terminated=(), truncated=()):
    times = np.arange(len(rewards))[:, None]
    return trajectory_of(
        rewards=np.float32(rewards)[:, None],
        terminated=np.isin(times, terminated),
        truncated=np.isin(times, truncated),
        features=Features(None, len(rewards), 1, has_finals=True),
    )


def test_a_return_takes_a_value_only_past_a_time_limit_or_the_rollout():
    trajectory = one_copy([1, 2, 4, 8, 16, 32], terminated=[1], truncated=[3])
    after = np.float32([[3], [9], [5], [100], [7], [1000]])
    before = np.float32([[11], [3], [13], [5], [17], [7]])
    returns = returns_of(trajectory, Along(before, after, None), 0.5)
    np.testing.assert_allclose(returns[:, 0], [2, 2, 33, 58, 282, 532])


@pytest.mark.parametrize(
    ("rewards", "values", "expected"),
    [
        pytest.param([0, 0, 0, 0], [0.9, 0.1, 0, 0.2], [0.9, 0.9, 0.9, 0.2], id="straying"),
        pytest.param([0.5, 0, 0, 0], [0.9, 0.1, 0.6, 0], [0.9, 0.4, 0.6, 0], id="collecting"),
        pytest.param([-1, -1, -1, -1], [-2, -9, -9, -9], [-2, -2, -2, -9], id="paying for ever"),
    ],
)
def test_the_bar_is_the_best_that_the_policy_could_have_made_of_the_episode(
    rewards, values, expected
):
    trajectory, start = one_copy(rewards, terminated=[2]), jnp.full(1, NO_BAR)
    _, found = bars(start, trajectory, np.float32(values)[:, None], 0.5)
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-6)


def no_lessons(size):
    steps = Steps(jnp.zeros((size, 1)), None, None, jnp.zeros(size, jnp.int32))
    return Lessons(steps, *jnp.zeros((3, size)))


def numbered(first, count):
    numbers = first + jnp.arange(count)[:, None]
    observations = Batch.of(jnp.float32(numbers))
    observations = Batch(observations.store, observations.rows[:, None])
    return trajectory_of(observations=observations, actions=numbers, rewards=0.0 * numbers)


def test_lessons_are_kept_by_their_squared_sizes_whenever_they_came():
    @jax.jit
    def kept(key):
        lessons = no_lessons(256)
        for rollout, own in enumerate(jax.random.split(key, 20)):
            sizes = jnp.tile(jnp.float32([0, 1, 2]), 200)[:, None]
            lessons = lessons.add(own, numbered(600 * rollout, 600), sizes, 5 * sizes)
        return lessons

    lessons = jax.device_get(jax.vmap(kept)(jax.random.split(KEY, 8)))
    numbers = lessons.steps.actions
    np.testing.assert_array_equal(lessons.steps.observations[..., 0], numbers)
    np.testing.assert_array_equal(lessons.sizes, numbers % 3)
    np.testing.assert_array_equal(lessons.targets, 5 * lessons.sizes)
    assert (lessons.sizes == 2).mean() == pytest.approx(4 / 5, abs=0.03)
    assert (numbers < 6000).mean() == pytest.approx(1 / 2, abs=0.04)


def test_a_lesson_rests_while_it_is_known_and_wears_out_while_it_is_not():
    lessons = no_lessons(3)._replace(sizes=jnp.full(3, 0.5), targets=jnp.ones(3))
    values, luck = jnp.float32([0.95, 0.7, -3]), jnp.float32(0.1)
    np.testing.assert_allclose(lessons.due(values, luck), [0, 0.2, 0.5], atol=1e-6)
    for _ in range(100):
        lessons = lessons.worn(lessons.due(values, luck))
    np.testing.assert_allclose(lessons.due(jnp.zeros(3), luck), [0.5, 0, 0], atol=1e-3)


def test_only_features_that_nothing_predicts_are_hidden():
    random, sums = np.random.default_rng(0), Predictability.start(5)
    for _ in range(40):
        place, actions = random.normal(size=128), random.integers(2, size=128)
        noise, rare = random.normal(size=(3, 128)), random.random(128) < 0.002
        before = np.stack([place, 0 * place, noise[0], noise[0] * (place > 1), 0 * place], axis=1)
        after = [place + 0.5 * noise[2], actions, noise[1], noise[1] * (place > 1), rare]
        sums = sums.add(np.float32(before), actions[:, None], np.float32(after).T)
    assert visible_features(sums).tolist() == [True, True, False, False, True]


def test_first_visits_are_those_of_a_set_for_each_episode():
    random = np.random.default_rng(0)
    cells, ends = random.integers(6, size=(60, 3)), random.random((60, 3)) < 0.1
    visits, early = Visits.start(3).along(cells[:25], ends[:25])
    found = np.concatenate([early, visits.along(cells[25:], ends[25:])[1]])
    for copy in range(3):
        met = set()
        for time in range(60):
            met = set() if ends[time, copy] else met
            assert found[time, copy] == (cells[time, copy] not in met)
            met.add(cells[time, copy])


def test_cells_tell_places_apart_and_ignore_hidden_features():
    noise, visible = np.random.default_rng(0).normal(size=(2, 200, 1)), np.arange(201) < 200
    first, second = (cells_of(np.hstack([np.eye(200), 3 * own]), visible) for own in noise)
    np.testing.assert_array_equal(first, second)
    assert len(set(first.tolist())) > 185  # 200 draws from 4,096 give about 195.


UPDATES = np.arange(200)
STORIES = {
    "nothing ever happens": (0 * UPDATES - 200.0, 0, True),
    "a decoy is learned at once": (1 - 0.7**UPDATES, 0, True),
    "noise alone": (0 * UPDATES, 1, True),
    "slow progress under noise": (UPDATES / 200, 1, False),
    "a late find": (1.0 * (UPDATES > 170), 0, False),
}


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_returns_count_as_stuck_unless_they_rise(story, scale):
    means, noise, is_stuck = STORIES[story]
    returns = scale * (means[:, None] + noise * np.random.default_rng(0).normal(size=(200, 16)))

    def update(progress, each):
        return progress.after(Outcome(jnp.ones(16, bool), each[0], {}), each[1]), None

    progress, _ = jax.lax.scan(update, Progress.start(), (np.float32(returns), UPDATES))
    assert progress.is_stuck(200, 20) == is_stuck


@pytest.mark.parametrize("copies", [1, 64])
@pytest.mark.parametrize(
    ("settings", "is_rising", "share"),
    [
        ({}, False, 1 / 4),
        ({}, True, 1 / 16),
        ({"optimism_gate": "open"}, True, 1 / 4),
        ({"optimism": 30, "optimism_until": 0.25}, False, 1 / 4),
        ({"optimism": 0}, False, 0),
    ],
)
def test_the_scouts_share(copies, settings, is_rising, share):
    config = make_config({"env": "x:y", "agent": "optimistic", "num_envs": copies, **settings})
    progress = Progress.start()._replace(record_update=jnp.int32(500 * is_rising))
    chosen = jax.vmap(lambda update: for_scouts(config, progress, update, 1000))(jnp.arange(500))
    assert chosen.mean() == pytest.approx(share, abs=0.005)


def test_statistics_leave_out_the_rows_that_do_not_count():
    rows = np.float32(np.random.default_rng(0).normal(size=(3, 8, 2)))
    counted, moments = np.arange(8) < np.array([[5], [0], [8]]), Moments.start((2,))
    rows[~counted] = 1e6
    for batch, own in zip(rows, counted, strict=True):
        moments = moments.add(batch, own)
    np.testing.assert_allclose(moments.mean, rows[counted].mean(axis=0), rtol=1e-3)
    np.testing.assert_allclose(moments.variance, rows[counted].var(axis=0), rtol=1e-3)

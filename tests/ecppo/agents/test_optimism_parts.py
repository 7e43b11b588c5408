"""The search's parts, against loops, closed forms and stories whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import trajectory_of

from ecppo.agents.configuration import make_config
from ecppo.agents.optimism.history import History, Steps
from ecppo.agents.optimism.noise import Predictability, visible_features
from ecppo.agents.optimism.paths import NO_BASELINE, Paths, baselines, returns_of
from ecppo.agents.optimism.progress import Progress
from ecppo.agents.optimism.search import for_scouts
from ecppo.agents.optimism.visits import Visits, cells_of
from ecppo.core.moments import Moments
from ecppo.learning.episodes import Outcome
from ecppo.learning.trajectory import Along, Features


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
    trajectory, start = one_copy(rewards, terminated=[2]), jnp.full(1, NO_BASELINE)
    _, found = baselines(start, trajectory, np.float32(values)[:, None], 0.5)
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-6)


def numbered_steps(numbers):
    return Steps(jnp.float32(numbers)[..., None], None, None, jnp.int32(numbers))


@pytest.mark.parametrize(("kept", "length"), [(256, 32), (50, 32), (1, 16), (428, 300), (20, 300)])
def test_a_path_goes_back_through_its_episode_as_far_as_the_history_does(kept, length):
    random, total = np.random.default_rng(kept), 12 * length
    numbers, ends = np.arange(3 * total).reshape(total, 3), random.random((total, 3)) < 0.01
    history = History(numbered_steps(np.full((kept, 3), -1)), jnp.ones((kept, 3), bool))
    add, follow = jax.jit(History.after), jax.jit(History.path)
    for update, first in enumerate(range(0, total, length)):
        rollout = History(numbered_steps(numbers[first:][:length]), ends[first:][:length])
        advantages = np.float32(0.1 * (random.random((length, 3)) < 0.1))
        time, env = first + random.integers(length), random.integers(3)
        advantages[time - first, env] = 2
        history = add(history, rollout, update)
        steps, found = jax.device_get(follow(history, rollout, update, advantages, 0.99))
        np.testing.assert_array_equal(steps.observations[:, 0], steps.actions)

        expected = {first + t: size for t, size in enumerate(advantages[:, env]) if size}
        for earlier in range(time - 1, max(min(first, first + length - kept), 0) - 1, -1):
            if ends[earlier, env]:
                break
            expected[earlier] = max(expected.get(earlier, 0), 2 * 0.99 ** (time - earlier))
        taught = dict(zip(steps.actions[found > 0].tolist(), found[found > 0], strict=True))
        assert taught == pytest.approx({n: expected[n // 3] for n in taught}, rel=1e-4)
        reach = 127 if max(kept, length) > 256 else total
        assert {3 * t + env for t in expected if abs(t - time) <= reach} <= taught.keys()
        assert all(number % 3 == env for number in taught)


def no_paths(*shape):
    return Paths(numbered_steps(np.zeros(shape)), *jnp.zeros((2, *shape)))


def test_the_paths_with_the_largest_advantages_are_kept_whenever_they_came():
    paths = no_paths(3, 2)
    assert not paths.would_keep(jnp.full(2, 0.001))
    for number in [5, 1, 9, 2, 7, 3, 4]:
        if paths.would_keep(advantages := jnp.float32([0, number])):
            paths = paths.with_path(numbered_steps(np.full(2, number)), advantages, 2 * advantages)
    assert sorted(paths.steps.actions[:, 0].tolist()) == [5, 7, 9]
    np.testing.assert_array_equal(paths.targets[:, 1], 2 * paths.steps.actions[:, 1])
    np.testing.assert_array_equal(paths.steps.observations[..., 0], paths.advantages)


def test_a_lesson_rests_while_it_is_known_and_wears_out_while_it_is_not():
    paths = no_paths(3)._replace(advantages=jnp.full(3, 0.5), targets=jnp.ones(3))
    values, margin = jnp.float32([0.95, 0.7, -3]), jnp.float32(0.1)
    np.testing.assert_allclose(paths.priorities(values, margin), [0, 0.2, 0.5], atol=1e-6)
    paths = jax.lax.fori_loop(
        0, 500, lambda _, old: old.decayed(old.priorities(values, margin)), paths
    )
    np.testing.assert_allclose(paths.priorities(jnp.zeros(3), margin), [0.5, 0, 0], atol=1e-3)


def test_only_features_that_nothing_predicts_are_hidden():
    random, sums = np.random.default_rng(0), Predictability.start(5)
    for _ in range(40):
        place, actions = random.normal(size=128), random.integers(2, size=128)
        noise, rare = random.normal(size=(3, 128)), random.random(128) < 0.002
        before = np.stack([place, 0 * place, noise[0], noise[0] * (place > 1), 0 * place], axis=1)
        after = [place + 0.5 * noise[2], actions, noise[1], noise[1] * (place > 1), rare]
        sums = sums.add(np.float32(before), actions[:, None], np.float32(after).T)
    assert visible_features(sums).tolist() == [True, True, False, False, True]


@pytest.mark.parametrize("length", [25, 32, 256])
def test_first_visits_are_those_of_a_set_for_each_episode_and_are_counted(length):
    random, shape = np.random.default_rng(0), (2 * length, 3)
    cells, ends = random.integers(20, size=shape), random.random(shape) < 0.05
    visits, early = Visits.start(3).along(cells[:length], ends[:length])
    visits, late = visits.along(cells[length:], ends[length:])
    found = np.concatenate([early, late])
    for env in range(3):
        met = set()
        for time in range(2 * length):
            met = set() if ends[time, env] else met
            assert found[time, env] == (cells[time, env] not in met)
            met.add(cells[time, env])
    counts = np.bincount(cells[found], minlength=21)
    np.testing.assert_allclose(visits.rarity(np.arange(21)), 1 / np.maximum(counts, 1))


def test_cells_tell_places_apart_and_ignore_hidden_features():
    noise, visible = np.random.default_rng(0).normal(size=(2, 200, 1)), np.arange(201) < 200
    first, second = (cells_of(np.hstack([np.eye(200), 3 * own]), None, visible) for own in noise)
    np.testing.assert_array_equal(first, second)
    assert len(set(first.tolist())) > 195


def test_cells_follow_a_features_scale_but_not_the_drift_of_its_moments():
    def cells(places, mean, deviation):
        moments = Moments(1.0, jnp.full(1, mean), jnp.full(1, deviation**2))
        return cells_of(places[:, None], moments, np.ones(1, bool)).tolist()

    places = np.linspace(0, 1 / 16, 100)
    assert cells(places, 0.0, 1 / 64) == cells(places, 0.3, 1.2 / 64)
    assert len(set(cells(places, 0.0, 1 / 64))) == 9
    assert cells(np.arange(9), 0.0, 2.0) == cells(np.arange(9), 5.0, 0.1)


UPDATES = np.arange(200)
STORIES = {
    "nothing ever happens": (0 * UPDATES - 200.0, 0, True),
    "a decoy is learned at once": (1 - 0.7**UPDATES, 0, True),
    "noise alone": (0 * UPDATES, 1, True),
    "slow progress under noise": (UPDATES / 200, 1, False),
    "slow progress after a lucky start": (np.where(UPDATES == 0, 9, UPDATES / 200), 0, False),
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


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize(
    ("returns", "has_no_signal"),
    [
        pytest.param([0] * 16, True, id="no reward"),
        pytest.param([-200] * 16, True, id="a cost until the time limit"),
        pytest.param([1] + [0] * 15, True, id="one lucky episode"),
        pytest.param([-1, 1.2] * 8, True, id="noise"),
        pytest.param([9, 15] * 8, False, id="a slow starter"),
        pytest.param([-900, -1500] * 8, False, id="a slow starter with costs"),
        pytest.param([], False, id="a long first episode"),
    ],
)
def test_returns_are_barren_only_if_they_show_nothing_to_learn_from(returns, has_no_signal, scale):
    ended = Outcome(jnp.ones(len(returns), bool), scale * jnp.float32(returns), {})
    progress = Progress.start().after(ended, jnp.int32(50))
    assert progress.has_no_signal() == has_no_signal
    assert not progress._replace(record_update=jnp.int32(30)).has_no_signal()


@pytest.mark.parametrize("envs", [1, 64])
@pytest.mark.parametrize(
    ("settings", "record_update", "share"),
    [
        ({}, -500, 1 / 4),
        ({}, 500, 1 / 16),
        ({"optimism_patience": 100}, 0, (100 / 4 + 400 * 3 / 4) / 500),
        ({"optimism": 30, "optimism_until": 0.25}, -500, 1 / 4),
        ({"optimism": 0}, 0, 0),
    ],
)
def test_the_scouts_share(envs, settings, record_update, share):
    config = make_config({"env": "x:y", "agent": "optimistic", "num_envs": envs, **settings})
    unrewarded = Progress.start().after(Outcome(jnp.ones(1, bool), jnp.zeros(1), {}), jnp.int32(0))
    progress = unrewarded._replace(record_update=jnp.int32(record_update))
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

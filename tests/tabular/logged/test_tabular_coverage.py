"""The default on logs whose loggers prefer good actions, where the true values are known."""

import importlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ebo_tabular import fit, read_transitions


@pytest.fixture(scope="module")
def tool():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[3] / "experiments/intervals")
        yield importlib.import_module("coverage_tabular_logs")


def coverage(tool, make, rows, logs, **options):
    """For each policy, the mean of each measure over logs."""
    rng, results = np.random.default_rng(11), []
    for _ in range(logs):
        world = make(rng)
        results.append(tool.measure_world(world, world.truth(), rows, rng, **options))
    return {
        name: {
            key: np.mean([each[name][key] for each in results])
            for key in measures.keys() - {"best", "better"}  # these are pairs of arrays
        }
        for name, measures in results[0].items()
    }


def test_the_simulated_tasks_are_the_known_ones(tool):
    shop = tool.worlds.shop().truth()
    values = shop.logger, shop.values["up to 8"], shop.values["up to 12"]
    assert_allclose(values, [63.5, 71.6, 59.9], atol=0.05)
    assert tool.worlds.frozen_lake().truth().values["optimal"] == pytest.approx(0.542, abs=1e-4)
    for name, task in ("CartPole-v1", "cart-pole"), ("MountainCar-v0", "mountain-car"):
        control, env, rng = (
            tool.CONTROLS[task](),
            gymnasium.make(name).unwrapped,
            np.random.default_rng(0),
        )
        for _, state, action, reward, after, done in control.play(control.logger, 1, 400, rng):
            env.state = state[0]
            observation, paid, ended, *_ = env.step(int(action[0]))
            assert_allclose([*observation, paid, ended], [*after[0], *reward, *done], atol=1e-6)
        assert done[0]


def test_the_shops_better_policy_is_not_called_worse(tool):
    shop = tool.worlds.shop()
    log = tool.worlds.simulate(shop, 5000, np.random.default_rng(0))
    policy = shop.policies["up to 8"][list(map(int, log.states))]
    result = fit(log, 0.95, policy=policy, samples=100)
    start = result.policy.from_start
    assert start.value.lower < 71.6 < start.value.upper
    assert 0.05 < start.probability_better < 0.95
    assert result.verdict.startswith("The log cannot tell")
    for state, action in result.to_collect[:3]:
        at = log.states.index(state), log.actions.index(action)
        assert policy[at] == 1
        assert result.visits[at] < np.mean(result.visits[result.visits > 0])


def test_plural_terminals_give_the_episodic_value():
    """A step pays 1 with probability 0.26, and ends the episode with probability 0.28."""
    rng = np.random.default_rng(0)
    log = {"state": [0] * 5000, "action": [0] * 5000, "next_state": [0] * 5000}
    log |= {"reward": rng.random(5000) < 0.26, "terminals": rng.random(5000) < 0.28}
    value = fit(log, 0.9, policy={0: 0}, level=0.99, samples=100).policy.from_start.value
    assert 0.65 < value.lower < 0.26 / (1 - 0.9 * 0.72) < value.upper < 0.85


@pytest.mark.slow
def test_a_log_of_713_states_and_8000_pairs_fits_without_a_discount():
    rng = np.random.default_rng(0)
    state, action = np.divmod(np.tile(rng.permutation(713 * 25)[:8000], 5), 25)
    done = rng.random(len(state)) < 0.2
    survived = done & (rng.random(len(state)) < 0.75)
    log = read_transitions((state, action, survived, rng.integers(713, size=len(state)), done))
    policy = dict(zip(state.tolist(), action.tolist(), strict=True))
    result = fit(log, 1, policy=policy, samples=100, level=0.99)
    assert (result.visits.shape, np.count_nonzero(result.visits)) == ((713, 25), 8000)
    value = result.policy.from_start.value
    assert 0.6 < value.lower < 0.75 < value.upper < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("rows", [10_000, 100_000])
def test_clicks_are_covered_at_any_length(tool, rows):
    found = coverage(tool, tool.worlds.clicks, rows, 60)["uniform"]
    assert min(found["value"], found["gain"], found["q"]) >= 0.87
    assert found["width"] < 0.5 / np.sqrt(rows)


@pytest.mark.slow
def test_the_shops_optimal_values_are_not_those_of_its_luckiest_states(tool):
    found = coverage(tool, lambda rng: tool.worlds.shop(), 5000, 15)
    assert found["up to 6"]["q"] >= 0.87
    assert all(policy["gain"] >= 0.8 and policy["wrong"] == 0 for policy in found.values())


@pytest.mark.slow
def test_a_rarely_logged_action_is_not_ranked_by_a_trend_among_the_others(tool):
    """The rarer of the two usual actions is the better, and the rarest is never the best."""
    world, rng = tool.worlds.tutoring(), np.random.default_rng(5)
    assert not (world.optimal_q().argmax(axis=1) == 2).any()
    logs = (tool.worlds.simulate(world, 20_000, rng) for _ in range(25))
    assert max(fit(log, 1, samples=400).probability_best[:, 2].max() for log in logs) < 0.8


@pytest.mark.slow
def test_features_narrow_the_shops_interval(tool):
    found = coverage(tool, lambda rng: tool.worlds.shop(), 5000, 10, features=True)
    assert found["up to 8"]["value"] >= 0.8
    assert found["up to 8"]["width"] < 15
    assert (found["up to 8"]["finite"], found["up to 12"]["finite"]) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("is_bounded", [False, True])
def test_a_machine_that_ages_far_past_the_log_is_covered(tool, is_bounded):
    wear = tool.worlds.wear()
    wear = wear._replace(policies={"old": wear.policies["replace at 30"]})
    found = coverage(tool, lambda rng: wear, 2000, 16, draws=100, is_bounded=is_bounded)["old"]
    assert min(found["value"], found["gain"], found["q"]) >= 0.87
    assert (found["finite"] == 1) == is_bounded


@pytest.mark.slow
def test_a_short_irrigation_log_covers_the_optimal_values_with_finite_ends(tool):
    world = tool.worlds.irrigation()
    world = world._replace(policies={"keep 4": world.policies["keep 4"]})
    found = coverage(tool, lambda rng: world, 2000, 30, is_bounded=True)["keep 4"]
    assert found["q"] >= 0.87
    assert found["q finite"] == 1

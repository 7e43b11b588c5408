"""The optimal Q-values of `fit` against known MDPs."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ebo_tabular import MixingWarning, Transitions, fit, read_transitions
from ebo_theory import InputError, gymnasium_mdp, optimal_q

# The pair (b, y) is never visited.
ROWS = [("a", "x", 0, "b", 0), ("a", "x", 2, "b", 0), ("a", "y", 1, "", 1), ("b", "x", 3, "", 1)]
ROWS += [("b", "x", 5, "", 1)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def forest_log(rows, rng):
    state, cut = rng.integers([3, 2], size=(rows, 2)).T
    after = np.where(cut | (rng.random(rows) < 0.1), 0, np.minimum(state + 1, 2))
    reward = np.array([[0, 0], [0, 1], [4, 2]])[state, cut]
    return Transitions(("0", "1", "2"), ("wait", "cut"), state, cut, reward, after)


def test_intervals_close_on_the_forests_values(rng):
    widths = []
    for rows in (3_000, 300_000):
        result = fit(forest_log(rows, rng), 0.9, level=0.99)
        assert (result.lower[:, 0] < [26.244, 29.484, 33.484]).all()
        assert (result.upper[:, 0] > [26.244, 29.484, 33.484]).all()
        widths.append((result.upper - result.lower).max())
    assert widths[1] == pytest.approx(widths[0] / 10, rel=0.2)
    assert result.probability_best.tolist() == [[1, 0]] * 3


def test_a_given_prior_is_the_law_of_unvisited_pairs_and_reaches_earlier_states():
    result = fit(ROWS * 200, 0.5, prior_mean=100, prior_std=3, level=0.8)
    assert (result.prior_mean, result.prior_std) == (100, 3)
    interval = result.lower[1, 1], result.upper[1, 1]
    assert_allclose(interval, stats.norm.interval(0.8, 100, 3), atol=0.25)
    assert result.mean[0, 0] == pytest.approx(1 + 0.5 * 100, abs=0.2)


def test_half_a_prior_is_completed_from_the_rows_targets():
    # The targets are 2, 4, 1, 3 and 5.
    assert fit(ROWS, 0.5, prior_std=7).prior_mean == pytest.approx(3)
    result = fit(ROWS, 0.5, prior_mean=-9)
    assert (result.prior_std, result.std[1, 1]) == pytest.approx([np.sqrt(2)] * 2, rel=0.05)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_the_units_of_reward_do_not_matter(scale):
    scaled = [(s, a, scale * reward, after, done) for s, a, reward, after, done in ROWS]
    plain, found = (fit(rows, 0.5, samples=500) for rows in (ROWS, scaled))
    assert_allclose(found.lower / scale, plain.lower, rtol=1e-4)
    assert_allclose(found.probability_best, plain.probability_best, atol=0.005)


def test_the_seed_decides_the_result():
    done = []
    results = [fit(ROWS, 0.5, samples=500, seed=x, on_progress=done.append).std for x in (1, 1, 2)]
    assert_array_equal(results[0], results[1])
    assert (results[0] != results[2]).all()
    assert sum(done) == 3 * 500


def test_too_few_draws_warn_and_too_many_are_refused():
    with pytest.warns(MixingWarning, match="40 draws are too few"):
        fit(ROWS, 0.5, samples=40)
    wide = read_transitions([(n, 0, 0, n) for n in range(100)])
    with pytest.raises(InputError, match="lower samples to 1,000,000"):
        fit(wide, 0.5, samples=10**7)


@pytest.mark.slow
def test_a_log_of_taxi_gives_its_values(rng):
    taxi = gymnasium_mdp("Taxi-v4", 0.99)
    state, action = np.tile(np.indices((500, 6)).reshape(2, -1), 20)
    after = taxi.transitions.argmax(axis=-1)[state, action]
    log = state, action, taxi.rewards[state, action], after, after == 500
    result, truth = fit(log, 0.99, samples=100), optimal_q(taxi)[:500]
    assert np.median(abs(result.mean - truth)) < 0.1
    assert np.mean((result.lower <= truth) & (truth <= result.upper)) > 0.88


@pytest.mark.slow
def test_short_logs_of_close_actions_are_covered(rng):
    """With 300 rows nearly every pair is tried, so the intervals are finite."""
    tool = runpy.run_path(
        str(Path(__file__).parents[3] / "experiments/intervals/coverage_tabular.py")
    )
    logs = [tool["measure"](tool["close_actions"](rng), 300, rng) for _ in range(40)]
    assert np.mean([log["covered"] for log in logs]) > 0.88
    assert np.mean([log["policy"] for log in logs]) > 0.78
    assert np.median([log["width"] for log in logs]) < 5.2

import itertools

import numpy as np
import pytest
from scipy import stats

from ecppo.core.intervals import mean_interval
from ecppo.report import scores
from ecppo.report.aggregates import interquartile_mean, probability_of_improvement
from ecppo.store.curves import compact


def test_seed_scores_get_a_wide_and_repeatable_interval():
    found = mean_interval([0, 0, 0, 100, 100])
    # A resample's mean is 20 times a binomial count.
    assert found == (40, *20 * stats.binom.ppf([0.025, 0.975], 5, 0.4))
    values = np.random.default_rng(0).normal(size=7)
    assert mean_interval(values) == mean_interval(values)


@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_many_values_give_the_normal_interval(confidence):
    values = np.random.default_rng(1).normal(3, 2, size=400)
    _, low, high = mean_interval(values, confidence)
    expected = stats.norm.interval(confidence, values.mean(), stats.sem(values))
    np.testing.assert_allclose([low, high], expected, atol=0.01)


@pytest.mark.filterwarnings("error")
def test_degenerate_samples_are_quiet():
    np.testing.assert_equal(tuple(mean_interval([5])), (5, np.nan, np.nan))
    assert mean_interval([2, 2, 2]) == (2, 2, 2)
    assert np.isnan([mean_interval([]), mean_interval([1, np.nan])]).all()


def test_scores_of_known_curves():
    assert scores.curve_mean(np.array([[0.0, 4, 4], [2, 2, 2]])).tolist() == [3, 2]
    assert scores.curve_mean(np.array([[7.0]])).tolist() == [7]
    assert scores.final(np.arange(50.0)) == 47
    assert scores.final(np.arange(3.0)) == 2


@pytest.mark.parametrize(("updates", "width"), [(50, 1), (199, 1), (200, 2), (1220, 12)])
def test_smoothing_is_a_forward_mean(updates, width):
    curve = np.random.default_rng(2).normal(size=updates)
    expected = np.convolve(curve, np.ones(width) / width, "valid")
    np.testing.assert_allclose(scores.smoothed(curve[None])[0], expected, atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_updates_without_an_episode_do_not_count_as_zero():
    values = np.array([[1, np.nan, np.nan], [3, 5, np.nan], [8, np.nan, np.nan]])
    np.testing.assert_equal(scores.mean_of_present(values, 0), [4, 5, np.nan])
    expected = [stats.sem([1, 3, 8]), np.nan, np.nan]
    np.testing.assert_allclose(scores.standard_error(values), expected)


def test_the_interquartile_mean_weighs_environments_equally():
    rng = np.random.default_rng(3)
    few, many = rng.normal(size=3), rng.normal(1, size=12)
    found = interquartile_mean([few, many])
    assert found.estimate == pytest.approx(stats.trim_mean([*np.repeat(few, 4), *many], 0.25))
    assert found.low < found.estimate < found.high


def test_resampling_stays_within_environments():
    assert interquartile_mean([np.zeros(3), np.ones(5)]) == pytest.approx((0.5, 0.5, 0.5))


def test_the_probability_of_improvement_counts_pairs():
    rng = np.random.default_rng(4)
    ours, theirs = ([rng.integers(4, size=n) for n in sizes] for sizes in ((3, 8), (5, 2)))
    chances = [
        np.mean([(a > b) + (a == b) / 2 for a, b in itertools.product(own, other)])
        for own, other in zip(ours, theirs, strict=True)
    ]
    assert probability_of_improvement(ours, theirs).estimate == pytest.approx(np.mean(chances))


def test_rounding_keeps_its_promised_precision():
    rng = np.random.default_rng(5)
    values = np.append(rng.normal(size=999) * 10.0 ** rng.integers(-8, 8, 999), [0, 1, np.nan])
    limits = {"last_return": 6.2e-5, "episode_return": 6.2e-5, "clip_scale": 2e-3}
    rounded = compact(dict.fromkeys([*limits, "uncertainty"], values[None]))
    for name, limit in limits.items():
        np.testing.assert_allclose(rounded[name][0], values, rtol=limit)
        assert rounded[name][0, -2] == 1

import itertools

import numpy as np
import pytest
from scipy import stats

from ecppo.core.curves import compact
from ecppo.core.intervals import mean_interval
from ecppo.report import scores
from ecppo.report.aggregates import interquartile_mean, probability_of_improvement
from ecppo.report.student import ratio_of_sums, sum_of_means


def test_seed_scores_get_a_wide_and_repeatable_interval():
    found = mean_interval([0, 0, 0, 100, 100])
    # A resample's mean is 20 times a binomial count.
    assert found == (40, *20 * stats.binom.ppf([0.025, 0.975], 5, 0.4))
    values = np.random.default_rng(0).normal(size=7)
    assert mean_interval(values) == mean_interval(values)


def test_many_values_give_the_normal_interval():
    values = np.random.default_rng(1).normal(3, 2, size=400)
    _, low, high = mean_interval(values)
    expected = stats.norm.interval(0.95, values.mean(), stats.sem(values))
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
    few, many = rng.uniform(0, 0.6, 3), rng.uniform(0.3, 1, 12)
    found = interquartile_mean([few, many])
    assert found.estimate == pytest.approx(stats.trim_mean([*np.repeat(few, 4), *many], 0.25))
    assert found.low < found.estimate < found.high


def test_differences_between_environments_are_no_doubt():
    assert interquartile_mean([np.zeros(3), np.ones(5)]) == pytest.approx((0.5, 0.5, 0.5))


def test_the_probability_of_improvement_counts_pairs():
    rng = np.random.default_rng(4)
    ours, theirs = ([rng.integers(4, size=n) for n in sizes] for sizes in ((3, 8), (5, 2)))
    chances = [
        np.mean([(a > b) + (a == b) / 2 for a, b in itertools.product(own, other)])
        for own, other in zip(ours, theirs, strict=True)
    ]
    assert probability_of_improvement(ours, theirs).estimate == pytest.approx(np.mean(chances))


def test_a_difference_of_means_gets_welchs_interval():
    rng = np.random.default_rng(6)
    first, second = rng.normal(size=3), rng.normal(2, 3, size=7)
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert sum_of_means([first, -second])[1:] == pytest.approx(expected)


def test_a_ratios_bounds_are_where_a_t_test_turns():
    rng = np.random.default_rng(7)
    above, below = rng.normal(3, 1, size=4), rng.normal(5, 1, size=4)
    apart, paired = (ratio_of_sums({"a": above}, {name: below}) for name in "ba")
    for ratio in apart[1:]:
        assert stats.ttest_ind(above, ratio * below, equal_var=False).pvalue == pytest.approx(0.05)
    for ratio in paired[1:]:
        assert stats.ttest_rel(above, ratio * below).pvalue == pytest.approx(0.05)
    assert apart.low < apart.estimate == above.mean() / below.mean() < apart.high


@pytest.mark.parametrize(("envs", "seeds"), [(1, 3), (1, 5), (4, 5)])
def test_the_intervals_of_few_seeds_hold_the_truth(envs, seeds):
    """A percentile bootstrap's hold it in 60% to 92% of such studies."""
    rng = np.random.default_rng(8)

    def scores(lead=0.0):
        offsets = 0.05 * (np.arange(envs) - (envs - 1) / 2)
        return [rng.normal(0.5 + offset + lead, 0.05, seeds) for offset in offsets]

    for truth, interval in [
        (0.5 * envs, lambda: sum_of_means(scores())),
        (0.5, lambda: interquartile_mean(scores())),
        (0.5, lambda: probability_of_improvement(scores(), scores())),
        (stats.norm.cdf(1), lambda: probability_of_improvement(scores(0.05 * 2**0.5), scores())),
    ]:
        _, low, high = np.array([interval() for _ in range(500)]).T
        assert np.mean((low <= truth) & (truth <= high)) >= 0.925
        assert np.median(high - low) < 0.9


def test_rounding_keeps_its_promised_precision():
    rng = np.random.default_rng(5)
    values = np.append(rng.normal(size=999) * 10.0 ** rng.integers(-8, 8, 999), [0, 1, np.nan])
    limits = {"last_return": 6.2e-5, "episode_return": 6.2e-5, "clip_scale": 2e-3}
    rounded = compact(dict.fromkeys([*limits, "uncertainty"], values[None]))
    for name, limit in limits.items():
        np.testing.assert_allclose(rounded[name][0], values, rtol=limit)
        assert rounded[name][0, -2] == 1

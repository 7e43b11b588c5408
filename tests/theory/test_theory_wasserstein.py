import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.stats import wasserstein_distance

import ebo_theory as ebo


def best_of_all_matchings(first, second, p):
    distances = np.abs(first[:, None] - second).max(axis=(2, 3))
    plans = [distances[range(5), order] for order in itertools.permutations(range(5))]
    if p == math.inf:
        return min(plan.max() for plan in plans)
    if p % 1:
        return min(np.mean(plan**p) for plan in plans) ** (1 / p)
    # Integer arithmetic cannot overflow, however large p is.
    cost = min(Fraction(sum(int(distance) ** p for distance in plan), 5) for plan in plans)
    return math.exp((math.log(cost.numerator) - math.log(cost.denominator)) / p)


@pytest.mark.parametrize("p", [1, 1.5, 2, 4, 7, 1000, math.inf])
@pytest.mark.parametrize("seed", range(5))
def test_samples_match_a_search_of_all_matchings(seed, p):
    first, second = np.random.default_rng(seed).integers(-50, 50, (2, 5, 2, 2))
    first[0] += 10**6
    second[3] += 10**6
    expected = best_of_all_matchings(first, second, p)
    assert ebo.sample_wasserstein(first, second, p=p) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("sizes", [(6, 4), (1, 9), (7, 5)])
def test_unequal_numbers_of_samples_match_scipy_on_the_line(sizes):
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=(size, 1, 1)) for size in sizes)
    expected = wasserstein_distance(first.ravel(), second.ravel())
    assert ebo.sample_wasserstein(first, second) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("p", [1, 9, math.inf])
def test_the_order_of_samples_does_not_matter(p):
    samples = np.random.default_rng(0).normal(size=(8, 2, 3))
    assert ebo.sample_wasserstein(samples, samples[::-1], p=p) == 0


@pytest.mark.parametrize(
    ("shape", "p", "message"),
    [
        ((2, 1, 1), 0.5, "p is 0.5"),
        ((2, 1, 1), math.nan, "p is nan"),
        ((2, 1, 2), 1, "second has shape"),
        ((0, 1, 1), 1, "second has shape"),
        ((5000, 1, 1), 1, "at most 4,096"),
    ],
)
def test_bad_samples_are_refused(shape, p, message):
    with pytest.raises(ebo.InputError, match=message):
        ebo.sample_wasserstein(np.zeros((2, 1, 1)), np.zeros(shape), p=p)


@pytest.mark.parametrize("seed", range(5))
def test_gaussians_match_the_trace_formula(seed):
    rng = np.random.default_rng(seed)
    means, (a, b) = rng.normal(size=(2, 2, 3)), (f @ f.T for f in rng.normal(size=(2, 6, 9)))
    cross = sqrtm(sqrtm(a) @ b @ sqrtm(a))
    expected = math.sqrt(np.sum((means[0] - means[1]) ** 2) + np.trace(a + b - 2 * cross))
    actual = ebo.gaussian_w2(ebo.Gaussian(means[0], a), ebo.Gaussian(means[1], b))
    assert actual == pytest.approx(expected, rel=1e-10)


def test_close_and_singular_gaussians_keep_their_digits():
    def w2(first, second):
        return ebo.gaussian_w2(ebo.Gaussian([[0, 0]], first), ebo.Gaussian([[0, 0]], second))

    assert w2(1, (1 + 1e-10) ** 2) == pytest.approx(math.sqrt(2) * 1e-10, rel=1e-4, abs=0)
    assert w2([[9, 0], [0, 0]], [[0, 0], [0, 16]]) == pytest.approx(5)

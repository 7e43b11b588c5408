import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebo_theory as ebo

NOISE = ebo.GaussianNoise(variance=0.2)
PAPER = ebo.evaluation_operator(ebo.paper_mdp())


def test_the_papers_fixed_point():
    fixed = ebo.fixed_point(PAPER, NOISE)
    assert_allclose(fixed.mean, [[-3.345333674, -4.105711554]], rtol=0, atol=1e-9)
    expected = [[0.633458721, 0.433458721], [0.433458721, 0.633458721]]
    assert_allclose(fixed.covariance, expected, rtol=0, atol=1e-9)


def test_the_papers_w2_curve():
    fixed, law, curve = ebo.fixed_point(PAPER, NOISE), ebo.Gaussian([[0, 0]], 2), []
    for _ in range(51):
        curve.append(ebo.gaussian_w2(law, fixed))
        law = ebo.ebo_gaussian(PAPER, law, NOISE)
    expected = [5.397091882, 4.815512549, 1.862162196, 0.027512303]
    assert_allclose(np.array(curve)[[0, 1, 10, 50]], expected, rtol=0, atol=1e-9)


def test_a_euclidean_ratio_above_gamma_is_no_failure_of_theorem_1():
    fixed = ebo.fixed_point(PAPER, NOISE)
    start = ebo.Gaussian(fixed.mean + ebo.paper_mdp().policy, fixed.covariance)
    after = ebo.gaussian_w2(ebo.ebo_gaussian(PAPER, start, NOISE), fixed)
    assert after / ebo.gaussian_w2(start, fixed) == pytest.approx(0.907508, abs=1e-6)
    assert ebo.check_contraction(PAPER, NOISE)


@pytest.mark.parametrize("kind", ["number", "table", "singular matrix"])
@pytest.mark.parametrize("seed", range(6))
def test_random_fixed_points_match_kronecker_and_the_iteration(seed, kind):
    rng = np.random.default_rng(seed)
    shape = (12, 2) if seed == 0 else tuple(rng.integers(1, 5, 2))
    mdp, size = ebo.random_mdp(*shape, gamma=0.7, seed=seed), np.prod(shape)
    policy = rng.dirichlet(np.ones(shape[1]), shape[0])
    operator = [
        ebo.evaluation_operator(mdp, policy),
        ebo.n_step_operator(mdp, 2, policy),
        ebo.lambda_operator(mdp, 0.5, policy),
    ][seed % 3]
    table, factor = rng.uniform(size=shape), rng.normal(size=(size, 2))
    noise, source = {
        "number": (NOISE, 0.2 * np.eye(size)),
        "table": (ebo.GaussianNoise(variance=table), np.diag(table.ravel())),
        "singular matrix": (ebo.GaussianNoise(covariance=factor @ factor.T), factor @ factor.T),
    }[kind]
    basis = np.eye(size).reshape(size, *shape)
    matrix = (operator(basis) - operator(0 * basis)).reshape(size, size).T
    kronecker = np.linalg.solve(np.eye(size**2) - np.kron(matrix, matrix), source.ravel())
    iterate = ebo.Gaussian(np.ones(shape), 3)
    for _ in range(100):
        iterate = ebo.ebo_gaussian(operator, iterate, noise)
    for law in (ebo.fixed_point(operator, noise), iterate):
        assert_allclose(law.mean, ebo.evaluate_policy(mdp, policy), rtol=0, atol=1e-12)
        assert_allclose(law.covariance.ravel(), kronecker, rtol=0, atol=1e-12)


def test_a_periodic_chain_with_gamma_near_one_keeps_its_digits():
    gamma = 0.999999
    ring = ebo.MDP(np.roll(np.eye(12), 1, axis=1)[:, None], np.ones((12, 1)), gamma)
    covariance = ebo.fixed_point(ebo.evaluation_operator(ring), NOISE).covariance
    assert_allclose(covariance * (1 - gamma**2) / 0.2, np.eye(12), rtol=0, atol=1e-8)


COVARIANCE = np.array([[1, -0.6], [-0.6, 0.5]])


def uniform_noise(rng, shape):
    return rng.uniform(-(3**0.5), 3**0.5, shape) @ np.linalg.cholesky(COVARIANCE).T


@pytest.mark.parametrize("noise", [ebo.GaussianNoise(covariance=COVARIANCE), uniform_noise])
def test_any_noise_of_one_covariance_reaches_the_same_moments(noise):
    rng, count = np.random.default_rng(0), 20_000
    fixed = ebo.fixed_point(PAPER, ebo.GaussianNoise(covariance=COVARIANCE))
    iterates = np.zeros((count, 1, 2))
    for _ in range(100):
        iterates = ebo.ebo_samples(PAPER, iterates, noise, rng=rng)
    variance = fixed.covariance.max()
    for samples in (iterates, fixed.sample(count, rng=rng)):
        assert_allclose(samples.mean(axis=0), fixed.mean, atol=5 * (variance / count) ** 0.5)
        assert_allclose(
            np.cov(samples[:, 0].T), fixed.covariance, atol=5 * variance * (2 / count) ** 0.5
        )


def test_a_stable_matrix_needs_no_small_sup_norm():
    fixed = ebo.fixed_point(ebo.AffineOperator([[1, 1]], [[0, 3], [0, 0]]), NOISE)
    assert_allclose(fixed.mean, [[4, 1]])
    assert_allclose(fixed.covariance, [[2, 0], [0, 0.2]], atol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ebo.fixed_point(ebo.AffineOperator([[0]], [[-1]]), NOISE), "radius is 1"),
        (lambda: ebo.fixed_point(ebo.optimality_operator(ebo.paper_mdp()), NOISE), "ebo_samples"),
        (lambda: ebo.fixed_point(PAPER, uniform_noise), "GaussianNoise"),
        (lambda: ebo.fixed_point(PAPER, ebo.GaussianNoise(covariance=np.eye(3))), r"\(2, 2\)"),
        (lambda: ebo.GaussianNoise(covariance=[[1, 2], [2, 1]]), "eigenvalue -1"),
        (lambda: ebo.GaussianNoise(covariance=[[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: ebo.GaussianNoise(variance=[[1, -2]]), r"variance\[0\]\[1\] is -2"),
        (lambda: ebo.GaussianNoise(), "exactly one"),
        (lambda: ebo.lambda_operator(ebo.paper_mdp(), 1.5), "lam is 1.5"),
        (lambda: ebo.n_step_operator(ebo.paper_mdp(), 0), "n is 0"),
        (lambda: ebo.ebo_samples(PAPER, [[[0, 0]]], NOISE, rng=0), "default_rng"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ebo.InputError, match=message):
        call()


@pytest.fixture
def peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_the_solver_holds_one_full_covariance(peak_bytes):
    fixed = ebo.fixed_point(ebo.evaluation_operator(ebo.random_mdp(40, 50)), NOISE)
    assert fixed.covariance.nbytes < peak_bytes() < 1.3 * fixed.covariance.nbytes


def test_too_many_pairs_are_refused_before_allocating(peak_bytes):
    operator = ebo.evaluation_operator(ebo.random_mdp(2, 5_001))
    with pytest.raises(ebo.InputError, match="limit is 10,000"):
        ebo.fixed_point(operator, NOISE)
    assert peak_bytes() < 10**7

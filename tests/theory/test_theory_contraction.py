import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import ebo_theory as ebo

NOISE = ebo.GaussianNoise(variance=0.2)


def heavy_correlated_noise(rng, shape):
    return rng.standard_t(3, shape) + rng.exponential(size=(shape[0], 1, 1))


def draw_problem(seed):
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(1, 6, 2)
    drawn = ebo.random_mdp(states, actions, gamma=rng.uniform(0.1, 0.99), seed=rng)
    policy = rng.dirichlet(np.ones(actions), states)
    return ebo.MDP(drawn.transitions, drawn.rewards, drawn.gamma, policy), rng


@pytest.mark.parametrize("seed", range(8))
def test_operators_equal_their_definitions(seed):
    mdp, rng = draw_problem(seed)
    returns = [rng.normal(size=(3, *mdp.rewards.shape))]
    for _ in range(80):
        expected_next = np.einsum("sat,tb,ntb->nsa", mdp.transitions, mdp.policy, returns[-1])
        returns.append(mdp.rewards + mdp.gamma * expected_next)
    q = returns[0]
    greedy_next = np.einsum("sat,nt->nsa", mdp.transitions, q.max(axis=2))
    for operator, expected in [
        (ebo.evaluation_operator(mdp), returns[1]),
        (ebo.n_step_operator(mdp, 1), returns[1]),
        (ebo.n_step_operator(mdp, 5), returns[5]),
        (ebo.lambda_operator(mdp, 0), returns[1]),
        (ebo.lambda_operator(mdp, 0.6), sum(0.4 * 0.6**k * returns[k + 1] for k in range(80))),
        (ebo.lambda_operator(mdp, 1), np.stack([ebo.evaluate_policy(mdp)] * 3)),
        (ebo.optimality_operator(mdp), mdp.rewards + mdp.gamma * greedy_next),
    ]:
        assert_allclose(operator(q), expected, rtol=0, atol=1e-12)
        assert_allclose(operator(q[1]), expected[1], rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_bellman_operators_attain_their_rates_and_no_more(seed):
    mdp, _ = draw_problem(seed)
    gamma, p = mdp.gamma, (1, 2.5, 12, math.inf)[seed % 4]
    for operator, rate in [
        (ebo.evaluation_operator(mdp), gamma),
        (ebo.n_step_operator(mdp, 4), gamma**4),
        (ebo.lambda_operator(mdp, 0.8), gamma * 0.2 / (1 - 0.8 * gamma)),
        (ebo.optimality_operator(mdp), gamma),
    ]:
        check = ebo.check_contraction(operator, heavy_correlated_noise, p=p, seed=seed)
        assert check.verdict == "pass"
        assert (check.measured, check.bound) == pytest.approx((rate, rate), abs=1e-9)


@pytest.mark.parametrize(
    ("factor", "rate"), [(1.1, 0.9), (-1.1, 1), (1.1, 1.1), (1, 1), (0.900001, 0.9)]
)
def test_an_operator_that_expands_or_misstates_its_rate_fails(factor, rate):
    check = ebo.check_contraction(ebo.Operator(lambda q: factor * q, (2, 2), rate=rate), NOISE)
    assert check.verdict == "fail"
    assert not check
    assert check.measured == pytest.approx(abs(factor))


def test_expansion_in_one_direction_of_many_is_found():
    matrix = 0.5 * np.eye(150)
    matrix[17] = np.random.default_rng(1).choice([-1.01, 1.01], 150) / 150
    operator = ebo.AffineOperator(np.zeros((30, 5)), matrix)
    check = ebo.check_contraction(operator, p=1)
    assert not check
    assert (check.measured, operator.rate) == pytest.approx((1.01, 1.01))


def test_the_boltzmann_backup_fails_with_a_witness_that_replays():
    mdp = ebo.random_mdp(5, 3, gamma=0.99)

    def boltzmann(q):
        return mdp.rewards + mdp.gamma * mdp.transitions @ (softmax(5 * q, axis=1) * q).sum(axis=1)

    operator = ebo.Operator(boltzmann, (5, 3))
    check = ebo.check_contraction(operator, p=2)
    after = ebo.sample_wasserstein(*map(operator, check.witness), p=2)
    assert check.measured == pytest.approx(after / ebo.sample_wasserstein(*check.witness, p=2))
    assert check.measured > 1


def test_optimal_partners_share_their_noise():
    rng = np.random.default_rng(0)
    first = 10 * rng.normal(size=(6, 2, 2))
    moved, partners = ebo.ebo_coupled(lambda q: q / 2, first, first[::-1] + 0.1, NOISE, rng=rng)
    assert_allclose(partners - moved, 0.05)
    assert len(np.unique(moved - first / 2)) == first.size


def test_a_function_that_works_in_place_harms_no_samples():
    buffer, samples = np.empty((1, 2)), np.arange(6.0).reshape(3, 1, 2)

    def halve(q):
        q /= 2
        buffer[:] = q
        return buffer

    result = ebo.ebo_samples(halve, samples, None, rng=np.random.default_rng(0))
    assert_array_equal(samples.ravel(), range(6))
    assert_array_equal(result, samples / 2)


@pytest.mark.parametrize(
    ("function", "noise", "message"),
    [
        (lambda q: q.max(axis=1), None, "returned shape"),
        (lambda q: q * np.nan, None, r"B\(q\)\[0\]\[0\] is nan"),
        (np.tanh, 0.2, "GaussianNoise"),
        (np.tanh, lambda rng, shape: rng.normal(size=shape[1:]), "noise returned shape"),
        (np.tanh, ebo.GaussianNoise(variance=[[1, 1]]), "variance has shape"),
    ],
)
def test_a_faulty_operator_or_noise_is_named(function, noise, message):
    with pytest.raises(ebo.InputError, match=message):
        ebo.check_contraction(ebo.Operator(function, (2, 2)), noise)

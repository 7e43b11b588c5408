import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebo_theory as ebo
from ebo_theory.counterexamples import greedy_shares

T = np.array([[[0.25, 0.75], [1, 0]], [[0.75, 0.25], [0, 1]]])
R = [[0, 4], [0, 4]]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def distances_before_and_after(delta, gamma, p, rng):
    mdp = ebo.MDP([[[1], [1]]], [[0, 0]], gamma)
    laws = [[[delta, 0]], [[0, 1]]], [[[0, delta]], [[0, 1]]]
    after = [ebo.double_q_samples(mdp, law, None, rng=rng, all_pairs=True) for law in laws]
    return ebo.sample_wasserstein(*laws, p=p), ebo.sample_wasserstein(*after, p=p)


def test_w1_grows_as_worked_out_by_hand(rng):
    assert distances_before_and_after(0.01, 0.9, 1, rng) == pytest.approx((0.005, 0.22725))


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize("gamma", [0.1, 0.9])
def test_the_ratio_has_no_bound(gamma, p, rng):
    before, after = distances_before_and_after(1e-6, gamma, p, rng)
    assert after / before >= gamma / 4e-6


def test_all_pairs_equal_the_definition_and_draws_cover_them_evenly(rng):
    mdp, tables = ebo.random_mdp(3, 4), rng.normal(size=(3, 3, 4))
    expected = np.array(
        [
            mdp.rewards + 0.9 * mdp.transitions @ [q[s, other[s].argmax()] for s in range(3)]
            for q, other in itertools.product(tables, repeat=2)
        ]
    )
    assert_allclose(ebo.double_q_samples(mdp, tables, None, rng=rng, all_pairs=True), expected)
    drawn = ebo.double_q_samples(mdp, np.repeat(tables, 3000, axis=0), None, rng=rng)
    matches = np.abs(drawn[:, None] - expected).max(axis=(2, 3)) < 1e-12
    assert matches.any(axis=1).all()
    assert_allclose(matches.mean(axis=0), 1 / 9, atol=0.015)


@pytest.mark.parametrize(
    ("start", "expected"), [([8, 0], [0.991, 0.762]), ([0, 8], [0.762, 0.991])]
)
def test_two_fixed_points(start, expected, rng):
    shares = greedy_shares(ebo.MDP(T, R, 0.9), start, rng)
    assert_allclose(shares.mean(axis=0), expected, rtol=0, atol=0.002)
    assert np.abs(shares - expected).max() < 0.02


def test_reversed_transitions_cycle(rng):
    shares = greedy_shares(ebo.MDP(T[..., ::-1], R, 0.9), [8, 0], rng)
    assert np.abs(shares[2:] - shares[:-2]).max() < 0.03
    assert np.abs(shares[1:] - shares[:-1]).min() > 0.2


def test_the_observed_checks_fail_on_an_mdp_that_converges(monkeypatch):
    monkeypatch.setattr("ebo_theory.counterexamples.TRANSITIONS", np.full((2, 2, 2), 0.5))
    monkeypatch.setattr("ebo_theory.counterexamples._SAMPLES", 2_000)
    failed = {check.name for check in ebo.double_q_counterexamples() if not check}
    assert failed == {"observed/two-fixed-points", "observed/never-settles"}


def test_too_many_pairs_are_refused(rng):
    with pytest.raises(ebo.InputError, match="all_pairs=False"):
        ebo.double_q_samples(
            ebo.paper_mdp(), np.zeros((10**5, 1, 2)), None, rng=rng, all_pairs=True
        )

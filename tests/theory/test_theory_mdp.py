import dataclasses
import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ebo_theory as ebo

T = [[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]]
R = [[5, 10], [-1, 2]]


def test_the_two_state_case_has_its_known_optimum():
    q = ebo.optimal_q(ebo.MDP(T, R, 0.99))
    assert_allclose(q.max(axis=1), [392.299107, 386.160714], rtol=0, atol=1e-6)
    assert q.argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(10))
def test_optimal_q_is_the_best_of_all_deterministic_policies(seed):
    mdp = ebo.random_mdp(3, 3, gamma=0.99, seed=seed)
    policies = (np.eye(3)[list(actions)] for actions in itertools.product(range(3), repeat=3))
    best = np.max([ebo.evaluate_policy(mdp, policy) for policy in policies], axis=0)
    assert_allclose(ebo.optimal_q(mdp), best, rtol=0, atol=1e-11)


def test_optimal_q_ends_when_every_action_ties():
    mdp = ebo.MDP(ebo.random_mdp(30, 4).transitions, np.ones((30, 4)), 0.999)
    assert_allclose(ebo.optimal_q(mdp), 1000, rtol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_policy_evaluation_is_the_limit_of_backups(seed):
    mdp = ebo.random_mdp(4, 3, gamma=0.7, seed=seed)
    policy, q = np.random.default_rng(seed).dirichlet(np.ones(3), 4), np.zeros((4, 3))
    for _ in range(120):
        q = mdp.rewards + 0.7 * np.einsum("sat,tb,tb->sa", mdp.transitions, policy, q)
    assert_allclose(ebo.evaluate_policy(mdp, policy), q, rtol=0, atol=1e-13)


def test_random_mdps_follow_their_seed_and_their_law():
    mdp = ebo.random_mdp(40, 50, reward_std=2, seed=1)
    assert_array_equal(mdp.transitions, ebo.random_mdp(40, 50, seed=1).transitions)
    assert not np.allclose(mdp.transitions, ebo.random_mdp(40, 50, seed=2).transitions)
    assert mdp.rewards.std() == pytest.approx(2, rel=0.06)
    assert mdp.transitions.var() == pytest.approx(39 / (40**2 * 41), rel=0.05)


def test_float32_rows_are_accepted_and_normalised():
    rows = np.random.default_rng(0).dirichlet(np.ones(300), (300, 2)).astype(np.float32)
    mdp = ebo.MDP(rows, np.zeros((300, 2), np.float32), np.float32(0.9))
    assert mdp.transitions.dtype == mdp.rewards.dtype == np.float64
    assert_allclose(mdp.transitions.sum(axis=-1), 1, rtol=0, atol=1e-13)


def test_an_mdp_cannot_change():
    transitions, rewards = np.array(T), np.array(R, dtype=float)
    mdp = ebo.MDP(transitions, rewards, 0.9)
    transitions[:] = rewards[:] = 7
    assert (mdp.transitions.tolist(), mdp.rewards.tolist()) == (T, R)
    with pytest.raises(ValueError, match="read-only"):
        mdp.rewards[0, 0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        mdp.gamma = 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [T[0], [[0.9, 0.9], [0, 1]]]}, "transitions[1][0] sums to 1.8"),
        ({"transitions": [T[0], [[1, 0], [0, 0]]]}, "use a self-loop"),
        ({"transitions": [T[0], [[1.5, -0.5], [0, 1]]]}, "transitions[1][0][1] is -0.5"),
        ({"transitions": [T[0], [[1, 0], [1]]]}, "transitions[1][1] has shape (1,)"),
        ({"transitions": [T[0], [[1, 0], [np.nan, 1]]]}, "transitions[1][1][0] is nan"),
        (
            {"transitions": np.full((3, 2, 2), 0.5), "rewards": np.zeros((2, 3))},
            "expected [S, A, S] = (2, 3, 2)",
        ),
        ({"rewards": [[1, 2], [np.inf, 0]]}, "rewards[1][0] is inf"),
        ({"rewards": [[1, "2"], [0, 0]]}, "rewards[0][1] is '2'"),
        ({"rewards": [[1, True], [0, 0]]}, "rewards[0][1] is True"),
        ({"rewards": [[1, None], [0, 0]]}, "rewards[0][1] is None"),
        ({"rewards": [[1, 1e200], [0, 0]]}, "rewards[0][1] is 1e+200"),
        ({"rewards": [[1, 10**400], [0, 0]]}, "too large for float64"),
        ({"rewards": np.ones((2, 2), complex)}, "complex128"),
        ({"rewards": np.zeros((2, 2, 2))}, "average them over next states"),
        ({"rewards": []}, "rewards has shape (0,)"),
        ({"gamma": 1}, "gamma is 1.0"),
        ({"gamma": -0.1}, "gamma is -0.1"),
        ({"gamma": np.nan}, "gamma is nan"),
        ({"gamma": "0.9"}, "gamma is '0.9'"),
        ({"policy": [1, 0]}, "policy has shape (2,)"),
        ({"policy": [[1, 0], [0.5, 0.2]]}, "policy[1] sums to 0.7"),
    ],
)
def test_a_malformed_mdp_names_the_entry_at_fault(change, message):
    with pytest.raises(ebo.InputError, match=re.escape(message)):
        ebo.MDP(**{"transitions": T, "rewards": R, "gamma": 0.9} | change)


def test_a_huge_random_mdp_is_refused():
    with pytest.raises(ebo.InputError, match="limit"):
        ebo.random_mdp(10**6, 5)


@pytest.mark.parametrize(
    ("change", "expected"), [({}, 100), ({"gamma": 0}, 1), ({"sigma": 0, "reward_bound": 0}, 0)]
)
def test_iteration_counts(change, expected):
    case = {"gamma": 0.9, "reward_bound": 0.23445, "sigma": 1, "num_pairs": 150, "tolerance": 1e-3}
    assert ebo.iterations_for_tolerance(**case | change) == expected

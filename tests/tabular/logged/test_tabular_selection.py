"""A policy that was chosen on the log, where the actions' true rewards are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ebo_tabular import Transitions, fit


def simulate(rewards, rows, rng):
    """States follow each other at random, so a policy's value is its mean reward over 1 - γ."""
    state, action = rng.integers(len(rewards), size=rows + 1), rng.integers(3, size=rows)
    reward = rng.normal(rewards[state[:-1], action])
    labels = [f"s{n}" for n in range(len(rewards))], [*"xyz"]
    return Transitions(*labels, state[:-1], action, reward, state[1:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("states", "gamma", "ranking"), [(10, 0.9, "probability_best"), (100, 0, "mean")]
)
def test_among_equal_actions_the_logs_own_choice_rarely_beats_the_logger(states, gamma, ranking):
    rng, claims = np.random.default_rng(7), 0
    for _ in range(20):
        log = simulate(np.zeros((states, 3)), 600, rng)
        first = fit(log, gamma, samples=200)
        policy = np.eye(3)[np.where(first.visits, getattr(first, ranking), -9).argmax(axis=1)]
        claims += fit(log, gamma, policy=policy, samples=200, seed=1).verdict.startswith(
            "The policy beats"
        )
    assert claims <= 2


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_the_luckiest_averages_are_valued_without_their_luck(epsilon):
    log = simulate(np.zeros((100, 3)), 3000, np.random.default_rng(0))
    totals, counts = np.zeros((2, 100, 3))
    np.add.at(totals, (log.state, log.action), log.reward)
    np.add.at(counts, (log.state, log.action), 1)
    policy = (1 - epsilon) * np.eye(3)[(totals / counts).argmax(axis=1)] + epsilon / 3
    found = fit(log, 0, policy=policy, start=log.states, samples=100).policy
    naive = (policy * totals / counts).sum(axis=1).mean()
    assert found.from_start.value.lower < 0 < 0.15 < naive
    assert found.from_start.value.mean + found.selection_bias == pytest.approx(naive)
    as_baseline = fit(log, 0, policy=np.full((100, 3), 1 / 3), baseline=policy, samples=100)
    assert as_baseline.verdict.startswith("The log cannot tell")


def test_a_clear_choice_loses_nothing_and_another_policy_is_left_alone():
    rewards = 3 * np.eye(3)[[0, 2, 1, 1]]
    log = simulate(rewards, 2000, np.random.default_rng(1))
    best, given, other = (
        fit(log, 0.5, policy=policy, samples=400, level=0.99).policy
        for policy in ("best", rewards / 3, np.eye(3)[[0, 0, 0, 0]])
    )
    assert (best.selection_bias, other.selection_bias) == (0, None)
    assert_allclose(best.by_state.value, given.by_state.value)
    assert best.from_start.value.lower < 6 < best.from_start.value.upper


def test_with_features_a_bandits_best_policy_is_cross_fitted_too():
    rng, options = np.random.default_rng(2), {"policy": "best", "features": True, "samples": 200}
    alike = fit(simulate(np.zeros((30, 3)), 600, rng), 0, **options).policy
    assert alike.from_start.gain.lower < 0 < 0.1 < alike.selection_bias
    apart = fit(simulate(3 * np.eye(3), 600, rng), 0, level=0.99, **options).policy.from_start
    assert 2.5 < apart.value.lower < 3 < apart.value.upper

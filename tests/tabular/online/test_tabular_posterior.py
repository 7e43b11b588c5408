"""The agents' posterior against SciPy's Dirichlet law, and their planner against exact solves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from ebo_tabular.online.planning import policy_iteration
from ebo_tabular.online.posterior import Posterior
from ebo_theory import optimal_q, random_mdp


@pytest.mark.parametrize(("states", "kind"), [(4, np.ndarray), (40, sparse.csr_array)])
def test_transitions_have_the_dirichlet_mean_and_variance(states, kind, monkeypatch):
    monkeypatch.setattr("ebo_tabular.online.posterior._ALWAYS_DENSE", 0)
    rng, posterior, actions = np.random.default_rng(0), Posterior(states, 500), np.arange(500)
    seen = {0: [], 1: [2], 2: [0, 0, 0, 1, -1]}
    for state, outcomes in seen.items():
        for after in outcomes:
            posterior.add(state + 0 * actions, actions, np.ones(500), after + 0 * actions)
    values = np.append(rng.normal(size=states), 0)
    draws = [posterior.draw_transitions(rng) for _ in range(20)]
    assert isinstance(draws[0], kind)
    drawn = np.reshape([each @ values[:-1] for each in draws], (-1, states))
    for state, outcomes in seen.items():
        counts = np.bincount(np.array(outcomes, int) % (states + 1), minlength=states + 1)
        law = stats.dirichlet(1 / (states + 1) + counts)
        variance = values @ law.cov() @ values
        assert abs(drawn[:, state].mean() - law.mean() @ values) < 4 * np.sqrt(variance / 10_000)
        assert drawn[:, state].var() == pytest.approx(variance, rel=0.15)
        assert_allclose(posterior.mean_transitions()[state], law.mean()[:-1])
    assert_allclose(posterior.mean_rewards()[:3], [0, 1 / 2, 5 / 6])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_policy_iteration_gives_the_optimal_q_values(kind):
    mdp = random_mdp(40, 3, gamma=0.99)
    successors = kind(0.99 * mdp.transitions.swapaxes(0, 1).reshape(-1, 40))
    assert_allclose(policy_iteration(successors, mdp.rewards.T, np.zeros(40)).T, optimal_q(mdp))

"""Each sampler against calculations that share no code with it.

Most MDPs here have one shape, so that each sampler compiles once.
"""

import itertools
import subprocess
import sys
from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

from ebo_tabular import SAMPLERS, MixingWarning, Settings, sample, sample_grid, thompson_policy
from ebo_theory import MDP, InputError, optimal_q, random_mdp

pytestmark = pytest.mark.filterwarnings("error::ebo_tabular.MixingWarning")

LONG = Settings(samples=40_000, chains=20)
EACH_SAMPLER = [
    pytest.param(name, marks=[pytest.mark.slow] if "hmc" in name else []) for name in SAMPLERS
]
STOCHASTIC = MDP([[[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.5], [0.9, 0.1]]], [[0, 0.4], [0.3, 0]], 0.8)
# Staying and switching give very different determinants, so a wrong Jacobian shows.
DETERMINISTIC = MDP([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [[0, 0.3], [0.1, -0.2]], 0.8)
UNEVEN_SIGMA = np.array([[1.0, 0.3], [0.5, 1.5]])
CASES = {
    "stochastic": (STOCHASTIC, np.array([[0.8, 0.7], [0.8, 0.7]])),
    "deterministic": (DETERMINISTIC, np.ones((2, 2))),
    "deterministic, uneven noise": (DETERMINISTIC, UNEVEN_SIGMA),
}


def backup_matrix(mdp, actions):
    """The matrix of Q -> γ·T·Q[s', actions[s']] on flattened tables."""
    matrix = np.zeros((mdp.rewards.size, *mdp.rewards.shape))
    matrix[:, range(mdp.num_states), actions] = mdp.transitions.reshape(-1, mdp.num_states)
    return mdp.gamma * matrix.reshape(mdp.rewards.size, -1)


def exact_density(mdp, sigma, double):
    """Independent weighted draws from the sum of Gaussians, each cut to the cone of a policy."""
    rng = np.random.default_rng(0)
    policies = list(itertools.product(range(mdp.num_actions), repeat=mdp.num_states))
    pieces, volume = {}, {}
    for policy in policies:
        inverse = np.linalg.inv(np.eye(mdp.rewards.size) - backup_matrix(mdp, policy))
        rewards = mdp.rewards + sigma * rng.normal(size=(300_000, *sigma.shape))
        tables = (rewards.reshape(len(rewards), -1) @ inverse.T).reshape(rewards.shape)
        greedy = tables.argmax(axis=-1)
        volume[policy] = np.linalg.det(inverse)
        for own in policies:
            pieces[policy, own] = tables[(greedy == own).all(axis=1)]
    if double:
        weights = {(a, b): volume[a] * volume[b] * len(pieces[b, a]) for a, b in pieces}
    else:
        weights = {(a, a): volume[a] for a in policies}
    return (
        np.concatenate([pieces[key] for key in weights]),
        np.concatenate([np.full(len(pieces[key]), weights[key]) for key in weights]),
    )


def simulate_pushforward(mdp, sigma, double):
    rng = np.random.default_rng(0)
    tables = np.zeros((2, 20_000, *sigma.shape))
    for _ in range(50):
        greedy = (tables[::-1] if double else tables).argmax(axis=-1, keepdims=True)
        values = np.take_along_axis(tables, greedy, axis=-1)[..., 0]
        backup = mdp.rewards + mdp.gamma * np.tensordot(values, mdp.transitions, (-1, -1))
        tables = backup + sigma * rng.normal(size=tables.shape)
    return tables[0], np.ones(len(tables[0]))


@cache
def reference(oracle, case, double):
    tables, weights = oracle(*CASES[case], double)
    mean = np.average(tables, axis=0, weights=weights)
    std = np.sqrt(np.average((tables - mean) ** 2, axis=0, weights=weights))
    policy = np.average(tables == tables.max(axis=-1, keepdims=True), axis=0, weights=weights)
    return mean, std, policy, len(tables)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("sampler", EACH_SAMPLER)
def test_sampler_matches_an_independent_calculation(sampler, case):
    mdp, sigma = CASES[case]
    oracle = simulate_pushforward if "ebo" in sampler else exact_density
    mean, std, policy, count = reference(oracle, case, sampler.startswith("double"))

    samples = sample(mdp, sampler, sigma, LONG)
    assert samples.diagnostics.ess > 3000
    error = 4 * np.sqrt(1 / samples.diagnostics.ess + 1 / min(count, 100_000))
    assert np.abs((samples.mean - mean) / std).max() < error
    np.testing.assert_allclose(samples.std, std, rtol=error)
    np.testing.assert_allclose(thompson_policy(mdp, samples.draws).policy, policy, atol=error / 2)


@pytest.mark.parametrize("sampler", EACH_SAMPLER)
def test_noise_far_below_the_values_keeps_its_gaussian_law(sampler):
    mdp = MDP(STOCHASTIC.transitions, 1e4 * STOCHASTIC.rewards, STOCHASTIC.gamma)
    sigma, optimal = 1e-5 * UNEVEN_SIGMA, optimal_q(mdp)
    matrix, noise = backup_matrix(mdp, optimal.argmax(axis=1)), np.diag(sigma.ravel() ** 2)
    inverse = np.linalg.inv(np.eye(4) - matrix)
    redrawn, frozen = solve_discrete_lyapunov(matrix, noise), inverse @ noise @ inverse.T
    std = np.sqrt(np.diag(redrawn if "ebo" in sampler else frozen)).reshape(2, 2)

    samples = sample(mdp, sampler, sigma, LONG)
    np.testing.assert_allclose(samples.std, std, rtol=0.03)
    assert np.abs((samples.mean - optimal) / std).max() < 0.05


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_noise_gives_the_optimal_q(sampler):
    mdp = MDP([[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]], [[5, 10], [-1, 2]], 0.99)
    samples = sample(mdp, sampler, 0)
    thompson = thompson_policy(mdp, samples.draws)
    np.testing.assert_allclose(samples.mean.max(axis=1), [392.299107, 386.160714], atol=1e-6)
    np.testing.assert_allclose(thompson.value, [392.299107, 386.160714], atol=1e-6)
    assert thompson.policy.tolist() == [[0, 1], [1, 0]]
    assert not samples.std.any()
    assert thompson.gap == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "gamma", "start", "value"),
    [("FrozenLake-v1", 0.99, 0, 0.5420), ("CliffWalking-v1", 0.9, 36, -7.4581)],
)
def test_an_environment_serves_as_the_mdp(name, gamma, start, value):
    samples = sample(gymnasium.make(name), "ebo", 0, gamma=gamma)
    assert samples.mean[start].max() == pytest.approx(value, abs=5e-5)


def test_double_ebo_can_stay_biased():
    mdp = MDP([[[0.25, 0.75], [1, 0]], [[0.75, 0.25], [0, 1]]], [[0, 4], [0, 4]], 0.9)
    samples = sample(mdp, "double-ebo", 1, LONG)
    assert thompson_policy(mdp, samples.draws).gap == pytest.approx(2.62, abs=0.08)


@pytest.mark.slow
def test_double_hmc_forgets_its_start():
    gaps = [
        thompson_policy(STOCHASTIC, sample(STOCHASTIC, "double-hmc", 1, LONG, **start).draws).gap
        for start in ({"start": 0, "seed": 1}, {"start": 5, "seed": 2})
    ]
    assert gaps[0] == pytest.approx(gaps[1], abs=0.1)


@pytest.mark.slow
def test_plain_hmc_fails_on_the_double_density_and_says_so():
    with pytest.warns(MixingWarning, match="double-hmc has not mixed.*Leave out plain"):
        samples = sample(random_mdp(30, 5), "double-hmc", 1, Settings(samples=200, plain=True))
    assert samples.diagnostics.r_hat > 2
    assert not samples.diagnostics.mixed


def test_tolerance_sets_the_iterations():
    def iterations(tolerance):
        settings = replace(LONG, tolerance=tolerance)
        return sample(STOCHASTIC, "ebo", 2, settings).diagnostics.warmup

    first_distance = 2 * (6 + np.sqrt(2 * np.log(4) + 2)) / 0.2
    for tolerance in (0.1, 1e-5):
        assert iterations(tolerance) == np.ceil(np.log(tolerance / first_distance) / np.log(0.8))


def test_the_seed_alone_decides_the_draws():
    first, again, other = (sample(STOCHASTIC, "ebo", 1, LONG, seed=s).draws for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.slow
def test_a_grid_keeps_its_mdps_and_scales_apart():
    mdps, sigmas = [STOCHASTIC, DETERMINISTIC], [UNEVEN_SIGMA, 0, [[3, 0], [0, 0]]]
    grid = sample_grid(mdps, "ebo", sigmas, LONG)
    for (row, mdp), (column, sigma) in itertools.product(enumerate(mdps), enumerate(sigmas)):
        alone = sample(mdp, "ebo", sigma, LONG, seed=1)
        np.testing.assert_allclose(grid[row][column].mean, alone.mean, atol=0.1)
        np.testing.assert_allclose(grid[row][column].std, alone.std, rtol=0.05)


def test_thompson_policy_splits_ties():
    mdp = MDP([[[1], [1]]], [[1, 0]], 0.5)
    thompson = thompson_policy(mdp, [[[3, 3]], [[5, 1]]])
    assert thompson.policy.tolist() == [[0.75, 0.25]]
    assert thompson.value == pytest.approx([1.5])
    assert thompson.gap == pytest.approx(0.75 * 4 + 0.25 * 2 - 1.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample(STOCHASTIC, "nuts", 1), "'nuts'; choose from ebo"),
        (lambda: sample(STOCHASTIC, "ebo", -1), "sigma holds -1"),
        (lambda: sample(STOCHASTIC, "ebo", np.nan), "sigma holds nan"),
        (lambda: sample(STOCHASTIC, "ebo", [1, 2]), r"shape \(2,\)"),
        (lambda: sample(STOCHASTIC, "hmc", [[1, 0], [1, 1]]), "ranges from 0 to 1"),
        (lambda: sample(STOCHASTIC, "ebo", 1, seed=-1), "seed is -1"),
        (lambda: sample(STOCHASTIC, "ebo", 1, Settings(plain=True)), "plain applies to hmc"),
        (lambda: sample(random_mdp(1001, 1), "ebo", 1), "limit of 1,000 states"),
        (lambda: sample(random_mdp(2, 2, gamma=0.99999), "ebo", 1), "gamma is 0.99999"),
        (lambda: sample(random_mdp(30, 5), "ebo", 1, Settings(samples=10**7)), "lower samples"),
        (lambda: sample_grid([STOCHASTIC, random_mdp(3, 2)], "ebo", [1]), "have shapes"),
        (lambda: sample(gymnasium.make("FrozenLake-v1"), "ebo", 1), "states no discount"),
        (lambda: Settings(chains=1), "chains is 1"),
        (lambda: Settings(tolerance=0), "tolerance is 0"),
        (lambda: thompson_policy(STOCHASTIC, np.zeros((5, 3, 2))), r"shape \(5, 3, 2\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_command_imports_neither_jax_nor_matplotlib_until_it_needs_them():
    code = "import sys, ebo_tabular.cli; print(sorted({'matplotlib', 'jax'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"

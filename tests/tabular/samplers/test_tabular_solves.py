"""The linear solves inside `metropolis` and `double-hmc`, and the blocks of proposals."""

import re

import jax
import numpy as np
import pytest

from ebo_tabular.samplers.chains import Schedule, run_chains, start_chains
from ebo_tabular.samplers.mcmc import DoubleHamiltonian
from ebo_tabular.samplers.metropolis import run_metropolis, run_one_chain_per_cell, solve_perturbed
from ebo_tabular.samplers.problem import Problem, make_problems
from ebo_theory import MDP, optimal_q, random_mdp

KEY = jax.random.key(0, impl="philox4x32")


def problems_of(mdp):
    successors, sigma = mdp.gamma * mdp.transitions, np.ones_like(mdp.rewards)
    return make_problems(successors[None], optimal_q(mdp)[None], sigma[None])


# The shapes reach elimination and LAPACK, and sums over actions both written out and not.
@pytest.mark.slow
@pytest.mark.parametrize(("states", "actions"), [(1, 2), (11, 17), (70, 2)])
def test_proposals_are_optimal_where_warm_backups_are_not_enough(states, actions):
    rng = np.random.default_rng(0)
    transitions = np.eye(states)[rng.integers(states, size=(states, actions))]
    mdp = MDP(transitions, rng.normal(size=(states, actions)), 0.99)
    grid = jax.device_get(problems_of(mdp))
    problem = Problem(grid.successors[0], grid.advantages[0, 0], grid.sigma[0, 0])
    noise = rng.normal(size=(actions, states, 16)).astype(np.float32)
    tables, log_determinants = jax.device_get(jax.jit(solve_perturbed)(problem, noise))

    for table, log_determinant, shift in zip(tables.T, log_determinants, noise.T, strict=True):
        exact = optimal_q(MDP(transitions, mdp.rewards + shift, mdp.gamma))
        np.testing.assert_allclose(table + optimal_q(mdp), exact, atol=2e-3)
        chain = mdp.gamma * transitions[range(states), exact.argmax(axis=1)]
        _, expected = np.linalg.slogdet(np.eye(states) - chain)
        assert log_determinant == pytest.approx(expected, abs=1e-4)


def test_warmup_and_thinning_pick_from_one_chain_across_blocks():
    problems = problems_of(MDP([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [[0, 0.3], [0.1, -0.2]], 0.8))

    def run(warmup, thin):
        tables, rates = run_metropolis(20, 2000, Schedule(warmup, thin), KEY, problems)
        return tables[0, 0], rates[0, 0]

    every, rates = run(1, 1)
    moved = (every[:, 1:] != every[:, :-1]).any(axis=(2, 3))
    assert rates.mean() == pytest.approx(moved.mean(), abs=0.01)
    # A chain that forgot its state between blocks would always move at the same steps.
    assert not moved.all(axis=0)[62::64].all()
    for warmup, thin in [(64, 1), (130, 3), (5, 70)]:
        expected = every[:, warmup + thin - 2 :: thin]
        assert np.array_equal(run(warmup, thin)[0][:, : expected.shape[1]], expected)


@pytest.mark.parametrize("sampler", ["metropolis", "double-hmc"])
def test_lapack_gets_one_matrix_at_a_time(sampler):
    """Batched calls wait on XLA's thread pool, so that several at once can deadlock."""
    problems, schedule = problems_of(random_mdp(70, 2)), Schedule(1, 1)
    if sampler == "metropolis":
        traced = run_one_chain_per_cell.trace(8, schedule, problems, KEY, 0)
    else:
        chains = start_chains.eval_shape(4, 1, KEY, problems)
        traced = run_chains.trace(DoubleHamiltonian(2, 1), 8, schedule, problems, *chains)
    program = traced.lower(lowering_platforms=("cpu",)).as_text()
    shapes = re.findall(r"custom_call @lapack.* : \(tensor<(\w+)>", program)
    assert set(shapes) == {"70x70xf32"}

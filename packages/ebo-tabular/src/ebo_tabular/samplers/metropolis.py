"""Independence Metropolis on the single density.

Each table is the optimal Q of exactly one reward perturbation ε, its residual. Drawing ε and
solving therefore proposes from the target times the Jacobian det(I - γ·P_π), and only that
determinant is left to correct.

Proposals do not depend on the chain's state, so they are solved a *block* at a time. The block is
the last axis of every array, which turns each scalar operation of a solve into a vector one.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ebo_tabular.samplers.chains import Schedule
from ebo_tabular.samplers.linear import eliminate
from ebo_tabular.samplers.problem import Problem, fold_actions, solve_policy

_BLOCK = 64
# Above this size, LAPACK on one matrix at a time beats elimination across a block.
_MOST_ELIMINATED_STATES = 40
# A few cheap backups usually find the optimal policies, and one solve then confirms them.
_WARM_BACKUPS = 6
_ROUNDING = 1e-6

_Pair = tuple[Array, Array]


class Solutions(NamedTuple):
    tables: Array  # [A, S, block]
    log_determinants: Array  # [block]


def _discounted_next(problem: Problem, values: Array) -> Array:
    """Compute γ·T·V for values [S, block]."""
    matrix = problem.successors.reshape(-1, len(values))
    return jnp.matmul(matrix, values, precision="highest").reshape(-1, *values.shape)


def _solve_policies(problem: Problem, policies: Array, noise: Array) -> tuple[Array, Array]:
    """Apply `solve_policy` to a block."""
    rows = jnp.eye(noise.shape[1], dtype=noise.dtype) - problem.successors
    # A spare column for the rewards is much quicker than joining them on afterwards.
    rows = jnp.pad(rows, ((0, 0), (0, 0), (0, 1)))
    systems = jnp.einsum("ast,asb->stb", rows, policies, precision="highest")
    rewards = fold_actions(jnp.add, policies * (noise + problem.advantages[..., None]))
    values, log_determinants = eliminate(systems.at[:, -1].set(rewards))
    return _discounted_next(problem, values) + noise, log_determinants


def _greedy(scores: Array) -> Array:
    """Do as `one_hot_best`, faster. Equality is safe only on stored scores, as in a carry."""
    actions = jax.lax.broadcasted_iota(jnp.int32, scores.shape, 0)
    best = jnp.where(scores == fold_actions(jnp.maximum, scores), actions, len(scores) - 1)
    return (actions == fold_actions(jnp.minimum, best)).astype(scores.dtype)


def _policy_iteration(
    evaluate: Callable[[Array], tuple[Array, Array]], advantages: Array, guess: Array
) -> Solutions:
    """Improve one table [A, S], or a block of them, until no policy can gain."""
    # Only rounding between tied policies could use up this many rounds.
    most_rounds = 100 + advantages.size

    def improve(carry: tuple) -> tuple:
        _, _, scores, rounds = carry
        policies = _greedy(scores)
        solutions = Solutions(*evaluate(policies))
        scores = solutions.tables + advantages
        values = fold_actions(jnp.add, policies * scores)
        gain = fold_actions(jnp.maximum, scores) - values
        improvable = (gain > _ROUNDING * jnp.abs(values).max(axis=0)).any()
        return solutions, improvable & (rounds < most_rounds), scores, rounds + 1

    unsolved = Solutions(guess, jnp.zeros_like(guess[0, 0]))
    first = (unsolved, jnp.bool(True), guess + advantages, jnp.int32(0))
    return jax.lax.while_loop(lambda carry: carry[1], improve, first)[0]


def solve_perturbed(problem: Problem, noise: Array) -> Solutions:
    """Solve for the optimal tables of the rewards R + noise [A, S, block]."""
    advantages = problem.advantages[..., None]

    def backup(_: Array, future: Array) -> Array:
        return _discounted_next(problem, fold_actions(jnp.maximum, future + noise + advantages))

    def solve_one(inputs: Array) -> Solutions:
        evaluate = partial(solve_policy, problem, noise=inputs[0])
        return _policy_iteration(evaluate, problem.advantages, inputs[1])

    guess = jax.lax.fori_loop(0, _WARM_BACKUPS, backup, jnp.zeros_like(noise)) + noise
    if noise.shape[1] <= _MOST_ELIMINATED_STATES:
        return _policy_iteration(partial(_solve_policies, problem, noise=noise), advantages, guess)
    solutions = jax.lax.map(solve_one, jnp.moveaxis(jnp.stack([noise, guess]), -1, 0))
    return solutions._replace(tables=jnp.moveaxis(solutions.tables, 0, -1))


class _Chain(NamedTuple):
    keys: Array
    noise: Array  # drawn a block ahead, or XLA would generate it again for each use
    table: Array
    log_determinant: Array
    draws: Array
    accepted: Array


def _run_chain(
    num_draws: int, schedule: Schedule, problem: Problem, keys: Array
) -> tuple[Array, Array]:
    kept_steps = num_draws * schedule.steps_per_draw
    offsets = jnp.arange(_BLOCK)

    def draw_block(key: Array) -> Array:
        normal = jax.random.normal(key, (*problem.sigma.shape, _BLOCK), jnp.float32)
        return problem.sigma[..., None] * normal

    def decide(held: _Pair, step: tuple[Array, Array, Array]) -> tuple[_Pair, _Pair]:
        (offset, current), (new_offset, proposed, threshold) = held, step
        rise = proposed - current
        accept = rise < threshold
        offset = jnp.where(accept, new_offset, offset)
        return (offset, jnp.where(accept, proposed, current)), (offset, rise)

    def advance(index: Array, chain: _Chain) -> _Chain:
        thresholds = jax.random.exponential(chain.keys[2], (_BLOCK,), jnp.float32)
        proposals = solve_perturbed(problem, chain.noise)
        # The offset -1 stands for the table that the chain held before this block.
        (_, log_determinant), (held, rises) = jax.lax.scan(
            decide,
            (jnp.array(-1, offsets.dtype), chain.log_determinant),
            (offsets, proposals.log_determinants, thresholds),
        )
        tables = jnp.moveaxis(proposals.tables, -1, 0)[held]
        tables = jnp.where(held[:, None, None] < 0, chain.table, tables)

        steps = index * _BLOCK + offsets - schedule.warmup
        counted = (steps >= 0) & (steps < kept_steps)
        slots, phases = jnp.divmod(steps, schedule.steps_per_draw)
        slots = jnp.where(counted & (phases == schedule.steps_per_draw - 1), slots, num_draws)
        return _Chain(
            jax.random.split(chain.keys[0], len(chain.keys)),
            draw_block(chain.keys[1]),
            tables[-1],
            log_determinant,
            chain.draws.at[slots].set(tables, mode="drop"),
            chain.accepted + jnp.exp(-jnp.maximum(rises, 0)).sum(where=counted),
        )

    draws = jnp.zeros((num_draws, *problem.sigma.shape), jnp.float32)
    # An infinite determinant makes the first proposal the start.
    chain = _Chain(
        keys[1:], draw_block(keys[0]), draws[0], jnp.float32(jnp.inf), draws, jnp.float32(0)
    )
    num_blocks = (schedule.warmup + kept_steps + _BLOCK - 1) // _BLOCK
    chain = jax.lax.fori_loop(0, num_blocks, advance, chain)
    return chain.draws, chain.accepted / kept_steps


@partial(jax.jit, static_argnames="num_draws")
def run_one_chain_per_cell(
    num_draws: int, schedule: Schedule, problems: Problem, key: Array, chain: int
) -> tuple[Array, Array]:
    """The cells [MDP, σ] take turns, so the working memory is that of one block."""
    shape = problems.sigma.shape[:2]
    mdps, sigmas = jnp.indices(shape).reshape(2, -1)

    def run(inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        mdp, sigma, keys = inputs
        problem = Problem(
            problems.successors[mdp], problems.advantages[mdp, sigma], problems.sigma[mdp, sigma]
        )
        return _run_chain(num_draws, schedule, problem, keys)

    keys = jax.random.split(jax.random.fold_in(key, chain), (len(mdps), 4))
    tables, acceptance = jax.lax.map(run, (mdps, sigmas, keys))
    return tables.reshape(*shape, *tables.shape[1:]), acceptance.reshape(shape)


def run_metropolis(
    num_chains: int, num_draws: int, schedule: Schedule, key: Array, problems: Problem
) -> tuple[NDArray, NDArray]:
    """Sample like `run_chains`, with chains spread over cores, as a block is too small for that."""

    def run(chain: int) -> tuple[NDArray, NDArray]:
        return jax.device_get(run_one_chain_per_cell(num_draws, schedule, problems, key, chain))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tables, acceptance = zip(*pool.map(run, range(num_chains)), strict=True)
    return np.stack(tables, axis=2), np.stack(acceptance, axis=2)

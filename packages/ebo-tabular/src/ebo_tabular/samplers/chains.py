"""Runs a sampler's transition kernel over chains, noise scales and MDPs in one program."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from ebo_tabular.samplers.problem import Problem, value_iteration

# Dispersed starts solve the MDP with rewards moved by at most this many σ.
START_NOISE_BOUND = 6.0
_KEYS_PER_STEP = 12

# A kernel takes `next(keys)` for each random draw. The keys come ready-made from the loop's carry:
# XLA would inline nested splits into every use, which is slow to compile.
Keys = Iterator[Array]


class Kernel(Protocol):
    """A kernel moves one chain by one step. It is hashable, to select the compiled program."""

    def init(self, problem: Problem, table: Array) -> Any:
        """Make the state of a chain that starts at `table`."""

    def step(self, keys: Keys, problem: Problem, state: Any, adapt: Array) -> tuple[Any, Array]:
        """Return the next state and the acceptance probability. `adapt` is true in warm-up."""

    def table(self, state: Any) -> Array:
        """Return the draw that a state stands for."""


class Schedule(NamedTuple):
    """A schedule's step counts are traced, so changing them compiles nothing."""

    warmup: int
    steps_per_draw: int


class _Chain(NamedTuple):
    state: Any
    keys: Array
    accepted: Array


def _dispersed_start(problem: Problem, key: Array, iterations: int) -> Array:
    """Draw a table that is spread wider than the target, both by entry and in its level."""
    reach = START_NOISE_BOUND / 2
    uniform = jax.random.uniform(key, (problem.sigma.size + 1,), jnp.float32)
    entries = reach * (2 * uniform[1:].reshape(problem.sigma.shape) - 1)
    # Maximising lifts the level, so the shared part only pulls down.
    level = -reach * uniform[0]
    return value_iteration(problem, problem.sigma * (entries + level), iterations)


@partial(jax.jit, static_argnames="num_chains")
def start_chains(
    num_chains: int, iterations: int, key: Array, problems: Problem
) -> tuple[Array, Array]:
    """Make each chain's keys and dispersed start. All kernels share this compiled program."""
    keys = jax.random.split(key, (*problems.sigma.shape[:2], num_chains, 1 + _KEYS_PER_STEP))
    start = partial(_dispersed_start, iterations=iterations)
    return keys[..., 1:], _over_grid(start, problems, keys[..., 0])


def _over_grid(function: Callable[..., Any], problems: Problem, *arrays: Array) -> Any:
    """Apply `function(problem, *arrays)` to each chain of arrays [MDP, σ, chain, ...].

    `problems` has leading axes [MDP, σ], except that `successors` has only [MDP]: sharing it turns
    all the backups of one MDP into one matrix product.
    """

    def over_chains(problem: Problem, arrays: tuple[Array, ...]) -> Any:
        return jax.vmap(partial(function, problem))(*arrays)

    over_sigmas = jax.vmap(over_chains, in_axes=(Problem(None, 0, 0), 0))  # type: ignore[arg-type]
    return jax.lax.map(lambda mdp: over_sigmas(*mdp), (problems, arrays))


def _run_chain(
    kernel: Kernel, num_draws: int, schedule: Schedule, problem: Problem, keys: Array, start: Array
) -> tuple[Array, Array]:
    def step(index: Array, chain: _Chain) -> _Chain:
        adapt = index < schedule.warmup
        state, acceptance = kernel.step(iter(chain.keys[1:]), problem, chain.state, adapt)
        keys = jax.random.split(chain.keys[0], _KEYS_PER_STEP)
        return _Chain(state, keys, chain.accepted + jnp.where(adapt, 0, acceptance))

    def draw(chain: _Chain, index: Array) -> tuple[_Chain, Array]:
        # The first draw includes the warm-up, so the kernel is compiled once.
        last = schedule.warmup + (index + 1) * schedule.steps_per_draw
        first = jnp.where(index == 0, 0, last - schedule.steps_per_draw)
        chain = jax.lax.fori_loop(first, last, step, chain)
        return chain, kernel.table(chain.state)

    chain = _Chain(kernel.init(problem, start), keys, jnp.float32(0))
    chain, tables = jax.lax.scan(draw, chain, jnp.arange(num_draws))
    return tables, chain.accepted / (num_draws * schedule.steps_per_draw)


@partial(jax.jit, static_argnames=("kernel", "num_draws"))
def run_chains(
    kernel: Kernel,
    num_draws: int,
    schedule: Schedule,
    problems: Problem,
    keys: Array,
    starts: Array,
) -> tuple[Array, Array]:
    """Sample tables [MDP, σ, chain, draw, A, S], with acceptance rates [MDP, σ, chain]."""
    return _over_grid(partial(_run_chain, kernel, num_draws, schedule), problems, keys, starts)

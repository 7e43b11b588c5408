"""Draws many MDPs from a posterior and solves each."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ebo_tabular.logged.posterior.mdps import Posterior
from ebo_tabular.logged.posterior.models import greedy

# Transition probabilities in one batch of draws, which bounds each thread's memory.
_BATCH_ENTRIES = 2**22
_MOST_THREADS = 8

# Gives a policy [A, S], or one for each of a number of draws.
PolicySource = Callable[[np.random.Generator, int], NDArray]


class Solved(NamedTuple):
    optimal: NDArray  # Q*, [draw, A, S]
    recommended: NDArray  # Q of the policy that is best for the mean MDP, [draw, A, S]
    values: NDArray  # V of each given policy, [policy, draw, S]


def solve_draws(
    posterior: Posterior,
    available: NDArray[np.bool_],
    policies: list[PolicySource],
    count: int,
    seed: int,
    on_progress: Callable[[int], object],
) -> Solved:
    """Each batch has its own generator, so the number of threads changes no result."""
    num_states = available.shape[1]
    barred = np.where(available, 0, -np.inf)
    batch = max(1, _BATCH_ENTRIES // (available.size * (num_states + 1)))
    shape = count, *available.shape
    solved = Solved(np.empty(shape), np.empty(shape), np.empty((len(policies), count, num_states)))

    def solve(first: int) -> int:
        rng, size = np.random.default_rng([seed, first]), min(batch, count - first)
        models, at = posterior.draw(rng, size), slice(first, first + size)
        values = models.values(recommended)
        solved.recommended[at] = models.backup(values)
        solved.optimal[at] = models.optimal_q(values, barred)
        for index, policy in enumerate(policies):
            solved.values[index, at] = models.values(policy(rng, size))
        return size

    # These systems are too small for BLAS to share well, so the batches run side by side.
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(_threads()) as pool:
        mean_q = posterior.mean().optimal_q(np.zeros((1, num_states)), barred)
        recommended = greedy(mean_q[0] + barred)
        try:
            for size in pool.map(solve, range(0, count, batch)):
                on_progress(size)
        finally:
            pool.shutdown(cancel_futures=True)
    return solved


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)

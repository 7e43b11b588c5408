"""The empirical MDP of a log, and how uncertain each of its Bellman backups is."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.transitions import Transitions
from ebo_theory import MDP, optimal_q

# Keeps the noise within the range that the float32 chains resolve.
_SIGMA_FLOOR = 1e-3
_ROUNDING = 1e-9


class EmpiricalModel(NamedTuple):
    successors: NDArray  # γ·T [S, A, S], without the probability that the episode ends
    optimal: NDArray
    sigma: NDArray
    visits: NDArray
    prior_mean: float
    prior_std: float


def empirical_model(
    log: Transitions, gamma: float, prior_mean: float | None, prior_std: float | None
) -> EmpiricalModel:
    """Estimate the MDP and its noise from the rows' targets `reward + γ·V(next_state)`.

    A pair never visited has the prior N(prior_mean, prior_std²), by default the mean and spread
    of all targets. A pair with n visits has `σ² = (SS + prior_std²) / n²`, where SS is the sum of
    its targets' squared deviations: the variance of their mean, with one prior observation.
    """
    shape = num_states, num_actions = len(log.states), len(log.actions)
    num_pairs = num_states * num_actions
    pair = log.state * num_actions + log.action
    # An extra last state stands for the end of an episode, which is where index -1 points.
    outcome = log.next_state % (num_states + 1)
    counts = np.bincount(pair * (num_states + 1) + outcome, minlength=num_pairs * (num_states + 1))
    counts = counts.reshape(*shape, num_states + 1)
    visits = counts.sum(axis=-1)
    unvisited = visits == 0
    divisor = np.maximum(visits, 1)

    def sum_by_pair(values: NDArray) -> NDArray:
        return np.bincount(pair, values, num_pairs).reshape(shape)

    transitions = counts / divisor[..., None]
    rewards = sum_by_pair(log.reward) / divisor
    if prior_mean is None:
        # Behaving like a random row of the log makes a pair worth the mean of all targets.
        transitions[unvisited] = counts.sum(axis=(0, 1)) / len(pair)
        rewards[unvisited] = log.reward.mean()
    else:
        transitions[unvisited, -1] = 1
        rewards[unvisited] = prior_mean
    optimal = _solve_episodic(transitions, rewards, gamma)

    targets = row_targets(log, gamma, optimal)
    mean = float(targets.mean()) if prior_mean is None else prior_mean
    std = spread_of(targets) if prior_std is None else prior_std
    squares = sum_by_pair((targets - optimal.ravel()[pair]) ** 2)
    sigma = np.hypot(np.sqrt(squares), std) / divisor
    successors = np.where(unvisited[..., None], 0, gamma * transitions[..., :-1])
    sigma = np.maximum(sigma, _SIGMA_FLOOR * sigma.max())
    return EmpiricalModel(successors, optimal, sigma, visits, mean, std)


def _solve_episodic(transitions: NDArray, rewards: NDArray, gamma: float) -> NDArray:
    transitions = np.pad(transitions, ((0, 1), (0, 0), (0, 0)))
    transitions[-1, :, -1] = 1
    return optimal_q(MDP(transitions, np.pad(rewards, ((0, 1), (0, 0))), gamma))[:-1]


def row_targets(log: Transitions, gamma: float, q: NDArray) -> NDArray:
    """`reward + γ·max Q(next_state)` for each row, or the reward alone where it is done."""
    return log.reward + gamma * np.append(q.max(axis=1), 0)[log.next_state]


def spread_of(targets: NDArray) -> float:
    """Identical targets show no scale, so their size stands in for one, or else 1."""
    spread, size = float(targets.std()), float(np.abs(targets).max())
    return spread if spread > _ROUNDING * size else size or 1.0

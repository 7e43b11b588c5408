"""Draws of a policy's values, from several bases so that they include the features' own error."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.evaluation import PolicyQuery, Start
from ebo_tabular.logged.features.basis import FOURIER_FEATURES, Basis, encode
from ebo_tabular.logged.features.identifiers import roughest, variables
from ebo_tabular.logged.features.lstd import Block, Moments, Solution
from ebo_tabular.logged.reading.states import action_columns_of, columns_of
from ebo_tabular.logged.reading.transitions import ENDED, Transitions

# In standard deviations of the inputs, for a state and action of four of them.
LENGTHS = 1, 1.7, 2.8, 4.5
_RIDGE, _PENALTY = 0.1, 3e-4
# The constant and the inputs are all but free, so that the rewards' origin does not matter.
_LINEAR_SHARE = 1e-4
# The members share much of their error, so their differences count up to this many times more.
_DISAGREEMENT = 3
# As in a table, errors of first order alone cover a little too rarely.
_MARGIN = 1.08
_BLOCK_ROWS = 512


class Rows(NamedTuple):
    """These are the rows of a log after which the policies are known."""

    log: Transitions
    kept: NDArray[np.intp]
    gamma: float


def in_blocks(indices: NDArray) -> list[NDArray]:
    return np.array_split(indices, -(-len(indices) // _BLOCK_ROWS))


class PolicyFit:
    """This fits one policy in one basis. The logger needs no actions, as every row follows it."""

    def __init__(self, rows: Rows, basis: Basis, policy: NDArray | None) -> None:
        self._rows, self.basis, self._policy = rows, basis, policy
        scale = np.full(self.features(np.zeros(1, int)).shape[1], _LINEAR_SHARE)
        scale[-FOURIER_FEATURES:] = 1
        self.moments = Moments(self.blocks(), len(scale))
        self.solutions = (
            self.moments.least_residual(_RIDGE * scale, _PENALTY * scale),
            self.moments.fixed_point(_RIDGE * scale),
        )

    def features(self, state: NDArray) -> NDArray:
        """Compute the features of the states' values."""
        policy = np.zeros(len(state), int) if self._policy is None else self._policy[state]
        return self.basis(state, policy)

    def mean_features(self, shares: NDArray) -> NDArray:
        parts = in_blocks(np.flatnonzero(shares))
        return np.sum([shares[part] @ self.features(part) for part in parts], axis=0)

    def blocks(self) -> Iterator[Block]:
        log = self._rows.log
        for part in in_blocks(self._rows.kept):
            state, after = log.state[part], log.next_state[part]
            if self._policy is None:
                features = self.features(state)
            else:
                features = self.basis(state, log.action[part])
            differences = self.features(after)
            differences *= -self._rows.gamma * (after != ENDED)[:, None]
            differences += features
            yield Block(features, differences, log.reward[part])

    def map_features(self, function: Callable[[NDArray], NDArray], states: NDArray) -> NDArray:
        return np.concatenate([function(self.features(part)) for part in in_blocks(states)])

    def values(self, states: NDArray, solver: int) -> NDArray:
        return self.map_features(lambda features: features @ self.solutions[solver].weights, states)

    def q_values(self, states: NDArray, weights: NDArray) -> NDArray:
        """Compute Q-values [draw, state, A] from weights [draw, d]."""
        each_action = np.arange(len(self._rows.log.actions))[:, None].repeat(len(states), axis=1)
        if self._policy is not None and self._policy.ndim == 1:
            each_action = self._policy[None, states]
        return np.stack([weights @ self.basis(states, one).T for one in each_action], axis=-1)


class Member(NamedTuple):
    """A member has values [2, draw, 1 + shown] of both policies, from the start and each state."""

    values: NDArray
    q: NDArray  # the policy's, [draw, shown, A]


class Inputs(NamedTuple):
    """These are the encoded states [S, k] and actions [A, k], and the length scales' unit."""

    states: NDArray
    actions: NDArray
    stretch: float

    def basis(self, length: float, rng: np.random.Generator, of_actions: bool = True) -> Basis:
        actions = self.actions if of_actions else np.zeros((1, 0), np.float32)
        return Basis(self.states, actions, length * self.stretch, rng)

    def bases(self, seed: int) -> list[Basis]:
        rng = np.random.default_rng([seed, 1])
        return [self.basis(length, rng) for length in LENGTHS]


def inputs_of(rows: Rows, policy: NDArray) -> Inputs:
    """Encode the columns. Numbers that turn out to be identifiers become categories."""
    log, rng = rows.log, np.random.default_rng(0)
    columns = dict(columns_of(log)), dict(action_columns_of(log))
    while True:
        states, actions = encode(columns[0], log.state), encode(columns[1], log.action)
        # Typical distances grow with the root of the number of columns.
        inputs = Inputs(
            states, actions, float(np.sqrt((states[log.state].var(axis=0).sum() + 1) / 4))
        )
        candidates = variables(columns[0], log.state[rows.kept], of_action=False)
        if policy.ndim > 1:  # Continuous actions are magnitudes.
            candidates += variables(columns[1], log.action[rows.kept], of_action=True)
        if not any(variable.is_magnitude for variable in candidates):
            return inputs
        policy_fit = PolicyFit(rows, inputs.basis(LENGTHS[0], rng), policy)
        weights = policy_fit.solutions[0].weights
        residuals = np.concatenate(
            [b.rewards - b.differences @ weights for b in policy_fit.blocks()]
        )
        if (found := roughest(candidates, residuals)) is None:
            return inputs
        table = columns[found.of_action]
        table[found.name] = table[found.name].astype(str)


def draw_values(
    rows: Rows,
    inputs: Inputs,
    query: PolicyQuery,
    shown: NDArray,
    count: int,
    seed: int,
    on_progress: Callable[[int], object],
) -> tuple[Member, PolicyFit]:
    """Pool all members' draws, and also return the policy's fit in one of the bases."""
    rng = np.random.default_rng(seed)
    members: list[Member] = []
    policies = []
    parts = np.array_split(range(count), len(LENGTHS))
    for length, basis, part in zip(LENGTHS, inputs.bases(seed), parts, strict=True):
        if query.baseline is None:
            base = PolicyFit(rows, inputs.basis(length, rng, of_actions=False), None)
        else:
            base = PolicyFit(rows, basis, query.baseline)
        policies.append(PolicyFit(rows, basis, query.policy))
        members += _members((policies[-1], base), query.start, shown, len(part), rng)
        on_progress(len(part))
    values = _pool([member.values for member in members], axis=1)
    return Member(values, _pool([member.q for member in members], axis=0)), policies[1]


def _pool(draws: list[NDArray], axis: int) -> NDArray:
    means = [each.mean(axis=axis, keepdims=True) for each in draws]
    centre = np.median(means, axis=0)
    between = np.var(means, axis=0)
    within = np.mean([each.var(axis=axis, keepdims=True) for each in draws], axis=0)
    # As far as noise explains the disagreement, it shows no shared error.
    systematic = between / np.maximum(between + within, np.finfo(float).tiny)
    for each, mean in zip(draws, means, strict=True):
        each += _DISAGREEMENT * systematic**2 * (mean - centre)
    together = np.concatenate(draws, axis=axis)
    together += (_MARGIN - 1) * (together - together.mean(axis=axis, keepdims=True))
    return together


def _members(
    fits: tuple[PolicyFit, PolicyFit],
    start: Start,
    shown: NDArray,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Member]:
    """Yield a member for each solver. They share the draws between them."""
    halves = slice(count // 2), slice(count // 2, count)
    noises = [np.zeros((count, len(policy_fit.moments.gram))) for policy_fit in fits]
    for blocks in zip(*(policy_fit.blocks() for policy_fit in fits), strict=True):
        # Each row has one sign for both policies, so the errors that they share cancel.
        signs = 2 * rng.integers(2, size=(count, len(blocks[0].rewards)), dtype=np.int8) - 1
        for noise, policy_fit, block in zip(noises, fits, blocks, strict=True):
            for half, solution in zip(halves, policy_fit.solutions, strict=True):
                noise[half] += solution.projected_noise(block, signs[half])

    readouts = [
        np.vstack([policy_fit.mean_features(start.shares), policy_fit.features(shown)])
        for policy_fit in fits
    ]
    for solver, half in enumerate(halves):
        solutions = [policy_fit.solutions[solver] for policy_fit in fits]
        weights = [
            _weights(each, noise[half], rng) for each, noise in zip(solutions, noises, strict=True)
        ]
        values = np.stack([theta @ x.T for theta, x in zip(weights, readouts, strict=True)])
        if start.observed:
            firsts = np.flatnonzero(start.shares)
            at_start = np.array([policy_fit.values(firsts, solver) for policy_fit in fits])
            unit = abs(at_start).max() or 1
            covariance = np.cov(at_start / unit, aweights=start.shares[firsts], bias=True)
            errors = rng.multivariate_normal([0, 0], covariance, len(weights[0]), "ignore")
            values[..., 0] += unit * errors.T / np.sqrt(start.observed)
        yield Member(values, fits[0].q_values(shown, weights[0]))


def _weights(solution: Solution, noises: NDArray, rng: np.random.Generator) -> NDArray:
    # Where no row decides, a Fourier feature may be as strong as the fitted ones are.
    fourier = rng.normal(
        0, solution.weights[-FOURIER_FEATURES:].std(), (len(noises), FOURIER_FEATURES)
    )
    return (
        solution.weights
        + noises @ solution.response.T
        + fourier @ solution.unknown[:, -FOURIER_FEATURES:].T
    )

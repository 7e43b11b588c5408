"""A given policy's value: linear in the backups' errors, and bounded where pairs are untried.

Arrays over *starts* have S + 1 entries: first the start distribution, and then each state.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ebo_tabular.logged.bounded.pairs import LoggedPairs, Noise
from ebo_tabular.logged.bounded.selection import Fold, Selection
from ebo_tabular.logged.bounded.untried import Untried, bounds, rests_on_untried
from ebo_tabular.logged.evaluation import (
    Comparison,
    Estimate,
    PolicyQuery,
    PolicyValue,
    Start,
    least_sure,
    thin_pairs,
    unbounded,
)
from ebo_tabular.logged.horizon import long_episode, trapped, value_range
from ebo_tabular.logged.reading.transitions import ENDED
from ebo_tabular.logged.verdict import Uncertainty

_ROUNDING = 1e-9


class Case(NamedTuple):
    """A case holds a policy's values [starts] if all untried pairs have one Q-value."""

    values: NDArray
    noise: Noise
    variance: NDArray  # [S], of each state's backup


class Evaluation:
    """With `is_logger`, the policy is itself an estimate: the shares of the log's actions."""

    def __init__(
        self,
        pairs: LoggedPairs,
        policy: NDArray,
        start: Start,
        level: float,
        assumed: Untried,
        is_logger: bool = False,
    ) -> None:
        self._pairs, self._assumed, self._is_logger = pairs, assumed, is_logger
        self._policy, self._start, self._level = policy, start, level
        self.selection_bias: float | None = None
        self.weights = policy[pairs.state, pairs.action]
        self.untried = policy - pairs.table(self.weights)
        if pairs.gamma == 1:
            self._count_loops_as_untried(policy)
        choice = pairs.by_state(self.weights)
        inverse = np.linalg.inv(np.eye(len(policy)) - (choice @ pairs.successors).toarray())
        # The discounted visits [starts, S] before the first untried pair.
        self.visits = np.vstack([start.shares @ inverse, inverse]).clip(0)
        self._known = self.visits @ (choice @ pairs.rewards)
        self.reach = self.visits @ self.untried.sum(axis=1)
        prior = assumed.prior
        self.prior_std = 0.0 if prior is None else prior[1]
        self.untried_values = (
            self._untried_values(level) if prior is None else (prior[0], prior[0], prior[0])
        )
        self.low, self.centre, self.high = map(self._case, self.untried_values)

    def cross_fit(self, selection: Selection) -> None:
        """If the policy is the log's own choice, lower its values to those on held-out rows."""
        leads = []
        for fold in selection.folds(self._policy):
            other = self
            if (fold.policy != self._policy).any():
                other = Evaluation(
                    self._pairs, fold.policy, self._start, self._level, self._assumed
                )
            leads.append(self._values_on(fold) - other._values_on(fold))
        if leads:
            bias = np.mean(leads, axis=0).clip(0)
            # The upper end stays, as a choice from all rows may be better than the folds' are.
            self.low, self.centre = (
                case._replace(values=case.values - bias) for case in (self.low, self.centre)
            )
            self.selection_bias = float(bias[0])

    def _values_on(self, fold: Fold) -> NDArray:
        """Estimate the values from a fold's rows, to first order: a doubly robust estimate."""
        errors = self._pairs.backup_error(self.centre.values[1:], fold.rows) + fold.noise
        return self.centre.values + self.visits @ (self._pairs.by_state(self.weights) @ errors)

    def _count_loops_as_untried(self, policy: NDArray) -> None:
        """A loop that the log never saw end has no finite value, so its pairs count as untried."""
        pairs, choice = self._pairs, self._pairs.by_state(self.weights)
        exits = self.untried.any(axis=1) | (choice @ pairs.ends > 0)
        stuck = trapped(choice @ pairs.successors, exits)
        self.weights[stuck[pairs.state]] = 0
        self.untried[stuck] = policy[stuck]

    def _untried_values(self, level: float) -> tuple[float, float, float]:
        """Give the lowest, a typical and the highest Q-value of the untried pairs."""
        pairs, log = self._pairs, self._pairs.log
        known, rest = pairs.backup(self._known[1:]), 1 - pairs.successors @ self.reach[1:]
        rest = np.maximum(rest, _ROUNDING)
        # A tried pair's value, if the untried ones that follow it are worth the same as it is.
        steps = long_episode(log, pairs.gamma)
        values = np.clip(known / rest, *value_range(log, pairs.gamma, steps))
        typical = float(np.average(values, weights=pairs.visits * rest))
        if limits := self._assumed.limits:
            return limits[0], float(np.clip(typical, *limits)), limits[1]
        spread = pairs.noise(self._known[1:] + self.reach[1:] * typical).spread
        ends = [float(end) for end in bounds(values, values, spread, level)]
        going_on = log.reward[log.next_state != ENDED]
        if pairs.gamma and len(going_on) and (pairs.ends.any() or np.ptp(going_on) == 0):
            # A skilled logger never shows the two ways to fail: to end at once, or to drag on.
            ends += [0.0, going_on.mean() * steps]
        return min(ends), typical, max(ends)

    def _case(self, untried_value: float) -> Case:
        pairs, values = self._pairs, self._known + self.reach * untried_value
        noise = pairs.noise(values[1:])
        terms = (self.weights * noise.std) ** 2
        if self._is_logger:
            advantages = pairs.backup(values[1:]) - values[1:][pairs.state]
            terms += (self.weights * advantages) ** 2 / pairs.visits
        of_untried = self.prior_std**2 * (self.untried**2).sum(axis=1)
        return Case(values, noise, np.bincount(pairs.state, terms, len(of_untried)) + of_untried)

    def estimate(self) -> Estimate:
        start, level = self._start, self._level
        low, centre, high = (
            _student_t(case.values, self.visits**2 @ case.variance, case.noise.degrees, start)
            for case in (self.low, self.centre, self.high)
        )
        mean, std, lower, upper = _estimate(low, centre, high, level)
        possible = *self._pairs.value_range, *self.untried_values
        if not self.prior_std:
            mean, lower, upper = np.clip([mean, lower, upper], min(possible), max(possible))
        return unbounded(Estimate(mean, std, lower, upper), self.is_open(centre.scale))

    def is_open(self, error: NDArray) -> NDArray[np.bool_]:
        """Tell where unbounded untried pairs decide an interval with this standard error."""
        width = self.untried_values[2] - self.untried_values[0]
        return self._assumed.is_unknown & rests_on_untried(self.reach, width, error)


class StudentT(NamedTuple):
    """This is a shifted and scaled Student's t distribution."""

    mean: NDArray
    scale: NDArray
    degrees: float

    def quantile(self, share: float) -> NDArray:
        return self.mean + self.scale * stats.t.ppf(share, self.degrees)

    def above_zero(self) -> NDArray:
        return stats.t.cdf(self.mean / np.maximum(self.scale, 1e-150), self.degrees)


def _student_t(values: NDArray, variance: NDArray, degrees: float, start: Start) -> StudentT:
    variance = variance.clip(0)
    if start.observed:
        variance[0] += start.shares @ (values[1:] - values[0]) ** 2 / start.observed
    return StudentT(values, np.sqrt(variance), degrees)


def _estimate(low: StudentT, centre: StudentT, high: StudentT, level: float) -> Estimate:
    lower = np.minimum(*(distribution.quantile((1 - level) / 2) for distribution in (low, centre)))
    upper = np.maximum(*(distribution.quantile((1 + level) / 2) for distribution in (high, centre)))
    # As if the value lay anywhere between its bounds.
    std = np.hypot(centre.scale, (high.mean - low.mean) / np.sqrt(12))
    return Estimate(centre.mean, std, lower, upper)


def _gains(
    pairs: LoggedPairs, policy: Evaluation, base: Evaluation, start: Start
) -> list[StudentT]:
    """Give the gain's distribution in the worst, the typical and the best case."""
    distributions = []
    for own, other in (
        (policy.low, base.high),
        (policy.centre, base.centre),
        (policy.high, base.low),
    ):
        shared = pairs.correlation(own.noise, other.noise) * own.noise.std * other.noise.std
        covariance = pairs.by_state(policy.weights * base.weights) @ shared
        covariance += policy.prior_std**2 * (policy.untried * base.untried).sum(axis=1)
        variance = policy.visits**2 @ own.variance + base.visits**2 @ other.variance
        variance -= 2 * (policy.visits * base.visits) @ covariance
        degrees = min(own.noise.degrees, other.noise.degrees)
        gain = own.values - other.values
        gain[abs(gain) <= _ROUNDING * abs(other.values)] = 0
        distributions.append(_student_t(gain, variance, degrees, start))
    return distributions


def _uncertainty(
    pairs: LoggedPairs, policy: Evaluation, base: Evaluation, gain: StudentT
) -> Uncertainty:
    """Estimate how much of the width of the gain's interval each pair accounts for."""
    own, other = (side.visits[0, pairs.state] * side.weights for side in (policy, base))
    variances = ((own - other) * policy.centre.noise.std) ** 2
    uncertainty = pairs.table(4 * gain.scale[0] * variances / (variances.sum() or 1))
    for side in policy, base:
        width = side.untried_values[2] - side.untried_values[0] + 4 * side.prior_std
        uncertainty += width * side.visits[0, :, None] * side.untried
    if policy.is_open(gain.scale)[0] or base.is_open(gain.scale)[0]:
        return Uncertainty(
            uncertainty, ": that rests on untried pairs, which --untried-range can bound"
        )
    return Uncertainty(uncertainty)


def evaluate(
    pairs: LoggedPairs, query: PolicyQuery, level: float, assumed: Untried, selection: Selection
) -> tuple[PolicyValue, Uncertainty]:
    log, start, visits = pairs.log, query.start, pairs.table(pairs.visits)
    policy = Evaluation(pairs, query.policy, start, level, assumed)
    if query.baseline is None:
        counts = np.where(visits.any(axis=1, keepdims=True), visits, 1)
        logger = counts / counts.sum(axis=1, keepdims=True)
        base = Evaluation(pairs, logger, start, level, assumed, is_logger=True)
    else:
        base = Evaluation(pairs, query.baseline, start, level, assumed)
        base.cross_fit(selection)
    policy.cross_fit(selection)
    low, centre, high = _gains(pairs, policy, base, start)
    is_open = policy.is_open(centre.scale) | base.is_open(centre.scale)
    gain = unbounded(_estimate(low, centre, high, level), is_open)
    better = np.where(
        is_open,
        0.5,
        least_sure([distribution.above_zero() for distribution in (low, centre, high)]),
    )
    if query.compares_with_itself:
        gain, better = Estimate(*np.zeros((4, len(better)))), np.zeros(len(better))
    both = Comparison(policy.estimate(), base.estimate(), gain, better)
    occupancy = policy.visits[0] / policy.visits[0].sum()
    thin = thin_pairs(log.states, log.actions, query.policy, occupancy, visits)
    answer = query.answer(log.states, both, thin, policy.selection_bias)
    return answer, _uncertainty(pairs, policy, base, centre)

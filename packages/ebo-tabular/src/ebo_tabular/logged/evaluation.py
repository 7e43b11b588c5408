"""The value of a given policy, from the posterior of a log."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.frames import FrameLibrary, to_frame
from ebo_tabular.logged.posterior.models import Models
from ebo_tabular.logged.posterior.solving import PolicySource
from ebo_tabular.logged.reading.transitions import ENDED, Transitions

# A pair with fewer rows is hardly covered.
ENOUGH_VISITS = 5
# Values that differ only by the rounding of a linear solve are tied.
_TIE_TOLERANCE = 1e-10

StartRule = Literal["given", "episodes", "rows"]


class Estimate(NamedTuple):
    """A quantity's posterior. Each field is a number, or an array with one entry per state.

    Attributes:
        mean: The mean of the draws.
        std: Their standard deviation.
        lower: The lower end of their central interval.
        upper: Its upper end.
    """

    mean: Any
    std: Any
    lower: Any
    upper: Any


class Comparison(NamedTuple):
    """A policy beside its baseline, both valued in the same draws of the MDP.

    Attributes:
        value: The policy's discounted return.
        baseline: The baseline's.
        gain: The first minus the second.
        probability_better: The share of draws in which the gain is above zero.
    """

    value: Estimate
    baseline: Estimate
    gain: Estimate
    probability_better: Any


class ThinPair(NamedTuple):
    """A pair that the policy takes, and that has fewer than 5 rows in the log.

    Attributes:
        state: Its state.
        action: Its action.
        visits: Its rows.
        reliance: The share of the policy's discounted steps from the start that it takes.
    """

    state: str
    action: str
    visits: int
    reliance: float


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """What `fit` found about the policy that it was given.

    Attributes:
        states: The labels of the states.
        from_start: The comparison from the start states, as numbers.
        by_state: The comparison from each state, as arrays [S].
        baseline: "logging" for the policy that wrote the log, or "given".
        start: [S], the share of episodes that start in each state.
        start_rule: Where `start` came from: "given"; "episodes", the first states of the log's
            episodes; or "rows", the states of all rows, if these are not in the order of time.
        thin_pairs: The pairs that the policy takes and the log hardly covers, by falling reliance.
    """

    states: tuple[str, ...]
    from_start: Comparison
    by_state: Comparison
    baseline: Literal["logging", "given"]
    start: NDArray[np.float64]
    start_rule: StartRule
    thin_pairs: tuple[ThinPair, ...]

    def to_frame(self, library: FrameLibrary = "pandas") -> Any:
        """Convert to a data frame.

        Args:
            library: "pandas" or "polars".

        Returns:
            A row for each state, with its share of starts, and the comparison from it.

        Raises:
            InputError: If the library is unknown or not installed.
        """
        return to_frame(policy_columns(self), library)


def policy_columns(policy: PolicyValue) -> dict[str, Any]:
    return {"state": list(policy.states), "start": policy.start} | comparison_columns(
        policy.by_state
    )


def comparison_columns(comparison: Comparison) -> dict[str, Any]:
    estimates = {"": comparison.value, "baseline_": comparison.baseline, "gain_": comparison.gain}
    return {
        prefix + name: value
        for prefix, estimate in estimates.items()
        for name, value in estimate._asdict().items()
    } | {"probability_better": comparison.probability_better}


class Question(NamedTuple):
    """The policies [S, A] to compare, and the start [S]. None leaves one to the log."""

    policy: NDArray
    baseline: NDArray | None
    start: NDArray | None

    def sources(self, visits: NDArray) -> list[PolicySource]:
        def baseline(rng: np.random.Generator, size: int) -> NDArray:
            if self.baseline is not None:
                return self.baseline.T
            # The logging policy is known only by its counts, so it is drawn like the MDP.
            counts = np.where(visits.any(axis=1), visits.T, 1)
            mass = rng.standard_gamma(counts, (size, *counts.shape))
            return mass / mass.sum(axis=1, keepdims=True)

        return [lambda rng, size: self.policy.T, baseline]

    def answer(
        self, values: NDArray, log: Transitions, visits: NDArray, mean: Models, level: float
    ) -> PolicyValue:
        """Summarise both policies' values [2, draw, S]."""
        rule: StartRule
        start, rule = _logged_start(log) if self.start is None else (self.start, "given")
        occupancy = mean.occupancy(self.policy.T, start)
        reliance = occupancy[:, None] * self.policy / occupancy.sum()
        thin = [
            ThinPair(log.states[s], log.actions[a], int(visits[s, a]), float(reliance[s, a]))
            for s, a in np.argwhere((self.policy > 0) & (visits < ENOUGH_VISITS))
        ]
        return PolicyValue(
            states=log.states,
            from_start=_compare(values @ start, level),
            by_state=_compare(values, level),
            baseline="logging" if self.baseline is None else "given",
            start=start,
            start_rule=rule,
            thin_pairs=tuple(sorted(thin, key=lambda pair: -pair.reliance)),
        )


def _logged_start(log: Transitions) -> tuple[NDArray, StartRule]:
    """An episode starts at the top, after an end, and where a row does not follow the last."""
    jumps = log.state[1:] != log.next_state[:-1]
    continuing = log.next_state[:-1] != ENDED
    in_order = 2 * (jumps & continuing).sum() <= continuing.sum()
    firsts = log.state[np.append(True, jumps)] if in_order else log.state
    shares = np.bincount(firsts, minlength=len(log.states)) / len(firsts)
    return shares, "episodes" if in_order else "rows"


def _compare(values: NDArray, level: float) -> Comparison:
    value, baseline = values
    gain = value - baseline
    gain[abs(gain) <= _TIE_TOLERANCE * abs(baseline)] = 0
    estimates = _estimate(value, level), _estimate(baseline, level), _estimate(gain, level)
    return Comparison(*estimates, (gain > 0).mean(axis=0))


def _estimate(draws: NDArray, level: float) -> Estimate:
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return Estimate(draws.mean(axis=0), draws.std(axis=0, ddof=1), lower, upper)

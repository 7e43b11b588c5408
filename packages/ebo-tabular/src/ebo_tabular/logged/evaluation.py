"""Off-policy evaluation: the policies to compare, and the form of the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.frames import FrameLibrary, to_frame
from ebo_tabular.logged.reading.transitions import Transitions, episode_starts

# A pair with fewer rows is hardly covered.
ENOUGH_VISITS = 5
# Values that differ only by the rounding of a linear solve are tied.
_TIE_TOLERANCE = 1e-10

StartRule = Literal["given", "episodes", "rows"]


class Estimate(NamedTuple):
    """An estimate's fields are numbers, or arrays with one entry per state.

    Attributes:
        mean: The estimate.
        std: Its standard deviation.
        lower: The lower end of its interval. It is infinite where the log cannot bound it.
        upper: Its upper end, likewise.
    """

    mean: Any
    std: Any
    lower: Any
    upper: Any


def unbounded(estimate: Estimate, where: Any) -> Estimate:
    return estimate._replace(
        lower=np.where(where, -np.inf, estimate.lower),
        upper=np.where(where, np.inf, estimate.upper),
    )


class Comparison(NamedTuple):
    """A policy is compared with its baseline on the same rows, so their shared errors cancel.

    Attributes:
        value: The policy's discounted return.
        baseline: The baseline's.
        gain: The first minus the second.
        probability_better: The probability that the gain is above zero. It is a half where the
            gain's interval is infinite. Within a range for untried pairs, it is the probability
            nearest to a half that the range allows.
    """

    value: Estimate
    baseline: Estimate
    gain: Estimate
    probability_better: Any


class ThinPair(NamedTuple):
    """A thin pair is one that the policy takes, and that has fewer than 5 rows in the log.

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
    """This holds what `fit` found about the policy that it was given.

    Attributes:
        states: The labels of the states.
        from_start: The comparison from the start states, as numbers.
        by_state: The comparison from each state, as arrays [S].
        baseline: "logging" for the policy that wrote the log, or "given".
        start: [S], the share of episodes that start in each state.
        start_rule: Where `start` came from: "given"; "episodes", the first states of the log's
            episodes; or "rows", the states of all rows, if these are not in the order of time.
        thin_pairs: The pairs that the policy takes and the log hardly covers, by falling reliance.
        selection_bias: If the policy is the log's own choice of actions: how far cross-fitting
            lowered its value from the start, and the interval's lower end. Otherwise None.
    """

    states: tuple[str, ...]
    from_start: Comparison
    by_state: Comparison
    baseline: Literal["logging", "given"]
    start: NDArray[np.float64]
    start_rule: StartRule
    thin_pairs: tuple[ThinPair, ...]
    selection_bias: float | None = None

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


class Start(NamedTuple):
    shares: NDArray  # [S]
    rule: StartRule
    observed: int = 0  # the logged starts from which the shares were estimated, if they were


def logged_start(log: Transitions) -> Start:
    """An episode starts at the top, after an end, and where a row does not follow the last."""
    begins = log.begins
    if begins is None or not begins.any():
        begins = episode_starts(log.state, log.next_state)
    firsts = log.state if begins is None else log.state[begins]
    shares = np.bincount(firsts, minlength=len(log.states)) / len(firsts)
    return Start(shares, "rows" if begins is None else "episodes", len(firsts))


class PolicyQuery(NamedTuple):
    """A query names the policies [S, A] to compare, and the start. No baseline is the logger.

    A policy of all zeros stands for the best that the log supports. With continuous actions a
    policy is [S], the index of its action, or -1 where it has none.
    """

    policy: NDArray
    baseline: NDArray | None
    start: Start

    def with_best(self, best: NDArray) -> "PolicyQuery":
        return self if self.policy.any() else self._replace(policy=best)

    def completed(self, available: NDArray[np.bool_]) -> "PolicyQuery":
        """In a table, all actions of a state that the log never leaves are alike."""

        def complete(policy: NDArray, allowed: NDArray) -> NDArray:
            uniform = allowed / allowed.sum(axis=1, keepdims=True)
            return np.where(policy.any(axis=1, keepdims=True), policy, uniform)

        every = np.ones_like(available)
        baseline = None if self.baseline is None else complete(self.baseline, every)
        return PolicyQuery(complete(self.policy, available), baseline, self.start)

    @property
    def compares_with_itself(self) -> bool:
        return self.baseline is not None and np.allclose(self.policy, self.baseline, 0, 1e-12)

    def answer(
        self,
        states: tuple[str, ...],
        both: Comparison,
        thin: tuple[ThinPair, ...],
        selection_bias: float | None = None,
    ) -> PolicyValue:
        """Split a comparison whose arrays hold first the start, and then each state."""

        def part(at: int | slice) -> Comparison:
            value, baseline, gain = (Estimate(*(x[at] for x in each)) for each in both[:3])
            return Comparison(value, baseline, gain, both.probability_better[at])

        return PolicyValue(
            states=states,
            from_start=part(0),
            by_state=part(slice(1, None)),
            baseline="logging" if self.baseline is None else "given",
            start=self.start.shares,
            start_rule=self.start.rule,
            thin_pairs=thin,
            selection_bias=selection_bias,
        )


def thin_pairs(
    states: Sequence[str],
    actions: Sequence[str],
    policy: NDArray,
    occupancy: NDArray,
    visits: NDArray,
) -> tuple[ThinPair, ...]:
    """`occupancy` has the shares of the policy's steps in each state."""
    reliance = occupancy[:, None] * policy
    thin = [
        ThinPair(states[s], actions[a], int(visits[s, a]), float(reliance[s, a]))
        for s, a in np.argwhere((policy > 0) & (visits < ENOUGH_VISITS))
    ]
    return tuple(sorted(thin, key=lambda pair: -pair.reliance))


def least_sure(probabilities: Sequence[NDArray]) -> NDArray:
    """Take the probability nearest to a half, within the range of those that the cases give."""
    return np.clip(0.5, np.min(probabilities, axis=0), np.max(probabilities, axis=0))


def compare_draws(values: NDArray, level: float) -> Comparison:
    """Summarise draws [2, draw, ...] of the policy's value and of the baseline's."""
    value, baseline = values
    gain = value - baseline
    gain[abs(gain) <= _TIE_TOLERANCE * abs(baseline)] = 0
    estimates = estimate_of(value, level), estimate_of(baseline, level), estimate_of(gain, level)
    return Comparison(*estimates, (gain > 0).mean(axis=0))


def estimate_of(draws: NDArray, level: float) -> Estimate:
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return Estimate(draws.mean(axis=0), draws.std(axis=0, ddof=1), lower, upper)

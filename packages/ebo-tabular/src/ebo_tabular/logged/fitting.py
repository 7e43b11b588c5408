"""Q-values with intervals from logged transitions."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.frames import FrameLibrary, to_frame
from ebo_tabular.logged.evaluation import PolicyValue, Question
from ebo_tabular.logged.reading.header import ColumnNames, given_names
from ebo_tabular.logged.reading.policies import read_available, read_policy, read_start
from ebo_tabular.logged.reading.transitions import Transitions, read_transitions
from ebo_tabular.logged.summaries import Request, by_noisy_backups, by_posterior
from ebo_tabular.samplers.diagnostics import Diagnostics
from ebo_tabular.samplers.limits import MAX_MAGNITUDE, check_gamma, check_size
from ebo_tabular.samplers.settings import (
    DEFAULT_SETTINGS,
    SamplerName,
    Settings,
    check_between,
    check_seed,
)
from ebo_theory import InputError

FitSampler = Literal["posterior", SamplerName]

_TABLES = ("visits", "mean", "std", "lower", "upper", "probability_best")
_CHAIN_SETTINGS = ("thin", "tolerance", "warmup", "leapfrog_steps", "plain")


@dataclass(frozen=True, eq=False)
class Fit:
    """The estimated optimal Q-values of a log. Every array is [S, A].

    Attributes:
        states: The labels of the rows.
        actions: The labels of the columns.
        visits: How many rows of the log each pair has. With none, its values rest on the prior.
        mean: The mean of the draws of Q.
        std: Their standard deviation.
        lower: The lower end of the interval that should hold the true Q with probability `level`.
        upper: Its upper end.
        probability_best: The share of draws in which the action is its state's best.
        gamma: The discount.
        level: The intervals' level.
        sampler: The sampler that made the draws.
        prior_mean: The mean Q of a pair that was never visited.
        prior_std: Its standard deviation.
        diagnostics: Whether the draws suffice.
        policy: The value of the policy that `fit` was given, or None.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    visits: NDArray[np.intp]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    probability_best: NDArray[np.float64]
    gamma: float
    level: float
    sampler: FitSampler
    prior_mean: float
    prior_std: float
    diagnostics: Diagnostics
    policy: PolicyValue | None = None

    @property
    def available(self) -> NDArray[np.bool_]:
        """False where an action was ruled out. Its Q-values are then NaN."""
        return ~np.isnan(self.mean)

    def to_frame(self, library: FrameLibrary = "pandas") -> Any:
        """Convert to a data frame.

        Args:
            library: "pandas" or "polars".

        Returns:
            A row for each available pair, with the columns of fit.csv.

        Raises:
            InputError: If the library is unknown or not installed.
        """
        return to_frame(fit_columns(self), library)


def fit_columns(fit: Fit) -> dict[str, Any]:
    states, actions = at = np.nonzero(fit.available)
    return {
        "state": [fit.states[state] for state in states],
        "action": [fit.actions[action] for action in actions],
        **{name: getattr(fit, name)[at] for name in _TABLES},
        "unvisited": fit.visits[at] == 0,
    }


def check_fit_options(
    gamma: float,
    sampler: FitSampler,
    settings: Settings,
    level: float,
    prior_mean: float | None,
    prior_std: float | None,
) -> None:
    check_gamma(gamma)
    if sampler not in get_args(FitSampler):
        raise InputError(f"sampler is {sampler!r}; choose from {', '.join(get_args(FitSampler))}")
    if sampler != "posterior":
        settings.check_for(sampler)
    check_between("level", level, 0, 1)
    if prior_mean is not None:
        check_between("prior_mean", prior_mean, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if prior_std is not None:
        check_between("prior_std", prior_std, 0, MAX_MAGNITUDE)


def fit(
    log: Transitions | Any,
    gamma: float,
    sampler: FitSampler = "posterior",
    settings: Settings = DEFAULT_SETTINGS,
    *,
    level: float = 0.9,
    prior_mean: float | None = None,
    prior_std: float | None = None,
    seed: int = 0,
    policy: Any = None,
    baseline: Any = None,
    start: Any = None,
    unavailable: Any = None,
    only_logged: bool = False,
    columns: ColumnNames | None = None,
    on_progress: Callable[[int], object] = lambda draws: None,
) -> Fit:
    """Estimate optimal Q-values, and optionally a policy's value, with intervals from a log.

    Args:
        log: A `Transitions`, or anything that `read_transitions` takes.
        gamma: The discount, from 0 to 0.9999.
        sampler: "posterior" draws whole MDPs and solves each. The five `SAMPLERS` add noise to
            the backups of the empirical MDP instead; their intervals are often too narrow, and
            they take none of the arguments from `policy` to `only_logged`.
        settings: The number of draws, and the options of the five samplers' chains.
        level: The probability with which each interval should hold the true value.
        prior_mean: With this or `prior_std`, a pair that was never visited has the Q-value
            N(prior_mean, prior_std²). The one left out is the mean or the spread of
            `reward + γ·V(next_state)` over all rows. With neither, "posterior" takes such a pair
            to be like the visited ones.
        prior_std: See `prior_mean`.
        seed: The same seed gives the same result.
        policy: A policy to evaluate: a table with the columns state, action and optionally
            probability, in any form that a log may have; a dict from each state to an action, or
            to a dict of probabilities; or an array [S, A] in the order of the log's labels.
        baseline: A policy to compare it with. By default the one that wrote the log.
        start: The states from which to value it: a label, a list of them, or a dict of weights.
            By default the first states of the log's episodes.
        unavailable: Actions to rule out: a table of state and action, a dict from states to
            lists of actions, or a Boolean array [S, A].
        only_logged: Rule out every action that the log never takes in a state.
        columns: The log's own column names, as for `read_transitions`. The other tables may use
            them too.
        on_progress: "posterior" calls it with the number of draws that it has just solved.

    Returns:
        The Q-values, and as `policy` the policy's value.

    Raises:
        InputError: If an argument or a table is invalid, or the log is past the limits.

    Warns:
        MixingWarning: If the draws are too few, or their chains have not mixed.

    Examples:
        >>> rows = [("s", "safe", 1, "s"), ("s", "risky", 0, "s"), ("s", "risky", 4, "s")]
        >>> result = fit(rows * 200, gamma=0.5, policy={"s": "safe"})
        >>> result.actions, result.mean.round(1)
        (('risky', 'safe'), array([[4., 3.]]))
        >>> print(f"{result.policy.from_start.value.mean:.1f}")
        2.0
    """
    check_fit_options(gamma, sampler, settings, level, prior_mean, prior_std)
    check_seed(seed)
    extras = {"policy": policy, "unavailable": unavailable, "only_logged": only_logged or None}
    _check_extras(sampler, extras, {"baseline": baseline, "start": start})
    if not isinstance(log, Transitions):
        log = read_transitions(log, columns=columns)
    check_size(len(log.states), len(log.actions))
    request = Request(log, gamma, settings, level, prior_mean, prior_std, seed)
    if sampler == "posterior":
        _warn_of_chain_settings(settings)
        names = given_names(columns)
        available = read_available(unavailable, only_logged, log, names)
        question = None
        if policy is not None:
            question = Question(
                read_policy(policy, log, available, "policy", names),
                None if baseline is None else read_policy(baseline, log, None, "baseline", names),
                None if start is None else read_start(start, log),
            )
        summary = by_posterior(request, available, question, on_progress)
    else:
        summary = by_noisy_backups(request, sampler)
    labels = log.states, log.actions
    return Fit(*labels, gamma=gamma, level=level, sampler=sampler, **summary._asdict())


def _check_extras(sampler: str, of_posterior: dict[str, Any], of_policy: dict[str, Any]) -> None:
    for name, value in of_posterior.items():
        if value is not None and sampler != "posterior":
            raise InputError(f"{name} needs the sampler posterior, not {sampler}; leave one out")
    for name, value in of_policy.items():
        if value is not None and of_posterior["policy"] is None:
            raise InputError(f"{name} belongs to a policy's evaluation; give a policy too")


def _warn_of_chain_settings(settings: Settings) -> None:
    """No error, because calls that set them without naming a sampler must keep working."""
    if names := [name for name in _CHAIN_SETTINGS if getattr(settings, name)]:
        warnings.warn(
            f"posterior makes independent draws, so it ignores {' and '.join(names)}. "
            "To run chains, name a sampler such as double-hmc.",
            stacklevel=3,
        )

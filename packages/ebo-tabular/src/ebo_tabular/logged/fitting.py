"""Q-values with intervals from logged transitions."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.frames import FrameLibrary, to_frame
from ebo_tabular.logged.evaluation import PolicyValue, Question, Start, logged_start
from ebo_tabular.logged.horizon import check_episodes_end
from ebo_tabular.logged.limits import check_feature_size, check_table_size
from ebo_tabular.logged.reading.episodes import Gaps, LastRows
from ebo_tabular.logged.reading.layouts import ColumnNames, given_names
from ebo_tabular.logged.reading.logs import ReadOptions, read_log
from ebo_tabular.logged.reading.numbers import DecimalMark
from ebo_tabular.logged.reading.policies import read_available, read_policy, read_start
from ebo_tabular.logged.reading.transitions import ENDED, Transitions
from ebo_tabular.logged.summaries import (
    Request,
    by_bounds,
    by_features,
    by_noisy_backups,
    by_posterior,
)
from ebo_tabular.logged.verdict import on_rankings
from ebo_tabular.samplers.diagnostics import Diagnostics
from ebo_tabular.samplers.limits import MAX_MAGNITUDE, check_gamma, check_size
from ebo_tabular.samplers.settings import (
    DEFAULT_SETTINGS,
    SAMPLERS,
    SamplerName,
    Settings,
    check_between,
    check_seed,
)
from ebo_theory import InputError

FitSampler = Literal["bounded", "posterior", SamplerName]

BEST = "best"
_TABLES = ("visits", "mean", "std", "lower", "upper", "probability_best")
_CHAIN_SETTINGS = ("thin", "tolerance", "warmup", "leapfrog_steps", "plain")


@dataclass(frozen=True, eq=False)
class Fit:
    """The estimated optimal Q-values of a log. Every array is [S, A].

    With `features` they are the Q-values of the given policy, for at most 1,000 of the states.

    Attributes:
        states: The labels of the rows.
        actions: The labels of the columns.
        visits: How many rows of the log each pair has.
        mean: The estimate of Q.
        std: Its standard deviation.
        lower: The lower end of the interval that should hold the true Q with probability `level`.
            It is infinite where untried pairs decide it, unless they have a range or a prior.
        upper: Its upper end, likewise.
        probability_best: The share of draws in which the action is its state's best.
        gamma: The discount.
        level: The intervals' level.
        sampler: The sampler that made the draws.
        prior_mean: The mean Q of a pair that was never visited.
        prior_std: Its standard deviation.
        diagnostics: Whether the draws suffice.
        policy: The value of the policy that `fit` was given, or None.
        verdict: One line that says what the log shows, or that it cannot tell. Only the default
            sampler gives one.
        to_collect: Where it cannot tell, up to 10 pairs of a state and an action whose rows would
            help most, the first most of all.
        features: Whether near states shared what is known of them.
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
    verdict: str | None = None
    to_collect: tuple[tuple[str, str], ...] = ()
    features: bool = False

    @property
    def available(self) -> NDArray[np.bool_]:
        """False where an action was ruled out. Its Q-values are then NaN."""
        return ~np.isnan(self.mean)

    @property
    def ranking_note(self) -> str | None:
        """Why `mean` and `probability_best` favour different actions, if they do in any state."""
        return on_rankings(self.states, self.mean, self.probability_best)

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
    if sampler not in get_args(FitSampler):
        raise InputError(f"sampler is {sampler!r}; choose from {', '.join(get_args(FitSampler))}")
    if sampler in SAMPLERS:
        settings.check_for(sampler)
    if not isinstance(gamma, Real) or gamma != 1:
        check_gamma(gamma)
    elif sampler != "bounded":
        raise InputError(f"gamma is {gamma}, which only the default sampler takes; leave one out")
    check_between("level", level, 0, 1)
    if prior_mean is not None:
        check_between("prior_mean", prior_mean, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if prior_std is not None:
        check_between("prior_std", prior_std, 0, MAX_MAGNITUDE)


def fit(
    log: Transitions | Any,
    gamma: float,
    sampler: FitSampler = "bounded",
    settings: Settings = DEFAULT_SETTINGS,
    *,
    level: float = 0.9,
    prior_mean: float | None = None,
    prior_std: float | None = None,
    untried_range: tuple[float, float] | None = None,
    seed: int = 0,
    policy: Any = None,
    baseline: Any = None,
    start: Any = None,
    unavailable: Any = None,
    only_logged: bool = False,
    columns: ColumnNames | None = None,
    decimal: DecimalMark | None = None,
    last_rows: LastRows | None = None,
    gaps: Gaps | None = None,
    features: bool = False,
    samples: int | None = None,
    on_progress: Callable[[int], object] = lambda draws: None,
) -> Fit:
    """Estimate optimal Q-values, and optionally a policy's value, with intervals from a log.

    Args:
        log: A `Transitions`, or anything that `read_transitions` takes.
        gamma: The discount, from 0 to 0.9999, or 1 if every episode ends. At 0 the log needs no
            next states.
        sampler: "bounded" puts noise on the log's averages, and bounds the pairs that it never
            tried. "posterior" takes all pairs to be alike, which is wrong if the logger prefers
            good actions or states have structure. The five `SAMPLERS` are the paper's; their
            intervals are often too narrow, and they take none of the arguments from `policy` to
            `only_logged`.
        settings: The number of draws, and the options of the five samplers' chains.
        level: The probability with which each interval should hold the true value.
        prior_mean: With this or `prior_std`, a pair that was never visited has the Q-value
            N(prior_mean, prior_std²). The one left out is the mean or the spread of
            `reward + γ·V(next_state)` over all rows. With neither, it is left to the sampler.
        prior_std: See `prior_mean`.
        untried_range: The lowest and the highest Q-value that a pair which was never visited can
            have. Without this or a prior, an interval's end that rests on such pairs is infinite.
        seed: The same seed gives the same result.
        policy: A policy to evaluate: a table with the columns state, action and optionally
            probability, in any form that a log may have; a dict from each state to an action, or
            to a dict of probabilities; or an array [S, A] in the order of the log's labels; a
            function from the state's columns, by name, to such an action or dict; or the name of
            a column of the log that holds the policy's action in each row. "best" is the policy
            that takes each state's logged action with the highest `mean`. That one, and any other
            that is the log's own choice, is valued by cross-fitting.
        baseline: A policy to compare it with. By default the one that wrote the log.
        start: The states from which to value it: a label, a list of them, or a dict of weights.
            By default the first states of the log's episodes.
        unavailable: Actions to rule out: a table of state and action, a dict from states to
            lists of actions, or a Boolean array [S, A].
        only_logged: Rule out every action that the log never takes in a state.
        columns: The log's own column names, as for `read_transitions`. The other tables may use
            them too.
        decimal: The log's decimal mark, as for `read_transitions`.
        last_rows: Whether an episode's last row is "done" or "truncated", where no column says.
        gaps: Whether to "cut" or "chain" the rows at a gap in time, as for `read_transitions`.
        features: Share what is known between near states. Numbers in the state's columns may be
            continuous, and other values are categories. It needs a policy, unless gamma is 0.
        samples: The number of draws, in place of that in `settings`.
        on_progress: Called with the number of draws just solved, except by the five `SAMPLERS`.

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
    if samples is not None:
        settings = replace(settings, samples=samples)
    check_fit_options(gamma, sampler, settings, level, prior_mean, prior_std)
    check_seed(seed)
    extras = {"policy": policy, "unavailable": unavailable, "only_logged": only_logged or None}
    _check_extras(sampler, extras, {"baseline": baseline, "start": start})
    if features:
        _check_feature_options(sampler, prior_mean, prior_std, only_logged)
    if untried_range is not None:
        untried_range = _checked_range(untried_range)
        if features or sampler != "bounded" or (prior_mean, prior_std) != (None, None):
            raise InputError("untried_range is for tables without a prior; leave one out")
    sources = {"policy": policy, "baseline": baseline}
    if not isinstance(log, Transitions):
        named = {role: str(x) for role, x in sources.items() if _may_name_a_column(x)}
        options = ReadOptions(decimal, columns, features, last_rows, gaps)
        log, found = read_log(log, options, gamma, named)
        if missing := [
            name
            for role, name in named.items()
            if role not in found and (role, name) != ("policy", BEST)
        ]:
            raise InputError(
                f"cannot read {missing[0]}: it is neither a file nor a column of the log"
            )
        sources |= found
    wants_best = _may_name_a_column(sources["policy"]) and sources["policy"] == BEST
    if wants_best and sampler != "bounded":
        raise InputError(f"the policy {BEST} needs the default sampler; leave one out")
    _check_log(log, gamma, sampler, features, has_policy=policy is not None and not wants_best)

    request = Request(log, gamma, settings, level, prior_mean, prior_std, seed, untried_range)
    if sampler == "bounded" or sampler == "posterior":
        _warn_of_chain_settings(sampler, settings)
        names = given_names(columns)
        available = read_available(unavailable, only_logged, log, names)
        question = None
        if policy is not None:
            other = sources["baseline"]
            question = Question(
                np.zeros(available.shape)
                if wants_best
                else read_policy(sources["policy"], log, available, "policy", names),
                None if other is None else read_policy(other, log, None, "baseline", names),
                logged_start(log) if start is None else Start(read_start(start, log), "given"),
            )
        way = by_features if features else by_bounds if sampler == "bounded" else by_posterior
        summary = way(request, available, question, on_progress)
    else:
        summary = by_noisy_backups(request, sampler)
    fields: dict[str, Any] = summary._asdict() | {
        "actions": log.actions,
        "features": bool(features),
    }
    return Fit(gamma=gamma, level=level, sampler=sampler, **fields)


def _may_name_a_column(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not os.path.lexists(source)


def _checked_range(limits: Any) -> tuple[float, float]:
    if np.shape(limits) != (2,):
        raise InputError(f"untried_range is {limits!r}; give the lowest and the highest Q-value")
    for limit in limits:
        check_between("an end of untried_range", limit, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if limits[0] > limits[1]:
        raise InputError(f"untried_range is {limits!r}; give the lower end first")
    return float(limits[0]), float(limits[1])


def _check_feature_options(
    sampler: str, prior_mean: float | None, prior_std: float | None, only_logged: bool
) -> None:
    clashes = {
        f"the sampler {sampler}": sampler != "bounded",
        "prior_mean": prior_mean is not None,
        "prior_std": prior_std is not None,
        "only_logged": only_logged,
    }
    for name, is_given in clashes.items():
        if is_given:
            raise InputError(f"{name} is for tables, and not for features; leave one out")


def _check_log(
    log: Transitions, gamma: float, sampler: str, features: bool, has_policy: bool
) -> None:
    if features:
        check_feature_size(log)
        if not has_policy and gamma > 0 and (log.next_state != ENDED).any():
            raise InputError(
                "features value a given policy, unless gamma is 0; give a policy, as a function, "
                "a table or a column of the log"
            )
    else:
        check_table_size(log, lambda row: f"row {row}")
    if sampler != "bounded":
        try:
            check_size(len(log.states), len(log.actions))
        except InputError as error:
            raise InputError(f"for {sampler}, {error}, or use the default sampler") from None
    if gamma == 1:
        check_episodes_end(log)


def _check_extras(sampler: str, of_models: dict[str, Any], of_policy: dict[str, Any]) -> None:
    for name, value in of_models.items():
        if value is not None and sampler in SAMPLERS:
            raise InputError(
                f"{name} needs the sampler bounded or posterior, not {sampler}; leave one out"
            )
    for name, value in of_policy.items():
        if value is not None and of_models["policy"] is None:
            raise InputError(f"{name} belongs to a policy's evaluation; give a policy too")


def _warn_of_chain_settings(sampler: str, settings: Settings) -> None:
    """No error, because calls that set them without naming a sampler must keep working."""
    if names := [name for name in _CHAIN_SETTINGS if getattr(settings, name)]:
        warnings.warn(
            f"{sampler} makes independent draws, so it ignores {' and '.join(names)}. "
            "To run chains, name a sampler such as double-hmc.",
            stacklevel=3,
        )

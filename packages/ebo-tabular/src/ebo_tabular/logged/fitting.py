"""Q-values with intervals from logged transitions."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.bounded.fitting import fit_table
from ebo_tabular.logged.evaluation import PolicyQuery, Start, logged_start
from ebo_tabular.logged.features.continuous import (
    are_continuous,
    fit_continuous,
    with_chosen_actions,
)
from ebo_tabular.logged.features.fitting import fit_features
from ebo_tabular.logged.horizon import check_episodes_end
from ebo_tabular.logged.limits import check_feature_actions, check_table_size
from ebo_tabular.logged.reading.choices import as_choices
from ebo_tabular.logged.reading.episodes import Gaps, LastRows
from ebo_tabular.logged.reading.labels import Labels
from ebo_tabular.logged.reading.layouts import ColumnNames, given_names
from ebo_tabular.logged.reading.logs import ReadOptions, read_log
from ebo_tabular.logged.reading.numbers import DecimalMark
from ebo_tabular.logged.reading.policies import read_available, read_policy, read_start
from ebo_tabular.logged.reading.states import action_columns_of, values_of
from ebo_tabular.logged.reading.transitions import ENDED, Transitions
from ebo_tabular.logged.request import Request
from ebo_tabular.logged.results import Fit
from ebo_tabular.samplers.diagnostics import MIN_ESS, MixingWarning
from ebo_tabular.samplers.limits import MAX_MAGNITUDE, check_gamma
from ebo_tabular.samplers.settings import check_between, check_integer, check_seed
from ebo_theory import InputError

DEFAULT_SAMPLES = 4000
_FEWEST_SAMPLES = 32


def fit(
    log: Transitions | Any,
    gamma: float,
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
    samples: int = DEFAULT_SAMPLES,
    on_progress: Callable[[int], object] = lambda draws: None,
) -> Fit:
    """Estimate optimal Q-values, and optionally a policy's value, with intervals from a log.

    Args:
        log: A `Transitions`, or anything that `read_transitions` takes.
        gamma: The discount, from 0 to 0.9999, or 1 if every episode ends. At 0 the log needs no
            next states.
        level: The probability with which each interval should hold the true value.
        prior_mean: With this or `prior_std`, a pair that was never visited has the Q-value
            N(prior_mean, prior_std²). The one left out is the mean or the spread of
            `reward + γ·V(next_state)` over all rows.
        prior_std: See `prior_mean`.
        untried_range: The lowest and the highest Q-value that a pair which was never visited can
            have. Without this or a prior, an interval's end that rests on such pairs is infinite.
        seed: The same seed gives the same result.
        policy: A policy to evaluate: a table with the columns state, action and optionally
            probability, in any form that a log may have; a dict from each state to an action, or
            to a dict of probabilities; or an array [S, A] in the order of the log's labels; a
            function from the state's columns, by name, to such an action or dict; an ecppo policy;
            or the name of a column of the log that holds its action in each row. "best" is the one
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
            Numeric actions count as continuous if there are more than 100.
        samples: The number of draws.
        on_progress: Called with the number of draws just solved.

    Returns:
        The Q-values, and as `policy` the policy's value.

    Raises:
        InputError: If an argument or a table is invalid, or the log is past the limits.

    Warns:
        MixingWarning: If the draws are fewer than 100.

    Examples:
        >>> rows = [("s", "safe", 1, "s"), ("s", "risky", 0, "s"), ("s", "risky", 4, "s")]
        >>> result = fit(rows * 200, gamma=0.5, policy={"s": "safe"})
        >>> result.actions, result.mean.round(1)
        (('risky', 'safe'), array([[4., 3.]]))
        >>> print(f"{result.policy.from_start.value.mean:.1f}")
        2.0
    """
    _check_numbers(gamma, level, samples, seed, prior_mean, prior_std)
    prior = {"prior_mean": prior_mean, "prior_std": prior_std}
    if features:
        for_tables = {"untried_range": untried_range, "only_logged": only_logged or None}
        _refuse(prior | for_tables, "is for tables, and not for features; leave one out")
    if untried_range is not None:
        untried_range = _checked_range(untried_range)
        _refuse(prior, "and untried_range both describe the untried pairs; leave one out")
    if policy is None:
        _refuse(
            {"baseline": baseline, "start": start},
            "belongs to a policy's evaluation; give a policy too",
        )

    sources = {"policy": policy, "baseline": baseline}
    named = {role: str(x) for role, x in sources.items() if _may_name_a_column(x)}
    if not isinstance(log, Transitions):
        reading = ReadOptions(decimal, columns, features, last_rows, gaps)
        log, found = read_log(log, reading, gamma, named)
        sources |= found
        named = {role: name for role, name in named.items() if role not in found}
    wants_best = named.get("policy") == "best" and bool(named.pop("policy"))
    for name in named.values():
        raise InputError(f"cannot read {name}: it is neither a file nor a column of the log")
    _check_log(log, gamma, features, has_policy=policy is not None and not wants_best)

    sources = {role: as_choices(x, log, role) for role, x in sources.items()}
    first = None if policy is None else _start(start, log)
    options = gamma, level, int(samples), seed, on_progress
    if features and are_continuous(log, sources):
        _refuse({"unavailable": unavailable}, "needs discrete actions; leave it out")
        log, asked = with_chosen_actions(log, sources, first or logged_start(log))
        return fit_continuous(Request(log, np.ones((0, 0), bool), asked, *options))
    if features:
        check_feature_actions(len(log.actions))
    names = given_names(columns)
    available, query = read_available(unavailable, only_logged, log, names), None
    if first is not None:
        (policy, baseline), growing = sources.values(), Labels(log.actions) if features else None
        query = PolicyQuery(
            np.zeros(available.shape)
            if wants_best
            else read_policy(policy, log, available, "policy", names, growing),
            None
            if baseline is None
            else read_policy(baseline, log, None, "baseline", names, growing),
            first,
        )
        if growing and len(growing.names) > len(log.actions):
            log, available, query = _with_unlogged_actions(log, available, query, growing.names)
    request = Request(log, available, query, *options)
    if features:
        return fit_features(request)
    return fit_table(request, prior_mean, prior_std, untried_range)


def _start(start: Any, log: Transitions) -> Start:
    return logged_start(log) if start is None else Start(read_start(start, log), "given")


def _with_unlogged_actions(
    log: Transitions, available: NDArray, query: PolicyQuery, actions: list[str]
) -> tuple[Transitions, NDArray, PolicyQuery]:
    def widened(table: Any, value: Any = 0) -> Any:
        return np.pad(table, [(0, 0), (0, len(actions) - table.shape[1])], constant_values=value)

    baseline = None if query.baseline is None else widened(query.baseline)
    names, values = list(action_columns_of(log)), values_of(actions, "action")
    if len(values) == len(names):
        values = dict(zip(names, values.values(), strict=True))
    log = dataclasses.replace(log, actions=tuple(actions), action_columns=values)
    return log, widened(available, True), PolicyQuery(widened(query.policy), baseline, query.start)


def _may_name_a_column(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not os.path.lexists(source)


def _refuse(arguments: dict[str, Any], complaint: str) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name} {complaint}")


def _check_numbers(
    gamma: float, level: float, samples: int, seed: int, mean: float | None, std: float | None
) -> None:
    if not isinstance(gamma, Real) or gamma != 1:
        check_gamma(gamma)
    check_between("level", level, 0, 1)
    check_integer("samples", samples, _FEWEST_SAMPLES, 10**7)
    check_seed(seed)
    if mean is not None:
        check_between("prior_mean", mean, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if std is not None:
        check_between("prior_std", std, 0, MAX_MAGNITUDE)
    if samples < MIN_ESS:
        message = f"{samples} draws are too few for intervals. Raise samples to {MIN_ESS} or more."
        warnings.warn(message, MixingWarning, stacklevel=3)


def _checked_range(limits: Any) -> tuple[float, float]:
    if np.shape(limits) != (2,):
        raise InputError(f"untried_range is {limits!r}; give the lowest and the highest Q-value")
    for limit in limits:
        check_between("an end of untried_range", limit, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if limits[0] > limits[1]:
        raise InputError(f"untried_range is {limits!r}; give the lower end first")
    return float(limits[0]), float(limits[1])


def _check_log(log: Transitions, gamma: float, features: bool, has_policy: bool) -> None:
    if features:
        if not has_policy and gamma > 0 and (log.next_state != ENDED).any():
            raise InputError(
                "features value a given policy, unless gamma is 0; give a policy, as a function, "
                "a table or a column of the log. To learn one from it, run ecppo train --data"
            )
    else:
        check_table_size(log, lambda row: f"row {row}")
    if gamma == 1:
        check_episodes_end(log)

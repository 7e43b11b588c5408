"""Holds out a part of a log, and asks it whether a policy beats the logger."""

import importlib
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ecppo.core.columns import Columns
from ecppo.logs.log import Log, rows_of
from ecppo.logs.tables import import_tabular
from ecppo.policies.policy import Policy

MOST_HELD_OUT = 20_000
# With fewer episodes than this, a log is split into so many stretches of time instead.
_FEWEST_EPISODES, _STRETCHES = 8, 40
_DRAWS = 1000


@dataclass(frozen=True)
class Verdict:
    """What the held-out rows say about the greedy policy. `str` gives `text`."""

    text: str
    """One line: that it beats the logger or is worse, or else which rows to collect."""
    gain: float
    """Its discounted return less the logger's, from where the held-out episodes start."""
    low: float
    """The lower end of the gain's 90% interval. It is -inf if the log cannot bound it."""
    high: float
    """The upper end, likewise."""

    def __str__(self) -> str:
        return self.text

    @property
    def beats_logger(self) -> bool:
        """Whether the whole interval lies above 0."""
        return self.low > 0


def verdict_to_json(verdict: Verdict) -> dict[str, Any]:
    """JSON has no infinity, so it becomes null."""
    items = asdict(verdict).items()
    return {name: x if isinstance(x, str) or math.isfinite(x) else None for name, x in items}


def verdict_from_json(stored: dict[str, Any]) -> Verdict:
    unknown = {"gain": math.nan, "low": -math.inf, "high": math.inf}
    numbers = {
        name: x if stored[name] is None else float(stored[name]) for name, x in unknown.items()
    }
    return Verdict(str(stored["text"]), **numbers)


def split(log: Log, share: float) -> tuple[Log, Log | None]:
    """Return the rows to train on, and whole episodes that are drawn at random for the verdict."""
    if share == 0:
        return log, None
    import_tabular()  # Its absence must not wait until training has ended.
    groups, wanted = log._episodes, min(share * len(log), MOST_HELD_OUT)
    if groups[-1] + 1 < _FEWEST_EPISODES or np.bincount(groups).max() > wanted:
        groups = np.arange(len(log)) // max(min(len(log) // _STRETCHES, MOST_HELD_OUT // 10), 1)
    order = np.random.default_rng(0).permutation(groups[-1] + 1)
    count = max(np.searchsorted(np.bincount(groups)[order].cumsum(), wanted, "right"), 1)
    is_held_out = np.isin(groups, order[:count])
    return rows_of(log, ~is_held_out), rows_of(log, is_held_out)


def judge(policy: Policy, held_out: Log) -> Verdict:
    log = held_out
    names = log._spaces.columns or Columns.numbered(log.observations.shape[1], log.actions.shape[1])
    states = names.of_observations(log.observations)
    # These columns are named so that none can be one of the user's.
    following = {
        f"{name} (next)": x for name, x in names.of_observations(log.next_observations).items()
    }
    others = {"reward": log.rewards, "done": log.terminated, "truncated": log.truncated}
    table = states | following | names.of_actions(log.actions)
    table |= {f"{role} (log)": column for role, column in others.items()}
    columns = {"state": list(states), "next_state": list(following), "action": names.action}
    columns |= {role: [f"{role} (log)"] for role in others}
    try:
        fit = import_tabular().fit(
            table,
            policy.config.gamma,
            policy=policy,
            features=True,
            columns=columns,
            samples=_DRAWS,
        )
    except importlib.import_module("ebo_theory").InputError as error:
        text = f"The log cannot tell whether the policy beats the logging policy: {error}."
        return Verdict(text, math.nan, -math.inf, math.inf)
    gain = fit.policy.from_start.gain
    return Verdict(fit.verdict, float(gain.mean), float(gain.lower), float(gain.upper))

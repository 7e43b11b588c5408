"""A user's table as a `Log`. ebo-tabular reads it, and the spaces come from its columns."""

import dataclasses
import importlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ecppo.config.logs import TABLE_SETTINGS, LogSettings
from ecppo.core.columns import Columns
from ecppo.core.distributions import Categorical, Distribution, Gaussian
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError, shown
from ecppo.logs.checks import checked
from ecppo.logs.log import Log

# A column of at most so many different actions is discrete, unless the agent says otherwise.
FEW_ACTIONS = 20
MAX_ACTIONS = MAX_CATEGORIES = 100
# An action that lies so many times further out than the usual ones is a glitch.
_GLITCH = 100.0


def import_tabular() -> Any:
    try:
        return importlib.import_module("ebo_tabular")
    except ImportError:
        raise UsageError(
            "reading a table, and the verdict on a log, need ebo-tabular: pip install 'ecppo[logs]'"
        ) from None


def read_table(
    source: Any, config: LogSettings, spaces: Spaces | None, is_discrete: bool | None
) -> Log:
    options = {name: getattr(config, name) for name in TABLE_SETTINGS}
    if isinstance(source, Mapping):
        source, options["columns"] = _with_flat_columns(source, config.columns)
    tabular = import_tabular()
    try:
        steps = tabular.read_steps(source, gamma=config.gamma, **options)
    except importlib.import_module("ebo_theory").InputError as error:
        raise UsageError(f"{error}.") from None
    names = _names(steps)
    if spaces is None:
        labels, actions = _action_space(steps, is_discrete)
        names = dataclasses.replace(names, labels=labels)
        spaces = Spaces([len(names.features)], None, 0, actions, columns=names)
    elif spaces.columns is not None:
        names = spaces.columns
    else:
        _require_widths(names, spaces)
        spaces = dataclasses.replace(spaces, columns=names)
    with np.errstate(over="ignore"):  # `checked` names the line.
        states = names.observations(steps.states)
    terminated = steps.next_state < 0
    seen, following = (
        states[steps.state],
        states[np.where(terminated, steps.state, steps.next_state)],
    )
    is_followed = np.append((following[:-1] == seen[1:]).all(axis=1), False) & ~steps.is_cut
    ends = terminated, ~terminated & ~is_followed
    log = Log(seen, _actions(steps, names), steps.reward, *ends, following, spaces)
    return checked(log, steps.place, names)


def _with_flat_columns(arrays: Mapping[Any, Any], names: Mapping[str, Any]) -> tuple[dict, dict]:
    """Split each array that has several numbers per row into numbered columns."""
    table, parts = {}, {}
    for name, column in arrays.items():
        if getattr(column, "ndim", 1) < 2:
            table[name] = column
            continue
        rows = np.asarray(column).reshape(len(column), -1)
        parts[name] = [f"{name}_{at}" for at in range(rows.shape[1])]
        table |= dict(zip(parts[name], rows.T, strict=True))

    def spelled_out(given: Any) -> list[Any]:
        return [x for name in np.ravel(given).tolist() for x in parts.get(name, [name])]

    return table, {role: spelled_out(given) for role, given in names.items()}


def _names(steps: Any) -> Columns:
    state: dict[str, list[str] | None] = {}
    for name, values in steps.states.items():
        state[name] = categories = np.unique(values).tolist() if _is_text(values) else None
        if categories and len(categories) > MAX_CATEGORIES:
            raise UsageError(
                f"the column {name!r} has {len(categories):,} different texts, such as "
                f"{shown(categories[0])}, past the limit of {MAX_CATEGORIES}; merge them, or leave "
                "the column out."
            )
    return Columns(state, list(steps.actions))


def _action_space(steps: Any, is_discrete: bool | None) -> tuple[list[str] | None, Distribution]:
    """Return the actions' labels, if an action is to be a position among them, and their space."""
    (name, first), *others = steps.actions.items()
    distinct = np.unique(first)
    if is_discrete is None:
        is_discrete = not others and (_is_text(first) or len(distinct) <= FEW_ACTIONS)
    if not is_discrete:
        low, high = zip(*(_range(steps, column) for column in steps.actions), strict=True)
        return None, Gaussian((len(low),) if others else (), low, high, scaled=True)
    if others or len(distinct) > MAX_ACTIONS:
        raise UsageError(
            f"discrete actions are one column of at most {MAX_ACTIONS} values, and the log has "
            f"{shown(list(steps.actions))}, of which {name!r} has {len(distinct):,}; merge them, "
            "or leave out agent to take them as continuous."
        )
    if first.dtype.kind in "biu":
        least, most = int(first.min()), int(first.max())
        if most - least < MAX_ACTIONS and abs(least) < 2**23:
            return None, Categorical(most - least + 1, least)
    return distinct.astype(str).tolist(), Categorical(len(distinct))


def _range(steps: Any, name: str) -> tuple[float, float]:
    """Return the least and the largest of a column's actions, which then bound the policy's."""
    if _is_text(values := steps.actions[name]):
        raise UsageError(
            f"the log's {steps.place(0)}: {name} is {shown(str(values[0]))}, and continuous "
            "actions are numbers. Discrete ones need one column, and agent dqn."
        )
    values = values.astype(np.float64)
    ordered, spare = np.sort(values), max(len(values) // 1000, 1)
    low, high = ordered[min(spare, len(values) - 1)], ordered[max(len(values) - 1 - spare, 0)]
    if high > low and (is_far := abs(values - low) > _GLITCH * (high - low)).any():
        row = int(is_far.argmax())
        raise UsageError(
            f"the log's {steps.place(row)}: {name} is {values[row]:g}, and nearly all others lie "
            f"from {low:g} to {high:g}; correct it, or give action_space if it was really taken."
        )
    return float(np.float32(ordered[0])), float(np.float32(ordered[-1]))


def _require_widths(names: Columns, spaces: Spaces) -> None:
    wanted = {"observation": spaces.raw_size, "action": math.prod(spaces.actions.shape)}
    for (what, width), found in zip(wanted.items(), (names.features, names.action), strict=True):
        if len(found) != width:
            raise UsageError(
                f"an {what} has {width} numbers, and the log has {len(found)} for it: "
                f"{shown(found)}. Name its columns in their order, with columns."
            )


def _actions(steps: Any, names: Columns) -> np.ndarray:
    if list(steps.actions) != names.action:
        raise UsageError(
            f"the log's action has the columns {shown(list(steps.actions))}, and the policy's has "
            f"{shown(names.action)}."
        )
    columns = np.column_stack(list(steps.actions.values()))
    if names.labels is None and not _is_text(columns):
        return columns.astype(np.float64)
    matches = columns.astype(str)[:, :1] == np.array(names.labels or [], str)
    if not (is_known := matches.any(axis=1)).all():
        row = int(is_known.argmin())
        wanted = f"one of {shown(names.labels)}" if names.labels else "the action space's numbers"
        raise UsageError(
            f"the log's {steps.place(row)}: {names.action[0]} is {shown(str(columns[row, 0]))}; "
            f"give {wanted}."
        )
    return matches.argmax(axis=1)[:, None]


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind not in "biuf"

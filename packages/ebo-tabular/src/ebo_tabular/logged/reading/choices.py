"""Policies that are no table of their own: a function, an ecppo policy, or a column of the log."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.reading.columns import Column, cell_text
from ebo_tabular.logged.reading.header import key
from ebo_tabular.logged.reading.states import action_columns_of, columns_of, state_values
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_theory import InputError


class Choice(NamedTuple):
    place: str
    state: int
    action: str
    share: Any


class PolicyColumn(NamedTuple):
    """This column holds the action that a policy would take in each row's state."""

    state: NDArray[np.intp]
    actions: Column

    def choices(self) -> Iterator[Choice]:
        """A state whose rows name several actions mixes them in that proportion."""
        labels, indices = self.actions.labels()
        pairs, firsts, counts = np.unique(
            self.state * len(labels) + indices, return_index=True, return_counts=True
        )
        shares = counts / np.bincount(self.state)[pairs // len(labels)]
        for row, share in zip(firsts, shares.tolist(), strict=True):
            yield Choice(self.actions.place(row), self.state[row], labels[indices[row]], share)


class Choices(NamedTuple):
    """These are all the choices of a policy that is no table, and its column if it is one."""

    each: list[Choice]
    column: PolicyColumn | None = None


def as_choices(source: Any, log: Transitions, what: str) -> Any:
    """Ask a function, an ecppo policy or a column about every state. A table stays as it is."""
    try:
        if isinstance(source, PolicyColumn):
            return Choices(list(source.choices()), source)
        if hasattr(source, "act_on_columns"):
            return Choices(list(_choices_of_agent(source, log)))
        return Choices(list(_choices_of_function(source, log))) if callable(source) else source
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


def _choices_of_agent(policy: Any, log: Transitions) -> Iterator[Choice]:
    actions, names = policy.act_on_columns(columns_of(log)), list(action_columns_of(log))
    if actions.keys() == set(names):
        actions = {name: actions[name] for name in names}
    for state, values in enumerate(state_values(actions)):
        yield Choice(f"state {log.states[state]}", state, cell_text(values), 1)


def action_shares(choice: Any) -> list[tuple[Any, Any]]:
    """Read an action, a list or set of equally likely ones, or a dict of probabilities."""
    if isinstance(choice, Mapping):
        return list(choice.items())
    if isinstance(choice, list | set):
        return [(action, 1 / len(choice)) for action in dict.fromkeys(choice)]
    return [(choice, 1)]


def _choices_of_function(function: Callable[..., Any], log: Transitions) -> Iterator[Choice]:
    columns = columns_of(log)
    call = _caller(function, list(columns))
    has_numbered_actions = {"0", "1"} & set(log.actions)
    for state, values in enumerate(state_values(columns)):
        place = f"state {log.states[state]}"
        try:
            pairs = action_shares(call(values))
        except Exception as error:
            error.add_note(f"The policy was asked about the {place}.")
            raise
        for action, share in pairs:
            is_flag = isinstance(action, bool | np.bool_) and has_numbered_actions
            yield Choice(
                place, state, cell_text(int(action) if is_flag else action), cell_text(share)
            )


def _caller(function: Callable[..., Any], names: Sequence[str]) -> Callable[[tuple], Any]:
    """Pass the columns by name if the parameters have their names, else in order, else as one."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-in functions have none
        return lambda values: function(*values)
    position = {key(name): at for at, name in enumerate(names)}
    parameters = signature.parameters
    by_name = {name: position[key(name)] for name in parameters if key(name) in position}

    def takes(*arguments: Any, **keywords: Any) -> bool:
        try:
            signature.bind(*arguments, **keywords)
        except TypeError:
            return False
        return True

    if by_name and takes(**by_name):
        return lambda values: function(**{name: values[at] for name, at in by_name.items()})
    # With some names in other places, the order would put values under the wrong names.
    if takes(*names) and all(list(parameters).index(name) == at for name, at in by_name.items()):
        return lambda values: function(*values)
    if len(names) > 1 and takes(names) and "state" in map(key, parameters):
        return function
    raise InputError(
        f"the function takes ({', '.join(parameters)}); give it parameters named after the "
        f"state's columns ({', '.join(names)}), or one named state for all of them"
    )

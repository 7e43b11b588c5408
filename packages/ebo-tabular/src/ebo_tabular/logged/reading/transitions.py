"""Logged transitions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.samplers.limits import MAX_MAGNITUDE
from ebo_theory import InputError

ENDED = -1


@dataclass(frozen=True, eq=False)
class Transitions:
    """This is a log, as `read_transitions` returns it. Each array has one entry per row.

    Attributes:
        states: The labels of the states, in natural order (s2 before s10).
        actions: The labels of the actions, likewise.
        state: The index of the row's state in `states`.
        action: The index of its action in `actions`.
        reward: Its reward.
        next_state: The index of its next state, or -1 where the episode ended.
        state_columns: For a state of several columns, or one read with `features`: each column's
            name and its values, with one entry per state. Otherwise None.
        begins: Whether the row is an episode's first, if the log has a column that tells.
        action_columns: As `state_columns`, with one entry per action.

    Raises:
        InputError: If the arrays differ in length, or an entry is out of range.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    state: NDArray[np.intp]
    action: NDArray[np.intp]
    reward: NDArray[np.float64]
    next_state: NDArray[np.intp]
    state_columns: Mapping[str, NDArray] | None = None
    begins: NDArray[np.bool_] | None = None
    action_columns: Mapping[str, NDArray] | None = None

    def __post_init__(self) -> None:
        for name in ("states", "actions"):
            object.__setattr__(self, name, tuple(map(str, getattr(self, name))))
        self._convert("state", np.intp, 0, len(self.states) - 1)
        self._convert("action", np.intp, 0, len(self.actions) - 1)
        self._convert("reward", np.float64, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self._convert("next_state", np.intp, ENDED, len(self.states) - 1)
        if self.begins is not None:
            self._convert("begins", np.bool_, 0, 1)
        for kind, labels in ("state", self.states), ("action", self.actions):
            if (given := getattr(self, f"{kind}_columns")) is not None:
                columns = {name: np.asarray(values) for name, values in given.items()}
                if {values.shape for values in columns.values()} != {(len(labels),)}:
                    raise InputError(f"{kind}_columns must have columns with one entry per {kind}")
                object.__setattr__(self, f"{kind}_columns", columns)

    def take(self, rows: NDArray) -> "Transitions":
        """Select some of the rows, and keep all labels.

        Args:
            rows: Their indices, or a mask.

        Returns:
            The shorter log.
        """
        names = "state", "action", "reward", "next_state", "begins"
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: x[rows] for name, x in arrays.items() if x is not None})

    def _convert(self, name: str, dtype: type, low: float, high: float) -> None:
        values = np.asarray(getattr(self, name))
        kinds, wanted = ("iu", "indices") if dtype is np.intp else ("biuf", "numbers")
        if values.dtype.kind not in kinds or values.shape != (np.size(self.state) or 1,):
            raise InputError(
                f"{name} holds {values.dtype} of shape {values.shape}; give {wanted}, one per row, "
                "or pass labelled columns to read_transitions"
            )
        values = values.astype(dtype, copy=False)
        if (outside := ~((low <= values) & (values <= high))).any():
            at = outside.argmax()
            raise InputError(
                f"{name}[{at}] is {values[at]}; give {wanted} from {low:g} to {high:g}"
            )
        object.__setattr__(self, name, values)


def episode_starts(state: NDArray, next_state: NDArray) -> NDArray[np.bool_] | None:
    """Mark the rows that do not follow the one above, or give None if the rows are shuffled."""
    jumps, continuing = state[1:] != next_state[:-1], next_state[:-1] != ENDED
    return np.append(True, jumps) if 2 * (jumps & continuing).sum() <= continuing.sum() else None

"""How a table's named columns become an observation, and an action becomes its columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecppo.errors import UsageError, shown


@dataclass(frozen=True)
class Columns:
    state: dict[str, list[str] | None]
    """These make the observation, in order. A text column has its categories, and is one-hot."""
    action: list[str]
    labels: list[str] | None = None
    """If set, an action is a position in this list."""

    @staticmethod
    def numbered(observations: int, actions: int) -> "Columns":
        """Return the names that a log from an environment has."""
        return Columns(
            dict.fromkeys(_numbered("state", observations)), _numbered("action", actions)
        )

    @staticmethod
    def in_order(table: Any, observations: int, actions: int) -> "Columns":
        """Take all of a table's columns as the observation, unless some have numbered names."""
        numbered, names = (
            Columns.numbered(observations, actions),
            list(getattr(table, "columns", table)),
        )
        if numbered.state.keys() <= set(names):
            return numbered
        if len(names) != observations:
            raise UsageError(
                f"the policy reads {observations} numbers, and the table has the columns "
                f"{shown(names)}; give just those of an observation, in its order."
            )
        return Columns(dict.fromkeys(names), numbered.action)

    @property
    def features(self) -> list[str]:
        """Name each number of an observation."""
        named = ([f"{n}={x}" for x in each] if each else [n] for n, each in self.state.items())
        return [name for names in named for name in names]

    def observations(self, table: Mapping[str, Any]) -> np.ndarray:
        """Encode the table's columns, or one row's cells, as float32 [..., width]."""
        parts = []
        for name, categories in self.state.items():
            if name not in table:
                raise UsageError(f"the table lacks the column {name!r}, which the policy reads.")
            cells = np.asarray(table[name])[..., None]
            if categories is not None:
                hot = cells.astype(str) == np.array(categories)
                if not (is_known := hot.any(axis=-1)).all():
                    raise UsageError(
                        f"{name} is {shown(cells[~is_known].tolist()[0][0])}, which the log never "
                        f"had; give one of {shown(categories)}."
                    )
                cells = hot
            parts.append(cells)
        try:
            return np.concatenate([part.astype(np.float32) for part in parts], axis=-1)
        except ValueError:
            raise UsageError(
                f"{shown(list(self.state))} must be equally long, and hold what the log's did."
            ) from None

    def of_observations(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Invert `observations`."""
        widths = [len(categories or [0]) for categories in self.state.values()]
        parts = zip(self.state.items(), np.split(rows, np.cumsum(widths)[:-1], -1), strict=True)
        return {
            name: part[..., 0] if categories is None else np.array(categories)[part.argmax(-1)]
            for (name, categories), part in parts
        }

    def of_actions(self, actions: np.ndarray) -> dict[str, Any]:
        """Name the columns of actions [..., columns]."""
        cells = actions if self.labels is None else np.array(self.labels)[actions]
        return {name: cells[..., at][()] for at, name in enumerate(self.action)}


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(count)]

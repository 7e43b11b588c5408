"""A `Log` holds transitions as the environment gave them, with its spaces."""

import dataclasses
import hashlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ecppo.core.columns import Columns
from ecppo.core.distributions import Categorical, Gaussian
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.migrations.files import LOG_FORMAT, migrate
from ecppo.store.archives import json_array, read_archive, write_archive
from ecppo.store.records import reporting_damage

ARRAYS = ("observations", "actions", "rewards", "terminated", "truncated", "next_observations")


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Transitions in the order of time. `record` makes a log, and `train` takes it as `data`.

    An observation's parts lie side by side in a row, as in the input of an ONNX file.
    """

    observations: np.ndarray
    """[rows, numbers]."""
    actions: np.ndarray
    """[rows, numbers], as the environment took them."""
    rewards: np.ndarray
    """[rows]."""
    terminated: np.ndarray
    """Whether the episode ended by the task's own rules."""
    truncated: np.ndarray
    """Whether it was cut off instead, as the last row's may be."""
    next_observations: np.ndarray
    """What each step led to, before any reset."""
    _spaces: Spaces = field(repr=False)

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"<Log of {len(self):,} rows in {len(self.returns):,} episodes>"

    @property
    def returns(self) -> np.ndarray:
        """The sum of each episode's rewards. The last episode may be unfinished."""
        return np.bincount(self._episodes, self.rewards)

    @property
    def observation_space(self) -> gymnasium.Space:
        """The observations' Gymnasium space, without bounds on continuous parts."""
        spaces, ranges = self._spaces, self._spaces.integer_ranges()
        parts = {
            path: _integers(ranges[path], shape)
            if path in ranges
            else gymnasium.spaces.Box(-np.inf, np.inf, tuple(shape))
            for path, shape in spaces.shapes_by_path().items()
        }
        return _as_space(spaces.nest(parts))

    @property
    def action_space(self) -> gymnasium.Space:
        """The actions' Gymnasium space."""
        actions = self._spaces.actions
        if isinstance(actions, Gaussian):
            low, high = (end.reshape(actions.shape) for end in actions.bounds(actions.dtype))
            return gymnasium.spaces.Box(low, high, dtype=np.dtype(actions.dtype).type)
        if isinstance(actions, Categorical):
            ranges = [[size, actions.start] for size in actions.grid or [actions.size]]
        else:
            ranges = list(map(list, zip(actions.sizes, actions.starts, strict=True)))
        return _integers(ranges, actions.shape)

    def to_frame(self) -> Any:
        """Return the log as a table, which `train` and `ebo_tabular.fit` read as it is.

        Returns:
            A pandas DataFrame with the columns episode, state_0 and so on, action or action_0 and
            so on, reward, next_state_0 and so on, done and truncated.

        Raises:
            UsageError: If pandas is not installed.
        """
        try:
            import pandas
        except ImportError:
            raise UsageError("a log as a table needs pandas: pip install 'ecppo[logs]'") from None
        names = Columns.numbered(self.observations.shape[1], self.actions.shape[1])
        following = names.of_observations(self.next_observations)
        return pandas.DataFrame(
            {"episode": self._episodes}
            | names.of_observations(self.observations)
            | names.of_actions(self.actions)
            | {"reward": self.rewards}
            | {f"next_{name}": column for name, column in following.items()}
            | {"done": self.terminated, "truncated": self.truncated}
        )

    def save(self, path: str | Path) -> None:
        """Write the log as one file, which `train` takes as `data`.

        Args:
            path: An .npz, which keeps the spaces and which `Log.load` reads, or a .csv.

        Raises:
            UsageError: For another suffix, a place that cannot be written, or an .npz that holds
                something else than a log.
        """
        path = Path(path).expanduser()
        if path.suffix.lower() not in (".npz", ".csv"):
            raise UsageError(f"cannot tell the format of {path}; end it in .npz or .csv.")
        is_table = path.suffix.lower() == ".csv"
        try:
            if not is_table and path.exists() and "log" not in (read_archive(path) or {}):
                raise UsageError(f"{path} exists and is not a log file; choose another name.")
            with write_atomically(path) as file:
                if is_table:
                    self.to_frame().to_csv(file, index=False)
                else:
                    header = json_array({"spaces": self._spaces.to_json()})
                    write_archive(file, LOG_FORMAT, {"log": header} | self._arrays)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}.") from None

    @classmethod
    def load(cls, path: str | Path) -> "Log":
        """Read an .npz that `save` wrote.

        Args:
            path: The file.

        Returns:
            The log.

        Raises:
            UsageError: For a missing, damaged or newer file.
        """
        path = Path(path).expanduser()
        if not path.is_file() or "log" not in (arrays := read_archive(path) or {}):
            raise UsageError(f"{path} is missing, damaged, or not a file that Log.save wrote.")
        with reporting_damage(path):
            arrays = migrate(arrays, arrays["format_version"].tolist(), LOG_FORMAT, {}, path)
            spaces = Spaces.from_json(json.loads(arrays["log"].item())["spaces"])
            rows, width = len(arrays["rewards"]), spaces.raw_size
            shapes = [(rows, width), (rows, math.prod(spaces.actions.shape)), *[(rows,)] * 3]
            if [arrays[name].shape for name in ARRAYS] != [*shapes, (rows, width)]:
                raise ValueError("its arrays do not fit its spaces")
            return cls(**{name: arrays[name] for name in ARRAYS}, _spaces=spaces)

    @property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ARRAYS}

    @property
    def _episodes(self) -> np.ndarray:
        ends = self.terminated | self.truncated
        return np.cumsum(ends) - ends


def rows_of(log: Log, kept: np.ndarray) -> Log:
    """Return the rows that a mask keeps. An episode is cut off before each row that it drops."""
    is_last = kept & ~np.append(kept[1:], False)
    arrays = log._arrays | {"truncated": log.truncated | (is_last & ~log.terminated)}
    rows: dict[str, Any] = {name: array[kept] for name, array in arrays.items()}
    return dataclasses.replace(log, **rows)


def digest_of(log: Log) -> str:
    """Hash the numbers that training sees, so that the same log in another form has one digest."""
    digest = hashlib.sha256()
    for array in log._arrays.values():
        digest.update(np.ascontiguousarray(array, np.float32).data)
    return digest.hexdigest()[:16]


def _integers(ranges: list[list[int]], shape: Any) -> gymnasium.Space:
    sizes, starts = (np.reshape(column, shape) for column in zip(*ranges, strict=True))
    if not shape:
        return gymnasium.spaces.Discrete(int(sizes), start=int(starts))
    return gymnasium.spaces.MultiDiscrete(sizes, start=starts)


def _as_space(node: Any) -> gymnasium.Space:
    if not isinstance(node, dict):
        return node
    return gymnasium.spaces.Dict({name: _as_space(part) for name, part in node.items()})

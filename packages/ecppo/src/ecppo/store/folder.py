"""A run folder that this process alone may write."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ecppo.config.settings import Config
from ecppo.core.arrays import Arrays
from ecppo.errors import UsageError
from ecppo.store import checkpoint, records, tables
from ecppo.store.history import History
from ecppo.store.segments import Segments

_LOCK = ".lock"
_PARTIAL = ".*.partial"


def require_unused(path: Path) -> None:
    if (path / records.RUN_FILE).exists():
        raise UsageError(
            f"{path} already holds a run; choose another folder, or continue it with "
            f"`ecppo resume {path}`."
        )
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path} is a file; out must be a new or empty folder.")
    if path.exists() and any(f.name != _LOCK and not f.match(_PARTIAL) for f in path.iterdir()):
        raise UsageError(f"{path} is not empty; out must be a new or empty folder.")


def require_tensorboard(config: Config) -> None:
    if config.tensorboard and importlib.util.find_spec("tensorboardX") is None:
        raise UsageError("tensorboard needs ecppo's extra of that name: pip install tensorboardX")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock a run folder. The lock ends with the process, so a kill leaves none behind."""
    lock = filelock.FileLock(path / _LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"another process is training in {path}; wait for it or stop it."
        ) from None
    except OSError as error:
        raise UsageError(f"cannot write to {path}: {error.strerror}.") from None
    try:
        for leftover in path.glob(_PARTIAL):
            leftover.unlink()
        yield
    finally:
        lock.release()


class RunFolder:
    """Writes a run's progress into a locked folder."""

    def __init__(self, path: Path, config: Config, history: History) -> None:
        self.path, self._config, self._history = path, config, history
        self.segments = Segments(path)
        self._board: Any = None

    def begin(self, record: dict[str, Any]) -> None:
        with self._writing():
            records.write_record(self.path, record)
            tables.rewrite_tables(self.path, self._config, self._history)

    def append(self, first: int) -> None:
        with self._writing():
            tables.append_to_tables(self.path, self._config, self._history, first)
            if self._config.tensorboard:
                self._log_events(first)

    def save(self, state: Callable[[Segments], Arrays], record: dict[str, Any]) -> None:
        with self._writing():
            checkpoint.save(
                self.path, self._config, state(self.segments) | self._history.to_arrays()
            )
            self.segments.prune()
            records.write_record(self.path, record)

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _log_events(self, first: int) -> None:
        if self._board is None:
            from tensorboardX import SummaryWriter

            # purge_step hides what a killed process logged after its last checkpoint.
            first_step = (first + 1) * self._config.batch_size
            self._board = SummaryWriter(str(self.path / "tensorboard"), purge_step=first_step)
        for name, values in self._history.metrics.items():
            for update, by_seed in enumerate(values[:, first:].T, first + 1):
                if len(known := by_seed[np.isfinite(by_seed)]):
                    self._board.add_scalar(name, known.mean(), update * self._config.batch_size)
        self._board.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"cannot write to {self.path}: {error.strerror}. The last checkpoint is intact; "
                f"once there is room, continue with `ecppo resume {self.path}`."
            ) from error

"""metrics.csv and evaluations.csv."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ecppo.config.settings import Config
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.store.history import History

METRICS_FILE, EVALUATIONS_FILE = "metrics.csv", "evaluations.csv"
_KEYS = ("seed", "update", "step")

Row = Iterable[Any]


def rewrite_tables(folder: Path, config: Config, history: History) -> None:
    """Make the tables hold exactly `history`, without rows from after its checkpoint."""
    for name, columns, rows in _tables(config, history, 0):
        with write_atomically(folder / name) as file:
            _write(file, [(*_KEYS, *columns)])
            _write(file, rows)


def append_to_tables(folder: Path, config: Config, history: History, first: int) -> None:
    for name, _, rows in _tables(config, history, first):
        with (folder / name).open("ab") as file:
            _write(file, rows)


def read_metrics(folder: Path, config: Config) -> dict[str, np.ndarray]:
    """Read metrics.csv, which may still grow, as [seeds, updates] arrays with NaN for gaps."""
    path = folder / METRICS_FILE
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        reader = csv.DictReader(line for line in file if line.endswith("\n"))
        try:
            header = ["episode_return", *(reader.fieldnames or ())]
            names = [name for name in dict.fromkeys(header) if name and name not in _KEYS]
            table = np.full((config.seeds, config.updates, len(names)), np.nan, np.float32)
            for row in reader:
                cell = config.seed_ids.index(int(row["seed"])), int(row["update"])
                table[cell] = [float(row.get(name) or "nan") for name in names]
        except (KeyError, ValueError, TypeError, IndexError, csv.Error):
            raise UsageError(
                f"line {reader.line_num} of {path} is not as ecppo wrote it; `ecppo resume` on "
                "the folder writes the file again from the checkpoint."
            ) from None
    return {name: table[..., i] for i, name in enumerate(names)}


def _write(file: BinaryIO, rows: Iterable[Row]) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    csv.writer(text, lineterminator="\n").writerows(rows)
    text.detach()


def _tables(
    config: Config, history: History, first: int
) -> Iterator[tuple[str, tuple[str, ...], Iterator[Row]]]:
    """Yield each file's name, its columns, and its rows from update `first` on."""

    def rows(by_update: Iterable[tuple[int, np.ndarray]]) -> Iterator[Row]:
        for update, by_seed in by_update:
            for seed, values in zip(config.seed_ids, by_seed, strict=True):
                if update <= history.failures.get(seed, update):
                    # str of a float32 is the shortest text that reads back to the same bits.
                    cells = (str(value).replace("nan", "") for value in values)
                    yield seed, update, (update + 1) * config.batch_size, *cells

    updates = range(first, history.updates_done)
    yield METRICS_FILE, history.names, rows((n, history.table[:, n]) for n in updates)
    if config.eval_every:
        new = [(n - 1, means[:, None]) for n, means in history.evaluations.items() if n > first]
        yield EVALUATIONS_FILE, ("mean_return",), rows(new)

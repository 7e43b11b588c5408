"""The readable files of a run folder: run.json, metrics.csv and evaluations.csv."""

import csv
import functools
import importlib.metadata
import json
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.agents.ppo.agent import METRICS
from ecppo.config.settings import Config
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.store.checkpoint import require_known_version
from ecppo.store.history import History

RUN_FILE, METRICS_FILE, EVALUATIONS_FILE = "run.json", "metrics.csv", "evaluations.csv"
_REQUIRED = ("config", "spaces", "backend", "versions", "status", "updates_done", "compile_seconds")


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("ecppo", "ecppo-kernels", "jax", "jaxlib", "flax", "optax", "gymnax", "gymnasium"):
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found


def write_record(folder: Path, record: dict[str, Any]) -> None:
    with write_atomically(folder / RUN_FILE) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    if not path.is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
    try:
        record = json.loads(path.read_bytes())
        version = record["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}); restore it from a copy.") from None
    require_known_version(version, path)
    if missing := [key for key in _REQUIRED if key not in record]:
        raise UsageError(f"{path} lacks {', '.join(missing)}; restore it from a copy.")
    return record


def rewrite_tables(folder: Path, config: Config, history: History) -> None:
    """Make the tables hold exactly `history`, without rows from after its checkpoint."""
    with write_atomically(folder / METRICS_FILE) as file:
        file.write(",".join(("seed", "update", "step", *METRICS)).encode() + b"\n")
        file.writelines(_metric_lines(config, history, 0))
    if config.eval_every:
        with write_atomically(folder / EVALUATIONS_FILE) as file:
            file.write(b"seed,update,step,mean_return\n")
            file.writelines(_evaluation_lines(config, history, 0))


def append_to_tables(folder: Path, config: Config, history: History, first: int) -> None:
    with (folder / METRICS_FILE).open("ab") as file:
        file.writelines(_metric_lines(config, history, first))
    if config.eval_every:
        with (folder / EVALUATIONS_FILE).open("ab") as file:
            file.writelines(_evaluation_lines(config, history, first))


def read_metrics(folder: Path, config: Config) -> dict[str, np.ndarray]:
    """metrics.csv as [seeds, updates] arrays, NaN where empty. It may still be being written."""
    path = folder / METRICS_FILE
    table = np.full((config.seeds, config.updates, len(METRICS)), np.nan, np.float32)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        reader = csv.DictReader(line for line in file if line.endswith("\n"))
        try:
            for row in reader:
                cell = config.seed_ids.index(int(row["seed"])), int(row["update"])
                table[cell] = [float(row[name] or "nan") for name in METRICS]
        except (KeyError, ValueError, TypeError, IndexError, csv.Error):
            raise UsageError(
                f"line {reader.line_num} of {path} is not as ecppo wrote it; `ecppo resume` on "
                "the folder writes the file again from the checkpoint."
            ) from None
    return {name: table[..., i] for i, name in enumerate(METRICS)}


def _metric_lines(config: Config, history: History, first: int) -> Iterator[bytes]:
    for update in range(first, history.updates_done):
        yield from _lines(config, history, update, history.table[:, update])


def _evaluation_lines(config: Config, history: History, first: int) -> Iterator[bytes]:
    for updates_done, returns in history.evaluations.items():
        if updates_done > first:
            yield from _lines(config, history, updates_done - 1, returns[:, None])


def _lines(config: Config, history: History, update: int, rows: np.ndarray) -> Iterator[bytes]:
    for seed, row in zip(config.seed_ids, rows, strict=True):
        if update <= history.failures.get(seed, update):
            # str of a float32 is the shortest text that reads back to the same bits.
            cells = ",".join(map(str, row)).replace("nan", "")
            yield f"{seed},{update},{(update + 1) * config.batch_size},{cells}\n".encode()

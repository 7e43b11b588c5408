"""Results as JSON and CSV, and the folder that receives them."""

import csv
import io
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ebo_tabular.logged.results import Fit
from ebo_tabular.online.results import LEVEL, Learning
from ebo_tabular.output.text import spreadsheet_text
from ebo_tabular.samplers.diagnostics import Diagnostics
from ebo_tabular.samplers.experiment import Measurement
from ebo_theory import InputError

FORMAT_VERSION = 1
# Since version 2, an end of an interval can be infinite, and there is no sampler or diagnostics.
FIT_VERSION = 2


def to_json(diagnostics: Diagnostics, **fields: Any) -> str:
    return _dump(**fields, diagnostics={**asdict(diagnostics), "mixed": diagnostics.mixed})


def _dump(**fields: Any) -> str:
    return json.dumps(_plain({"format_version": FORMAT_VERSION, **fields}), allow_nan=False)


def _plain(value: Any) -> Any:
    """JSON has no NaN, the Q of a ruled-out pair, and no infinity, so both become null."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fit_json(fit: Fit) -> str:
    fields: dict[str, Any] = vars(fit) | {"policy": fit.policy and vars(fit.policy)}
    fields |= {"format_version": FIT_VERSION, "ranking_note": fit.ranking_note}
    return _dump(**fields, unvisited=fit.visits == 0, available=fit.available)


def learning_json(learning: Learning) -> str:
    fields = {name: x for name, x in vars(learning).items() if name not in ("returns", "regret")}
    episodes = learning.returns.shape[-1]
    return _dump(**fields, episodes=episodes, level=LEVEL, summary=learning.summary())


def experiment_csv(measurements: Sequence[Measurement]) -> bytes:
    return to_csv(dict(zip(Measurement._fields, zip(*measurements, strict=True), strict=True)))


def to_csv(columns: Mapping[str, Any], version: int = FORMAT_VERSION) -> bytes:
    def cell(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, str):
            return spreadsheet_text(value)
        return None if isinstance(value, float) and math.isnan(value) else value

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*columns, "format_version"])
    rows = zip(*columns.values(), strict=True)
    writer.writerows([*map(cell, row), version] for row in rows)
    return text.getvalue().encode()


def check_folder(folder: Path, names: Iterable[str]) -> None:
    """Refuse, before any work, a folder where these files exist or could not be written."""
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} already exists; move it or choose another --out")
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written; choose another --out")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Create each file. Never replace one, and leave none half written."""
    for name, content in files.items():
        path, created = folder / name, False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                created = True
                file.write(content)
        except OSError as error:
            if created:
                path.unlink()
            raise InputError(
                f"cannot write {path}: {error.strerror}; choose another --out"
            ) from None

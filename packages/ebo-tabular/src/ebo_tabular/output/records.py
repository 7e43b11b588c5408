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

from ebo_tabular.logged.fitting import Fit
from ebo_tabular.output.text import spreadsheet_text
from ebo_tabular.samplers.diagnostics import Diagnostics
from ebo_tabular.samplers.experiment import Measurement
from ebo_theory import InputError

FORMAT_VERSION = 1
_FIT_TABLES = ("visits", "mean", "std", "lower", "upper", "probability_best")


def to_json(diagnostics: Diagnostics, **fields: Any) -> str:
    # JSON has no infinity, which is the R-hat of chains that never moved.
    finite = {
        name: value if value is not None and math.isfinite(value) else None
        for name, value in asdict(diagnostics).items()
    }
    record = {
        "format_version": FORMAT_VERSION,
        **fields,
        "diagnostics": {**finite, "mixed": diagnostics.mixed},
    }
    return json.dumps(record, default=np.ndarray.tolist, allow_nan=False)


def fit_json(fit: Fit) -> str:
    return to_json(**vars(fit), unvisited=fit.visits == 0)


def fit_csv(fit: Fit) -> bytes:
    rows = (
        [
            spreadsheet_text(fit.states[state]),
            spreadsheet_text(fit.actions[action]),
            *(getattr(fit, name)[state, action].item() for name in _FIT_TABLES),
            fit.visits[state, action] == 0,
        ]
        for state, action in np.ndindex(fit.visits.shape)
    )
    return _to_csv(("state", "action", *_FIT_TABLES, "unvisited"), rows)


def experiment_csv(measurements: Sequence[Measurement]) -> bytes:
    return _to_csv(Measurement._fields, measurements)


def _to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*header, "format_version"])
    writer.writerows([*row, FORMAT_VERSION] for row in rows)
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

"""A cell's compact per-seed curves, and the file that holds them."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.errors import UsageError
from ecppo.files import write_atomically

FORMAT_VERSION = 1

# Bits kept of float32's 23: a relative error of at most 6.2e-5 for returns, and 0.2% otherwise.
MANTISSA_BITS = {"last_return": 13, "episode_return": 13, "clip_scale": 8, "uncertainty": 8}


@dataclass(frozen=True)
class Curves:
    env: str
    agent: str
    settings: dict[str, Any]
    agent_settings: dict[str, Any]
    records: list[dict[str, Any]]
    """For each row: seed, diverged_at, seconds, steps_per_second, versions and backend."""
    metrics: dict[str, np.ndarray]
    """float32 [seeds, updates] for each name in MANTISSA_BITS."""

    @property
    def seeds(self) -> list[int]:
        return [record["seed"] for record in self.records]

    @property
    def diverged(self) -> dict[int, int]:
        """The update at which each failed seed went non-finite."""
        return {r["seed"]: r["diverged_at"] for r in self.records if r["diverged_at"] is not None}

    @property
    def batch_size(self) -> int:
        return self.settings["num_envs"] * self.settings["rollout_steps"]

    def healthy(self, metric: str) -> np.ndarray:
        """float64 [seeds, updates], without the seeds that diverged."""
        rows = [record["diverged_at"] is None for record in self.records]
        return self.metrics[metric][rows].astype(np.float64)

    def merged(self, other: "Curves") -> "Curves":
        """The seeds of both, in order. A seed that is already here stays as it is."""
        records = self.records + other.records
        _, rows = np.unique(self.seeds + other.seeds, return_index=True)
        metrics = {k: np.concatenate([v, other.metrics[k]])[rows] for k, v in self.metrics.items()}
        return dataclasses.replace(self, records=[records[row] for row in rows], metrics=metrics)


def compact(metrics: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The metrics that a study keeps, rounded so that they compress well."""
    rounded = {}
    for name, bits in MANTISSA_BITS.items():
        fraction, exponent = np.frexp(np.asarray(metrics[name], np.float64))
        levels = 2.0 ** (bits + 1)
        rounded[name] = np.ldexp(np.round(fraction * levels) / levels, exponent).astype(np.float32)
    return rounded


def write_curves(path: Path, curves: Curves) -> None:
    header = {"format_version": FORMAT_VERSION, **vars(curves)}
    arrays = header.pop("metrics")
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        np.savez_compressed(file, header=np.bytes_(json.dumps(header).encode()), **arrays)


def read_curves(path: Path) -> Curves:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].item())
            version = header.pop("format_version")
            if version == FORMAT_VERSION:
                return Curves(**header, metrics={name: archive[name] for name in MANTISSA_BITS})
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error):
        raise UsageError(
            f"{path} is damaged or holds no curves; restore it, or delete it to train it again."
        ) from None
    raise UsageError(f"{path} has format version {version}, not {FORMAT_VERSION}; upgrade ecppo.")

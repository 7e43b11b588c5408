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
from ecppo.store.migrations import migrate, upgrade_settings

FORMAT_VERSION = 2

# Bits kept of float32's 23: a relative error of at most 6.2e-5 for returns, and 0.2% otherwise.
MANTISSA_BITS = {"last_return": 13, "episode_return": 13, "clip_scale": 8, "uncertainty": 8}


@dataclass(frozen=True)
class Curves:
    """The finished seeds of one cell of a study: one agent on one environment.

    Attributes:
        env: The environment's name in the plan.
        agent: The agent's name in the plan.
        settings: The settings that decide a seed's results.
        agent_settings: Those of them that the agent's name stands for.
        records: For each seed: `seed`, `diverged_at`, `seconds`, `steps_per_second`, `versions`
            and `backend`.
        metrics: `last_return`, `episode_return`, `clip_scale` and `uncertainty`, each float32
            [seeds, updates]. NaN where there is no value, or the agent has no such metric.
    """

    env: str
    agent: str
    settings: dict[str, Any]
    agent_settings: dict[str, Any]
    records: list[dict[str, Any]]
    metrics: dict[str, np.ndarray]

    @property
    def seeds(self) -> list[int]:
        """The seed of each row."""
        return [record["seed"] for record in self.records]

    @property
    def diverged(self) -> dict[int, int]:
        """The update at which each failed seed went non-finite."""
        return {r["seed"]: r["diverged_at"] for r in self.records if r["diverged_at"] is not None}

    @property
    def batch_size(self) -> int:
        """Environment steps per update and seed."""
        return self.settings["num_envs"] * self.settings["rollout_steps"]

    def healthy(self, metric: str) -> np.ndarray:
        """A metric without the seeds that diverged.

        Args:
            metric: A key of `metrics`.

        Returns:
            float64 [seeds, updates].

        Raises:
            KeyError: If a study keeps no such metric.
        """
        rows = [record["diverged_at"] is None for record in self.records]
        return self.metrics[metric][rows].astype(np.float64)


def merged(stored: Curves, new: Curves) -> Curves:
    """The seeds of both, in order. A seed that is already stored stays as it is."""
    records = stored.records + new.records
    _, rows = np.unique(stored.seeds + new.seeds, return_index=True)
    metrics = {k: np.concatenate([v, new.metrics[k]])[rows] for k, v in stored.metrics.items()}
    return dataclasses.replace(stored, records=[records[row] for row in rows], metrics=metrics)


def compact(metrics: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The metrics that a study keeps, rounded so that they compress well."""
    undeclared = np.full(np.shape(metrics["episode_return"]), np.nan)
    rounded = {}
    for name, bits in MANTISSA_BITS.items():
        fraction, exponent = np.frexp(np.asarray(metrics.get(name, undeclared), np.float64))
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
    """The cell in a file of any format up to this one. The file stays as it is."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].item())
            header = migrate(header, header.pop("format_version"), _MIGRATIONS, path)
            return Curves(**header, metrics={name: archive[name] for name in MANTISSA_BITS})
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error):
        raise UsageError(
            f"{path} is damaged or holds no curves; restore it, or delete it to train it again."
        ) from None


def _name_old_behaviour(header: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has settings for what format 1 always did."""
    return header | {"settings": upgrade_settings(header["settings"])}


_MIGRATIONS = {1: _name_old_behaviour}

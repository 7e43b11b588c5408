"""A cell's compact per-seed curves, and the file that holds them."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from ecppo.files import write_atomically
from ecppo.store.arrays import read_npz
from ecppo.store.migrations import migrate, upgrade_settings
from ecppo.store.records import naming_damage, whole_settings

FORMAT_VERSION = 3

# Bits kept of float32's 23: a relative error of at most 6.2e-5 for returns, and 0.2% otherwise.
MANTISSA_BITS = {
    "recent_return": 13,
    "last_return": 13,
    "episode_return": 13,
    "clip_scale": 8,
    "uncertainty": 8,
}


@dataclass(frozen=True)
class Curves:
    """The finished seeds of one cell of a study: one agent on one environment.

    Attributes:
        env: The environment's name in the plan.
        agent: The agent's name in the plan.
        settings: The settings that decide a seed's results.
        agent_settings: Those of them that the agent's name stands for.
        records: For each seed: `seed`, `diverged_at`, `seconds`, `steps_per_second`, `versions`,
            `env_versions`, `init_digest` and `backend`. With optimism since release 0.3, also
            `search`.
        metrics: `recent_return`, `last_return`, `episode_return`, `clip_scale` and `uncertainty`,
            each float32 [seeds, updates]. NaN where there is no value, or the agent has no such
            metric.
        policies: By seed, the file of its last policy, for `load`. A seed has none if it diverged,
            or if the study did not keep it.
    """

    env: str
    agent: str
    settings: dict[str, Any]
    agent_settings: dict[str, Any]
    records: list[dict[str, Any]]
    metrics: dict[str, np.ndarray]
    policies: dict[int, Path] = dataclasses.field(default_factory=dict)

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


def recent_returns(means: np.ndarray, counts: np.ndarray, window: int) -> np.ndarray:
    """At each update, the mean of the latest `window` episodes, or more: updates count whole.

    Until so many have ended it is the mean of the first ones, since neither 0 nor the few shortest
    episodes say how well the agent began. It is NaN for a seed that ended none.

    Args:
        means: The mean return of the episodes that ended in each update, [seeds, updates].
        counts: Their number.
        window: The number of episodes.
    """
    counts = np.where(np.isnan(means), 0, np.nan_to_num(counts)).astype(np.float64)
    padding = (0, 0), (1, 0)
    ended = np.pad(counts.cumsum(axis=1), padding)
    totals = np.pad((np.where(counts > 0, means, 0) * counts).cumsum(axis=1), padding)
    curves = np.full(counts.shape, np.nan)
    for curve, number, total in zip(curves, ended, totals, strict=True):
        if enough := min(window, number[-1]):
            stops = np.maximum(np.arange(1, len(number)), np.searchsorted(number, enough))
            starts = np.searchsorted(number, number[stops] - enough, side="right") - 1
            curve[:] = (total[stops] - total[starts]) / (number[stops] - number[starts])
    return curves


def compact(metrics: Mapping[str, np.ndarray], num_envs: int = 1) -> dict[str, np.ndarray]:
    """The metrics that a study keeps, rounded so that they compress well."""
    means = np.asarray(metrics["episode_return"], np.float64)
    undeclared, counts = np.full(means.shape, np.nan), metrics.get("episodes")
    recent = recent_returns(
        means, np.full(means.shape, num_envs) if counts is None else counts, num_envs
    )
    metrics = {**metrics, "recent_return": recent}
    rounded = {}
    for name, bits in MANTISSA_BITS.items():
        fraction, exponent = np.frexp(np.asarray(metrics.get(name, undeclared), np.float64))
        levels = 2.0 ** (bits + 1)
        rounded[name] = np.ldexp(np.round(fraction * levels) / levels, exponent).astype(np.float32)
    return rounded


def write_curves(path: Path, curves: Curves) -> None:
    header = {"format_version": FORMAT_VERSION, **vars(curves)}
    arrays = header.pop("metrics")
    del header["policies"]  # They are looked up when the study is read, so that it can be moved.
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        np.savez_compressed(file, header=np.bytes_(json.dumps(header).encode()), **arrays)


def read_curves(path: Path) -> Curves:
    """The cell in a file of any format up to this one. The file stays as it is."""
    with naming_damage(path, "restore it, or delete it to train it again"):
        if (arrays := read_npz(path)) is None:
            raise ValueError("it is no whole archive")
        fields = json.loads(arrays.pop("header").item()) | {"metrics": arrays}
        fields = migrate(fields, fields.pop("format_version"), _MIGRATIONS, path)
        _Header.model_validate(fields)
        whole_settings(fields["settings"])
        metrics = {name: fields["metrics"][name] for name in MANTISSA_BITS}
        shape = len(fields["records"]), metrics["last_return"].shape[1]
        if any(values.shape != shape for values in metrics.values()):
            raise ValueError("its curves do not have a row for each seed")
        return Curves(**fields | {"metrics": metrics})


class _Seed(pydantic.BaseModel, defer_build=True, strict=True):
    seed: int
    diverged_at: int | None
    seconds: float
    versions: dict[str, Any]
    backend: dict[str, Any]


class _Header(pydantic.BaseModel, defer_build=True, strict=True):
    """The entries that are read back."""

    env: str
    agent: str
    settings: dict[str, Any]
    agent_settings: dict[str, Any]
    records: list[_Seed]


def _name_old_behaviour(header: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has settings for what format 1 always did."""
    return header | {"settings": upgrade_settings(header["settings"])}


def _add_recent_return(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept no numbers of episodes, so each update that ended some is a whole window."""
    recent = compact(fields["metrics"])["recent_return"]
    records = [{"env_versions": {}, "init_digest": None} | record for record in fields["records"]]
    return fields | {"metrics": fields["metrics"] | {"recent_return": recent}, "records": records}


_MIGRATIONS = {1: _name_old_behaviour, 2: _add_recent_return}

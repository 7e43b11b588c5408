"""A cell's compact per-seed curves, and the file that holds them."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from ecppo.agents.configuration import stored_config
from ecppo.config.settings import INCIDENTAL
from ecppo.core.curves import MANTISSA_BITS
from ecppo.files import write_atomically
from ecppo.migrations.files import STUDY_FORMAT, upgrade_curves
from ecppo.store.archives import read_npz
from ecppo.store.records import reporting_damage


@dataclass(frozen=True)
class Curves:
    """The finished seeds of one cell of a study: one agent on one environment.

    Attributes:
        env: The environment's name in the plan.
        agent: The agent's name in the plan.
        settings: The settings that decide a seed's results.
        agent_settings: The settings that the agent's name stands for.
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
        """The number of environment steps per update and seed."""
        return self.settings["num_envs"] * self.settings["rollout_steps"]

    def healthy(self, metric: str) -> np.ndarray:
        """Return a metric without the seeds that diverged.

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
    """Merge the seeds of both, in order. A seed that is already stored stays as it is."""
    records = stored.records + new.records
    _, rows = np.unique(stored.seeds + new.seeds, return_index=True)
    metrics = {k: np.concatenate([v, new.metrics[k]])[rows] for k, v in stored.metrics.items()}
    return dataclasses.replace(stored, records=[records[row] for row in rows], metrics=metrics)


def write_curves(path: Path, curves: Curves) -> None:
    header = {"format_version": STUDY_FORMAT, **vars(curves)}
    arrays = header.pop("metrics")
    del header["policies"]  # They are looked up when the study is read, so that it can be moved.
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        np.savez_compressed(file, header=np.bytes_(json.dumps(header).encode()), **arrays)


def read_curves(path: Path) -> Curves:
    """Read a cell of any format up to this one, and leave its file as it is."""
    with reporting_damage(path, "restore it, or delete it to train it again"):
        if (arrays := read_npz(path)) is None:
            raise ValueError("it is no whole archive")
        fields: Any = json.loads(arrays.pop("header").item()) | {"metrics": arrays}
        fields = upgrade_curves(fields, path)
        _Header.model_validate(fields)
        stored_config(fields["settings"], lacking=INCIDENTAL)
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

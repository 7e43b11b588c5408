"""What a run has measured so far."""

import numpy as np

from ecppo.agents.ppo.agent import METRICS
from ecppo.config.settings import Config
from ecppo.store.checkpoint import Arrays

_MUST_BE_FINITE = [METRICS.index(name) for name in ("last_return", "policy_loss", "value_loss")]


class History:
    def __init__(self, config: Config) -> None:
        self._seeds = config.seed_ids
        self.table = np.full((config.seeds, config.updates, len(METRICS)), np.nan, np.float32)
        self.updates_done = 0
        self.failures: dict[int, int] = {}
        """For each seed whose numbers stopped being finite, the update at which they did."""
        self.evaluations: dict[int, np.ndarray] = {}
        """Each seed's mean return, by the number of updates done."""
        self.train_seconds = 0.0

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        return {name: self.table[:, : self.updates_done, i] for i, name in enumerate(METRICS)}

    def extend(self, rows: np.ndarray) -> None:
        """Add [seeds, updates, metrics]. What a seed reports after failing is left out."""
        first = self.updates_done
        self.updates_done += rows.shape[1]
        self.table[:, first : self.updates_done] = rows
        broken = ~np.isfinite(rows[..., _MUST_BE_FINITE]).all(axis=-1)
        for position in np.flatnonzero(broken.any(axis=1)):
            seed = self._seeds[position]
            failed_at = self.failures.setdefault(seed, first + int(broken[position].argmax()))
            self.table[position, max(failed_at + 1, first) : self.updates_done] = np.nan

    def to_arrays(self) -> Arrays:
        return {f"metrics/{name}": values for name, values in self.metrics.items()} | {
            "evaluations/updates": np.array(list(self.evaluations), np.int64),
            "evaluations/returns": np.array(list(self.evaluations.values()), np.float32),
            "train_seconds": np.array(self.train_seconds),
        }

    def restore(self, arrays: Arrays) -> None:
        self.extend(np.stack([arrays[f"metrics/{name}"] for name in METRICS], axis=-1))
        updates, returns = arrays["evaluations/updates"].tolist(), arrays["evaluations/returns"]
        self.evaluations = dict(zip(updates, returns, strict=True))
        self.train_seconds = float(arrays["train_seconds"])

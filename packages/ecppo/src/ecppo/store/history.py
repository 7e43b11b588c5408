"""What a run has measured so far."""

from typing import NamedTuple

import numpy as np

from ecppo.agents.registry import agent_class
from ecppo.config.settings import Config
from ecppo.store.arrays import Arrays, under, within


class Best(NamedTuple):
    """The weights that gave a seed its highest evaluation."""

    mean_return: float
    updates_done: int
    weights: Arrays


class History:
    def __init__(self, config: Config) -> None:
        agent = agent_class(config)
        self.names = agent.metric_names(config)
        self._must_be_finite = [self.names.index(name) for name in agent.must_be_finite]
        self._seeds = config.seed_ids
        self.table = np.full((config.seeds, config.updates, len(self.names)), np.nan, np.float32)
        self.updates_done = 0
        self.failures: dict[int, int] = {}
        """For each seed whose numbers stopped being finite, the update at which they did."""
        self.evaluations: dict[int, np.ndarray] = {}
        """Each seed's mean return, by the number of updates done."""
        self.best: dict[int, Best] = {}
        """By seed."""
        self.train_seconds = 0.0

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        return {name: self.table[:, : self.updates_done, i] for i, name in enumerate(self.names)}

    def extend(self, rows: np.ndarray) -> None:
        """Add [seeds, updates, metrics]. What a seed reports after failing is left out."""
        first = self.updates_done
        self.updates_done += rows.shape[1]
        self.table[:, first : self.updates_done] = rows
        broken = ~np.isfinite(rows[..., self._must_be_finite]).all(axis=-1)
        for position in np.flatnonzero(broken.any(axis=1)):
            seed = self._seeds[position]
            failed_at = self.failures.setdefault(seed, first + int(broken[position].argmax()))
            self.table[position, max(failed_at + 1, first) : self.updates_done] = np.nan

    def beats_best(self, seed: int, mean_return: float) -> bool:
        """A tie goes to the later policy, which has learned for longer."""
        return mean_return >= (self.best[seed].mean_return if seed in self.best else -np.inf)

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {
            **under("metrics", self.metrics),
            "evaluations/updates": np.array(list(self.evaluations), np.int64),
            "evaluations/returns": np.array(list(self.evaluations.values()), np.float32),
            "train_seconds": np.array(self.train_seconds),
        }
        for seed, best in self.best.items():
            arrays[f"best/{seed}/return"] = np.array(best.mean_return)
            arrays[f"best/{seed}/updates"] = np.array(best.updates_done)
            arrays |= under(f"best/{seed}/weights", best.weights)
        return arrays

    def restore(self, arrays: Arrays) -> None:
        """A metric that the checkpoint predates stays empty."""
        metrics = within("metrics", arrays)
        empty = np.full_like(metrics["episodes"], np.nan)
        self.extend(np.stack([metrics.get(name, empty) for name in self.names], axis=-1))
        updates, returns = arrays["evaluations/updates"].tolist(), arrays["evaluations/returns"]
        self.evaluations = dict(zip(updates, returns, strict=True))
        self.train_seconds = float(arrays["train_seconds"])
        for seed in self._seeds:
            if f"best/{seed}/return" in arrays:
                own = within(f"best/{seed}", arrays)
                weights = within("weights", own)
                self.best[seed] = Best(float(own["return"]), int(own["updates"]), weights)

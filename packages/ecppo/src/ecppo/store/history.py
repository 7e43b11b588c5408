"""What a run has measured so far."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ecppo.config.settings import Config
from ecppo.core.arrays import Arrays, under, within
from ecppo.learning.state import must_be_finite

_FIRST_COLUMNS = (
    *("episode_return", "last_return", "uncertainty", "clip_scale", "clip_fraction", "approx_kl"),
    *("entropy", "policy_loss", "value_loss", "explained_variance", "episodes", "bonus"),
    *("scout_share", "imitation", "optimizer_steps"),
)


def in_column_order(names: Iterable[str], config: Config) -> tuple[str, ...]:
    """Order metrics: the built-in ones, then those of `log_info`, and then a user's."""
    known, names = [*_FIRST_COLUMNS, *(f"info/{name}" for name in config.log_info)], set(names)
    return *(name for name in known if name in names), *sorted(names.difference(known))


class Best(NamedTuple):
    """The policy that gave a seed its highest evaluation."""

    mean_return: float
    updates_done: int
    arrays: Arrays
    """Its arrays, as `StoredPolicy` holds them."""


class History:
    def __init__(self, config: Config, names: Iterable[str]) -> None:
        self.names = in_column_order(names, config)
        self._seeds = config.seed_ids
        self.table = np.full((config.seeds, config.updates, len(self.names)), np.nan, np.float32)
        self.updates_done = 0
        self.failures: dict[int, int] = {}
        """For each seed whose numbers stopped being finite, the update at which they did."""
        self.evaluations: dict[int, np.ndarray] = {}
        """Each seed's mean return, by the number of updates done."""
        self.best: dict[int, Best] = {}
        """Each seed's best policy."""
        self.train_seconds = 0.0

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        return {name: self.table[:, : self.updates_done, i] for i, name in enumerate(self.names)}

    def extend(self, metrics: Arrays, failures: np.ndarray | None = None) -> None:
        """Add [seeds, updates] of some metrics. What a seed reports after failing is left out.

        Stored `failures`, rows of a seed and an update, hold in place of what the metrics say: a
        loss that a user's agent began to report later is empty before, and no failure.
        """
        first = self.updates_done
        self.updates_done += metrics["episodes"].shape[1]
        for name, values in metrics.items():
            self.table[:, first : self.updates_done, self.names.index(name)] = values
        if failures is not None:
            self.failures = dict(failures.tolist())
            return
        watched = [values for name, values in metrics.items() if must_be_finite(name)]
        broken = np.asarray(~np.isfinite(watched).all(axis=0))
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
            "failures": np.array(list(self.failures.items()), np.int64).reshape(-1, 2),
            "train_seconds": np.array(self.train_seconds),
        }
        for seed, best in self.best.items():
            arrays[f"best/{seed}/return"] = np.array(best.mean_return)
            arrays[f"best/{seed}/updates"] = np.array(best.updates_done)
            arrays |= under(f"best/{seed}", best.arrays)
        return arrays

    @staticmethod
    def restored(config: Config, arrays: Arrays, names: Iterable[str] = ()) -> "History":
        """Read a checkpoint's history. Any of `names` that it lacks stays empty."""
        history = History(config, [*names, *within("metrics", arrays)])
        history.extend(within("metrics", arrays), arrays.get("failures"))
        updates, returns = arrays["evaluations/updates"].tolist(), arrays["evaluations/returns"]
        history.evaluations = dict(zip(updates, returns, strict=True))
        history.train_seconds = float(arrays["train_seconds"])
        for seed in config.seed_ids:
            if f"best/{seed}/return" in arrays:
                own = within(f"best/{seed}", arrays)
                history.best[seed] = Best(float(own.pop("return")), int(own.pop("updates")), own)
        return history

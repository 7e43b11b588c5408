"""What training hands to its caller, while it runs and at the end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.config.settings import Config
from ecppo.errors import UsageError
from ecppo.run.policy import Policy
from ecppo.store.history import History


@dataclass(frozen=True)
class Result:
    """A run as it stands: `train` returns one, and a callback gets one after every chunk."""

    config: Config
    status: str
    """One of running, finished, and stopped (which can be resumed)."""
    updates_done: int
    metrics: dict[str, np.ndarray] = field(repr=False)
    """The columns of metrics.csv as [seeds, updates]; NaN where there is no value."""
    evaluations: dict[int, np.ndarray] = field(repr=False)
    """With `eval_every`, each seed's mean return by the number of updates done."""
    failures: dict[int, int]
    """For each seed that met a NaN or an infinity, the update at which it did."""
    steps_per_second: float
    """Over all seeds, with compilation left out."""
    compile_seconds: float
    backend: dict[str, str] = field(repr=False)
    folder: Path | None
    _policy_at: Callable[[int], Policy] = field(repr=False)

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(self.config.seed_ids)

    @property
    def total_updates(self) -> int:
        return self.config.updates

    def policy(self, seed: int | None = None) -> Policy:
        """A copy of the latest policy of `seed`, by default the first that has not failed."""
        seeds = self.seeds
        if seed is None:
            seed = next((seed for seed in seeds if seed not in self.failures), seeds[0])
        if seed not in seeds:
            raise UsageError(f"this run has no seed {seed}; it has {seeds[0]} to {seeds[-1]}.")
        if seed in self.failures:
            others = "Choose another." if len(self.failures) < len(seeds) else "No seed is left."
            raise UsageError(
                f"seed {seed} met a NaN or an infinity at update {self.failures[seed]}, so it has "
                f"no policy. {others}"
            )
        return self._policy_at(seeds.index(seed))

    def recent_return(self) -> float:
        """The mean over seeds of the episodes that ended in the last tenth of the updates."""
        recent = slice(-max(self.updates_done // 10, 1), None)
        counts = np.nan_to_num(self.metrics["episodes"][:, recent])
        totals = np.nansum(self.metrics["episode_return"][:, recent] * counts, axis=1)
        known = counts.any(axis=1) & [seed not in self.failures for seed in self.seeds]
        return float(np.mean(totals[known] / counts.sum(axis=1)[known])) if known.any() else np.nan


def result_of(config: Config, history: History, **others: Any) -> Result:
    steps = history.updates_done * config.batch_size * config.seeds
    return Result(
        config=config,
        updates_done=history.updates_done,
        metrics=history.metrics,
        evaluations=dict(history.evaluations),
        failures=dict(history.failures),
        steps_per_second=steps / history.train_seconds if steps else 0.0,
        **others,
    )


Callback = Callable[[Result], bool | None]

"""The `Result` that training returns, and passes to a callback."""

import html
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.config.logs import task_of
from ecppo.config.parts import Parts
from ecppo.config.settings import Config
from ecppo.core.arrays import Arrays
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.logs.verdict import Verdict
from ecppo.policies.policy import Policy, portable, restore_policy
from ecppo.store.history import Best, History
from ecppo.store.policy_file import StoredPolicy


@dataclass(frozen=True)
class Policies:
    """The weights, parts and spaces from which a Result makes its policies."""

    parts: Parts
    spaces: Spaces
    seeds: int
    latest: Callable[[int], Arrays | None]
    """The arrays of a `StoredPolicy` by a seed's position, or None once training has gone on."""
    best: dict[int, Best]

    def detached(self, parts: Parts | None = None) -> "Policies":
        """Return a copy that holds the weights themselves, and no reference to the run."""
        weights = {position: self.latest(position) for position in range(self.seeds)}
        return Policies(parts or self.parts, self.spaces, self.seeds, weights.get, self.best)

    def __reduce__(self) -> tuple[Any, ...]:
        return Policies, tuple(vars(self.detached(portable(self.parts))).values())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Policies":
        return self.detached()


@dataclass(frozen=True)
class Result:
    """A run as it stands: `train` returns one, and a callback gets one after every chunk.

    It survives `pickle` and `deepcopy`, and shows a summary and its curve in a notebook.
    """

    config: Config
    """The settings, with each one filled in."""
    status: str
    """One of running, finished, and stopped (which can be resumed)."""
    updates_done: int
    """The number of updates that each seed has made."""
    metrics: dict[str, np.ndarray] = field(repr=False)
    """The columns of metrics.csv as [seeds, updates]; NaN where there is no value."""
    evaluations: dict[int, np.ndarray] = field(repr=False)
    """With `eval_every`, each seed's mean return by the number of updates done."""
    failures: dict[int, int]
    """For each seed that met a NaN or an infinity, the update at which it did."""
    steps_per_second: float
    """The environment steps per second of all seeds together, with compilation left out."""
    compile_seconds: float
    """The time spent compiling."""
    backend: dict[str, str] = field(repr=False)
    """Where and how the run was computed, with the reasons."""
    folder: Path | None
    """The run's folder, or None if it writes nothing."""
    verdicts: dict[int, Verdict] = field(repr=False)
    """After training from a log alone, what its held-out rows say about each seed's policy."""
    _policies: Policies = field(repr=False)

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on what `policy()` returns, or None if the run has none."""
        return next(iter(self.verdicts.values()), None)

    @property
    def seeds(self) -> tuple[int, ...]:
        """The seeds, in the order of the first axis of `metrics`."""
        return tuple(self.config.seed_ids)

    @property
    def total_updates(self) -> int:
        """The budget, in updates."""
        return self.config.updates

    def policy(self, seed: int | None = None, *, best: bool = False) -> Policy:
        """Return a copy of one seed's policy.

        Args:
            seed: By default the first that has such a policy.
            best: Take the policy with the seed's highest evaluation, not its latest.

        Returns:
            The policy.

        Raises:
            UsageError: For an unknown or failed seed, or `best` without an evaluation.
        """
        return restore_policy(stored_policy(self, seed, best=best), self._policies.parts)

    def recent_return(self) -> float:
        """Average the returns of the episodes that ended in the last tenth of the updates.

        For a seed that ended none there, it is the tenth that ends with its latest episode.

        Returns:
            The mean over the seeds that have not failed, or NaN if no episode has ended.
        """
        span, means = max(self.updates_done // 10, 1), []
        rows = zip(
            self.seeds, self.metrics["episodes"], self.metrics["episode_return"], strict=True
        )
        for seed, counts, returns in rows:
            if seed not in self.failures and len(ends := np.flatnonzero(counts > 0)):
                stop = len(counts) if ends[-1] >= len(counts) - span else ends[-1] + 1
                recent = ends[ends >= stop - span]
                means.append(np.average(returns[recent], weights=counts[recent]))
        return float(np.mean(means)) if means else np.nan

    def to_frame(self) -> Any:
        """Return the metrics as a table.

        Returns:
            A pandas DataFrame with the rows and columns of metrics.csv.

        Raises:
            UsageError: If pandas is not installed.
        """
        try:
            import pandas
        except ImportError:
            raise UsageError("to_frame needs pandas: pip install pandas") from None
        last = [self.failures.get(seed, self.updates_done) for seed in self.seeds]
        updates, positions = np.nonzero(np.arange(self.updates_done)[:, None] <= np.array(last))
        keys = {
            "seed": self.config.seed + positions,
            "update": updates,
            "step": (updates + 1) * self.config.batch_size,
        }
        return pandas.DataFrame(keys | {n: m[positions, updates] for n, m in self.metrics.items()})

    def _repr_html_(self) -> str:
        from ecppo.training.figures import return_curve  # Here, since matplotlib is slow to import.

        config, recent = self.config, self.recent_return()
        facts = {
            "Run": f"{config.agent} on {task_of(config)}, {self.status}",
            "Seeds": f"{config.seeds}, of which {len(self.failures)} failed",
            "Steps per seed": f"{self.updates_done * config.batch_size:,}",
            "Recent return": "no episode ended" if np.isnan(recent) else f"{recent:.4g}",
            "Steps per second": f"{self.steps_per_second:,.0f}",
        }
        facts |= {f"Verdict on seed {seed}": each.text for seed, each in self.verdicts.items()}
        rows = (
            f"<tr><th>{name}</th><td>{html.escape(fact)}</td></tr>" for name, fact in facts.items()
        )
        curve = return_curve(self.metrics["episode_return"], config.batch_size)
        return f'<table>{"".join(rows)}</table><img alt="Episode return" src="{curve}">'


def seeds_with_policy(result: Result, *, best: bool) -> list[int]:
    if best:
        return sorted(result._policies.best)
    return [seed for seed in result.seeds if seed not in result.failures]


def stored_policy(result: Result, seed: int | None, *, best: bool = False) -> StoredPolicy:
    seeds, policies, usable = result.seeds, result._policies, seeds_with_policy(result, best=best)
    if seed is None:
        seed = usable[0] if usable else seeds[0]
    if seed not in seeds:
        raise UsageError(f"this run has no seed {seed}; it has {seeds[0]} to {seeds[-1]}.")
    if best:
        if seed not in usable:
            raise UsageError(
                f"seed {seed} has no best policy, since none was kept at an evaluation. Leave out "
                "best, or train with eval_every."
            )
        kept = policies.best[seed]
        if any(
            means[seeds.index(seed)] > kept.mean_return for means in result.evaluations.values()
        ):
            warnings.warn(
                f"seed {seed} evaluated higher under a version that kept no best policy; this is "
                "its best since then.",
                stacklevel=1,
            )
        return StoredPolicy(
            result.config, policies.spaces, int(seed), kept.updates_done, kept.arrays
        )
    if seed not in usable:
        raise UsageError(
            f"seed {seed} met a NaN or an infinity at update {result.failures[seed]}, so it has "
            f"no policy. {'Choose another.' if usable else 'No seed is left.'}"
        )
    weights = policies.latest(seeds.index(seed))
    if weights is None:
        raise UsageError(
            f"the weights of update {result.updates_done} are gone, since training went on; to "
            "keep them, call policy() inside the callback."
        )
    return StoredPolicy(result.config, policies.spaces, int(seed), result.updates_done, weights)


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

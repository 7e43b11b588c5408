"""The paper's experiment: the value gap of Thompson sampling against the noise scale."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ebo_tabular.samplers.limits import check_run
from ebo_tabular.samplers.sampling import sample_grid
from ebo_tabular.samplers.settings import (
    HAMILTONIAN_SAMPLERS,
    SAMPLERS,
    SamplerName,
    Settings,
    check_integer,
    check_seed,
)
from ebo_tabular.samplers.thompson import thompson_policy
from ebo_theory import MDP, InputError, random_mdp

_STATES, _ACTIONS, _LARGEST_SIGMA = 30, 5, 2.0
# The paper's MDPs mix fast, so they need less than the defaults. The slowest samplers come first,
# which keeps all threads busy to the end.
_SETTINGS: dict[SamplerName, Settings] = {
    "double-hmc": Settings(samples=2000, thin=1, warmup=100),
    "hmc": Settings(samples=1000, warmup=100),
    "metropolis": Settings(samples=1000, warmup=10),
    "double-ebo": Settings(samples=2000, thin=1),
    "ebo": Settings(samples=2000, thin=1),
}


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The sweep has random MDPs with 30 states and 5 actions. The defaults are the paper's.

    Raises:
        InputError: If a field is out of range, or a sampler is unknown or repeated.
    """

    mdps: int = 10
    """Number of random MDPs."""
    scales: int = 10
    """Number of noise scales, evenly spaced from 0 to 2."""
    samplers: tuple[SamplerName, ...] = SAMPLERS
    """The samplers to compare."""
    samples: int | None = None
    """Draws per MDP and scale. By default 1,000 for hmc and metropolis, else 2,000."""
    plain: bool = False
    """Run hmc and double-hmc as the supplement's plain HMC, which is slow and mixes badly."""
    seed: int = 0
    """Seed of the MDPs and the chains."""

    def __post_init__(self) -> None:
        check_integer("mdps", self.mdps, 1, 10_000)
        check_integer("scales", self.scales, 2, 100)
        check_seed(self.seed)
        if not self.samplers or len(set(self.samplers) & set(SAMPLERS)) != len(self.samplers):
            raise InputError(
                f"samplers is {self.samplers!r}; choose from {', '.join(SAMPLERS)}, each once"
            )
        for sampler in self.samplers:
            check_run(_settings(self, sampler).samples, self.scales * _STATES * _ACTIONS)


class Measurement(NamedTuple):
    """A measurement describes one sampler on one MDP at one noise scale.

    Attributes:
        sampler: The sampler's name.
        mdp: The MDP's number, from 0.
        sigma: The noise scale.
        gap: The value gap of Thompson sampling on the draws.
        variance: The variance of the draws, averaged over Q-values.
        acceptance: As in `Diagnostics`.
        r_hat: As in `Diagnostics`.
        ess: As in `Diagnostics`.
        mixed: As in `Diagnostics`.
    """

    sampler: str
    mdp: int
    sigma: float
    gap: float
    variance: float
    acceptance: float | None
    r_hat: float | None
    ess: float | None
    mixed: bool


def run_experiment(
    experiment: Experiment, on_progress: Callable[[], object] = lambda: None
) -> list[Measurement]:
    """Run the paper's tabular experiment: Algorithms 1 and 2 against MCMC on their densities.

    Args:
        experiment: The sweep. `Experiment()` is the paper's.
        on_progress: Called from a worker thread after each sampler and MDP.

    Returns:
        A measurement for each sampler, MDP and noise scale, in that order.

    Warns:
        MixingWarning: If a sampler has not mixed.
    """
    rng = np.random.default_rng(experiment.seed)
    # Drawing MDP and seeds together keeps a result the same whatever else the sweep includes.
    cases = [
        (random_mdp(_STATES, _ACTIONS, seed=rng), rng.integers(2**31, size=len(SAMPLERS)))
        for _ in range(experiment.mdps)
    ]
    stop = threading.Event()

    def sweep(sampler: SamplerName) -> list[Measurement]:
        rows = []
        for index, (mdp, seeds) in enumerate(cases):
            if stop.is_set():
                break
            rows += _measure(experiment, sampler, index, mdp, int(seeds[SAMPLERS.index(sampler)]))
            on_progress()
        return rows

    # One sampler's arrays are too small to occupy several cores, so samplers run side by side.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = {name: pool.submit(sweep, name) for name in _SETTINGS if name in experiment.samplers}
        try:
            for job in as_completed(jobs.values()):
                job.result()
        finally:
            stop.set()
    return [row for sampler in experiment.samplers for row in jobs[sampler].result()]


def _settings(experiment: Experiment, sampler: SamplerName) -> Settings:
    settings = _SETTINGS[sampler]
    samples = settings.samples if experiment.samples is None else experiment.samples
    plain = experiment.plain and sampler in HAMILTONIAN_SAMPLERS
    return replace(settings, samples=samples, plain=plain)


def _measure(
    experiment: Experiment, sampler: SamplerName, index: int, mdp: MDP, seed: int
) -> list[Measurement]:
    sigmas = np.linspace(0, _LARGEST_SIGMA, experiment.scales).tolist()
    (runs,) = sample_grid([mdp], sampler, sigmas, _settings(experiment, sampler), seed=seed)
    return [
        Measurement(
            sampler=sampler,
            mdp=index,
            sigma=sigma,
            gap=thompson_policy(mdp, run.draws).gap,
            variance=float(np.mean(run.std**2)),
            acceptance=run.diagnostics.acceptance,
            r_hat=run.diagnostics.r_hat,
            ess=run.diagnostics.ess,
            mixed=run.diagnostics.mixed,
        )
        for sigma, run in zip(sigmas, runs, strict=True)
    ]


def mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    """Compute the mean and its standard error, which is NaN for a single value."""
    error = np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return float(np.mean(values)), float(error)

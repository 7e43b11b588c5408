"""Compares each agent with a baseline: by regret on each environment, and across them all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ecppo.core.intervals import Interval, bootstrap_interval
from ecppo.errors import UsageError, suggest
from ecppo.report.aggregates import interquartile_mean, probability_of_improvement
from ecppo.report.scores import Metric, curve_mean, final
from ecppo.store.curves import Curves

_USUAL_CLIP = 0.2


class Regret(NamedTuple):
    env: str
    strongest_clip: float
    baseline_regret: Interval
    ratios: dict[str, Interval]
    """Each other agent's regret over the baseline's; empty if that cannot be told from zero."""


class Standing(NamedTuple):
    """An agent and the baseline, on the environments that have both."""

    agent: str
    envs: int
    iqm: Interval
    baseline_iqm: Interval
    improvement: Interval | None


def by_environment(cells: Sequence[Curves]) -> dict[str, dict[str, Curves]]:
    grid: dict[str, dict[str, Curves]] = {}
    for cell in cells:
        grid.setdefault(cell.env, {})[cell.agent] = cell
    return grid


def choose_baseline(cells: Sequence[Curves], name: str | None) -> str:
    """By default the PPO whose c is nearest 0.2, or the first agent of a study without PPO."""
    agents = list(dict.fromkeys(cell.agent for cell in cells))
    if name is None:
        ppo = [cell for cell in cells if _is_ppo(cell)]
        nearest = min(ppo, key=lambda c: abs(c.settings["clip"] - _USUAL_CLIP), default=cells[0])
        return nearest.agent
    if name not in agents:
        raise UsageError(f"baseline {name!r} has no results here. {suggest(name, agents)}")
    return name


def regrets(
    cells: Sequence[Curves], baseline: str, metric: Metric = "recent_return"
) -> list[Regret]:
    """One for each environment that has the baseline and an agent that is not it at another c."""
    found = []
    for agents in by_environment(cells).values():
        if baseline in agents:
            reference = agents[baseline]
            rivals = {k: cell for k, cell in agents.items() if _differ_in_clip(cell, reference)}
            if others := [cell for agent, cell in agents.items() if agent not in rivals]:
                found.append(_regret(reference, list(rivals.values()), others, metric))
    return found


def standings(
    cells: Sequence[Curves], baseline: str, metric: Metric = "recent_return"
) -> list[Standing]:
    """Scores are curve means, scaled so that each environment's seeds span 0 to 1."""
    grid = [
        _scaled(agents, metric) for agents in by_environment(cells).values() if baseline in agents
    ]
    found = []
    for agent in dict.fromkeys(cell.agent for cell in cells):
        own = [env[agent] for env in grid if agent in env]
        other = [env[baseline] for env in grid if agent in env]
        if own:
            chance = None if agent == baseline else probability_of_improvement(own, other)
            iqms = interquartile_mean(own), interquartile_mean(other)
            found.append(Standing(agent, len(own), *iqms, chance))
    return found


def _is_ppo(cell: Curves) -> bool:
    return (cell.settings["critic"], cell.settings["schedule"]) == ("point", "constant")


def _differ_in_clip(cell: Curves, reference: Curves) -> bool:
    """Whether nothing but c differs, so that a control never counts as the strongest baseline."""
    shared = cell.settings.keys() & reference.settings.keys() - {"clip"}
    return all(cell.settings[name] == reference.settings[name] for name in shared)


def _regret(
    reference: Curves, rivals: list[Curves], others: list[Curves], metric: Metric
) -> Regret:
    returns = {cell.agent: cell.healthy(metric) for cell in (*rivals, *others)}
    finals = {agent: final(curves) for agent, curves in returns.items()}
    means = {agent: curve_mean(curves) for agent, curves in returns.items()}
    strongest = max(rivals, key=lambda c: (finals[c.agent].mean(), means[c.agent].mean()))

    def interval(agents: list[str], combine: Callable[..., np.ndarray]) -> Interval:
        # Rows are resampled, since one seed can enter through its final return and its mean.
        names = list(dict.fromkeys([strongest.agent, *agents]))

        def statistic(*samples: np.ndarray, axis: int) -> np.ndarray:
            rows = {name: sample.astype(int) for name, sample in zip(names, samples, strict=True)}
            best = finals[strongest.agent][rows[strongest.agent]].mean(axis)
            return combine(*(best - means[agent][rows[agent]].mean(axis) for agent in agents))

        return bootstrap_interval([np.arange(len(means[name])) for name in names], statistic)

    denominator = interval([reference.agent], np.asarray)
    shown = others if denominator.low > 0 else []
    ratios = {cell.agent: interval([cell.agent, reference.agent], _ratio) for cell in shown}
    return Regret(reference.env, strongest.settings["clip"], denominator, ratios)


def _ratio(regret: np.ndarray, baseline_regret: np.ndarray) -> np.ndarray:
    """A rare resample leaves the baseline no regret; it belongs in a tail, with its sign kept."""
    return regret / np.maximum(baseline_regret, np.finfo(np.float32).tiny)


def _scaled(agents: dict[str, Curves], metric: Metric) -> dict[str, np.ndarray]:
    scores = {agent: curve_mean(cell.healthy(metric)) for agent, cell in agents.items()}
    pooled = np.concatenate(list(scores.values()))
    low, span = pooled.min(), np.ptp(pooled)
    return {k: (v - low) / span if span else np.full_like(v, 0.5) for k, v in scores.items()}

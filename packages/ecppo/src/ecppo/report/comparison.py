"""Compares each agent with a baseline: by regret on each environment, and across them all.

A seed that went non-finite counts as the worst on its environment, which needs one that did not.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ecppo.core.intervals import Interval
from ecppo.errors import UsageError, suggest
from ecppo.report.aggregates import interquartile_mean, probability_of_improvement
from ecppo.report.scores import Metric, curve_mean, final
from ecppo.report.student import ratio_of_sums, sum_of_means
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
    """Return `name`, or else the PPO whose c is nearest 0.2, or else the first agent."""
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
    """Return the regrets wherever the baseline ran with an agent that differs in more than c."""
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
            iqm, other_iqm = (
                interquartile_mean([env.clip(0) for env in each]) for each in (own, other)
            )
            found.append(Standing(agent, len(own), iqm, other_iqm, chance))
    return found


def _is_ppo(cell: Curves) -> bool:
    return (cell.settings.get("critic"), cell.settings.get("schedule")) == ("point", "constant")


def _differ_in_clip(cell: Curves, reference: Curves) -> bool:
    """Say whether nothing but c differs, so that no control counts as the strongest baseline."""
    shared = cell.settings.keys() & reference.settings.keys() - {"clip"}
    return all(cell.settings[name] == reference.settings[name] for name in shared)


def _regret(
    reference: Curves, rivals: list[Curves], others: list[Curves], metric: Metric
) -> Regret:
    finals, means = (_scores([*rivals, *others], metric, score) for score in (final, curve_mean))
    strongest = max(rivals, key=lambda c: (finals[c.agent].mean(), means[c.agent].mean()))

    def terms(agent: str) -> dict[str, np.ndarray]:
        """Group the regret's terms by agent, since a seed can enter by its final and its mean."""
        best = {strongest.agent: finals[strongest.agent]}
        return best | {agent: best.get(agent, 0) - means[agent]}

    below = terms(reference.agent)
    denominator = sum_of_means(list(below.values()))
    shown = others if denominator.low > 0 else []
    ratios = {cell.agent: ratio_of_sums(terms(cell.agent), below) for cell in shown}
    return Regret(reference.env, strongest.settings["clip"], denominator, ratios)


def _scores(
    cells: Iterable[Curves], metric: Metric, score: Callable[[np.ndarray], np.ndarray]
) -> dict[str, np.ndarray]:
    """Score each agent's finished seeds, and give each diverged one the lowest score of all."""
    finished = [(cell, score(cell.healthy(metric))) for cell in cells]
    lowest = np.concatenate([scores for _, scores in finished]).min()
    return {cell.agent: np.append(own, [lowest] * len(cell.diverged)) for cell, own in finished}


def _scaled(agents: dict[str, Curves], metric: Metric) -> dict[str, np.ndarray]:
    """Scale scores from 0 to 1. A seed that diverged gets -1, and loses even to the lowest."""
    scores = {agent: curve_mean(cell.healthy(metric)) for agent, cell in agents.items()}
    pooled = np.concatenate(list(scores.values()))
    low, span = pooled.min(), np.ptp(pooled)
    scaled = {k: (v - low) / span if span else np.full_like(v, 0.5) for k, v in scores.items()}
    return {k: np.append(v, [-1] * len(agents[k].diverged)) for k, v in scaled.items()}

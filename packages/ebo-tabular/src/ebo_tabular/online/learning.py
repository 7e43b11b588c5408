"""Runs agents on a task, over several seeds."""

from bisect import bisect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ebo_tabular.logged.reading.transitions import ENDED
from ebo_tabular.online.agents import AGENTS, Agent, AgentName
from ebo_tabular.online.environments import Environment
from ebo_tabular.online.results import Learning
from ebo_tabular.online.tasks import Task, open_task
from ebo_tabular.samplers.limits import MAX_MAGNITUDE, check_gamma
from ebo_tabular.samplers.settings import check_between, check_integer, check_seed
from ebo_theory import InputError

MAX_EPISODES = 5_000_000  # over all agents and seeds
MAX_HORIZON = 100_000


def learn(
    task: Any,
    agents: Sequence[AgentName] | AgentName = AGENTS,
    *,
    episodes: int = 500,
    seeds: int = 10,
    gamma: float | None = None,
    horizon: int | None = None,
    noise: float | None = None,
    epsilon: float = 0.1,
    seed: int = 0,
    on_progress: Callable[[], object] = lambda: None,
) -> Learning:
    """Let agents learn a task by Thompson sampling: draw a Q-table, act on it for an episode.

    Args:
        task: "deep-sea:N", "river-swim", "gymnasium:ID", the path of an MDP file, an `MDP`, or a
            Gymnasium environment with discrete spaces.
        agents: One or more of `AGENTS`. "posterior" solves an MDP drawn from a Dirichlet and
            normal posterior. "frozen" solves the mean MDP with noise on its rewards.
            "ebo" and "double-ebo" run the paper's Algorithms 1 and 2 on it.
            "epsilon-greedy" is the baseline.
        episodes: The length of each run.
        seeds: The number of independent runs of each agent.
        gamma: The discount with which agents plan. By default the task's, or 0.99 for Gymnasium.
        horizon: The most steps in an episode. By default the task's limit, or else 1/(1-γ).
        noise: The c in c/sqrt(visits + 1), the deviation of the noise on a pair's reward.
            By default 0.3 times the size of the best expected reward, or 0.3 where that is not
            known.
        epsilon: How often "epsilon-greedy" acts at random.
        seed: The first run's seed; the others count up. A run depends on no other run.
        on_progress: Called after each episode.

    Returns:
        Each episode's return and, where the MDP is known, its exact regret.

    Raises:
        InputError: If the task cannot be used or is past the limits, or an argument is invalid.

    Examples:
        >>> agents = ["frozen", "epsilon-greedy"]
        >>> result = learn("deep-sea:6", agents, episodes=150, seeds=2, noise=0.1)
        >>> result.regret.shape
        (2, 2, 150)
        >>> [row["solved"] for row in result.summary()]
        [2, 0]
    """
    names = _checked_agents(agents)
    _check_options(len(names), episodes, seeds, noise, epsilon)
    check_seed(seed)
    with open_task(task) as chosen, threadpool_limits(1, user_api="blas"):
        gamma = chosen.gamma if gamma is None else gamma
        check_gamma(gamma)
        horizon = _horizon(chosen, horizon, gamma)
        rates = {"gamma": gamma, "noise": noise or chosen.noise, "epsilon": epsilon}
        returns, expected = np.empty((2, len(names), seeds, episodes))
        for index, run in np.ndindex(len(names), seeds):
            rng = np.random.default_rng([seed + run, AGENTS.index(names[index])])
            agent = Agent(names[index], chosen.shape, rng, **rates)
            results = _run(chosen, agent, rng, episodes, horizon, on_progress)
            returns[index, run], expected[index, run] = results
        best = None if chosen.model is None else chosen.model.best_return(horizon)
    return Learning(
        task=chosen.name,
        agents=names,
        seeds=tuple(range(seed, seed + seeds)),
        returns=returns,
        regret=None if best is None else np.maximum(best - expected, 0),
        best_return=best,
        goal=chosen.goal,
        horizon=horizon,
        **rates,
    )


def _checked_agents(agents: Sequence[AgentName] | AgentName) -> tuple[AgentName, ...]:
    names: tuple[Any, ...] = (agents,) if isinstance(agents, str) else tuple(agents)
    if not names or len(set(names) & set(AGENTS)) != len(names):
        raise InputError(f"agents is {names!r}; choose from {', '.join(AGENTS)}, each once")
    return names


def _check_options(agents: int, episodes: int, seeds: int, noise: Any, epsilon: float) -> None:
    check_integer("episodes", episodes, 1, MAX_EPISODES)
    check_integer("seeds", seeds, 1, 10_000)
    if agents * episodes * seeds > MAX_EPISODES:
        raise InputError(
            f"{agents} agents × {seeds:,} seeds × {episodes:,} episodes exceed the limit of "
            f"{MAX_EPISODES:,} episodes in all; lower one of them"
        )
    if noise is not None:
        check_between("noise", noise, 0, MAX_MAGNITUDE)
    if epsilon not in (0, 1):
        check_between("epsilon", epsilon, 0, 1)


def _horizon(task: Task, horizon: int | None, gamma: float) -> int:
    if horizon is None:
        horizon = task.horizon or round(1 / (1 - gamma))
    check_integer("horizon", horizon, 1, MAX_HORIZON)
    if task.horizon is not None and horizon > task.horizon:
        raise InputError(
            f"horizon is {horizon}, but {task.name} stops an episode after {task.horizon} steps; "
            "give at most that"
        )
    return horizon


def _run(
    task: Task,
    agent: Agent,
    rng: np.random.Generator,
    episodes: int,
    horizon: int,
    on_progress: Callable[[], object],
) -> NDArray:
    """Record each episode's return, and its policy's expected return where the MDP is known."""
    results = np.full((2, episodes), np.nan)
    for episode in range(episodes):
        policy = agent.policy()
        state = task.environment.reset(None if episode else int(rng.integers(2**31)))
        rows = _play(task.environment, state, policy, rng.random(horizon))
        agent.posterior.add(*rows)
        results[0, episode] = rows[2].sum()
        if task.model is not None:
            results[1, episode] = task.model.expected_return(policy, horizon)
        on_progress()
    return results


def _play(env: Environment, state: int, policy: NDArray, chances: NDArray) -> list[NDArray]:
    """Collect an episode's states, actions, rewards and next states. Truncation is no end."""
    thresholds, rows = policy.cumsum(axis=0)[:-1].T, []
    for chance in chances:
        action = bisect(thresholds[state], chance)
        next_state, reward, cut = env.step(action)
        rows.append((state, action, reward, next_state))
        if next_state == ENDED or cut:
            break
        state = next_state
    return [np.array(column) for column in zip(*rows, strict=True)]

"""What `learn` returns, and its means and intervals over seeds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ebo_tabular.frames import FrameLibrary, to_frame
from ebo_tabular.online.agents import AgentName

LEVEL = 0.95
# A run has solved its task once this many of the latest episodes reached the goal.
SUCCESSES, WINDOW = 10, 20


@dataclass(frozen=True, eq=False)
class Learning:
    """This holds how each agent fared in each episode. Returns and regret are not discounted.

    Attributes:
        task: The task's name.
        agents: The agents' names.
        seeds: The seed of each run.
        returns: [agent, seed, episode], the sum of the rewards that the agent received.
        regret: [agent, seed, episode], `best_return` minus the exact expected return of the
            episode's policy. None if the MDP is not known.
        best_return: The highest expected return of any policy, or None likewise.
        goal: The return above which an episode is a success. Only DeepSea has one.
        horizon: The most steps in an episode.
        gamma: The discount with which the agents planned.
        noise: The scale of the backup noise.
        epsilon: How often "epsilon-greedy" acted at random.
    """

    task: str
    agents: tuple[AgentName, ...]
    seeds: tuple[int, ...]
    returns: NDArray[np.float64]
    regret: NDArray[np.float64] | None
    best_return: float | None
    goal: float | None
    horizon: int
    gamma: float
    noise: float
    epsilon: float

    def summary(self) -> list[dict[str, Any]]:
        """Summarise each agent over its seeds.

        Returns:
            A dict for each agent. `total_regret`, `total_return` and `final_return` (the mean of
            the last tenth of the episodes) each have a `_lower` and an `_upper` beside them: the
            ends of a 95% Student interval. `solved` counts the runs that reached the goal in 10
            of 20 successive episodes, and `episodes_to_solve` is the median time to do so. What
            does not apply, such as an interval from one seed, is None.
        """
        last = max(1, self.returns.shape[-1] // 10)
        regret = self.returns * np.nan if self.regret is None else self.regret
        columns = {
            **with_interval("total_regret", regret.sum(axis=-1)),
            **with_interval("total_return", self.returns.sum(axis=-1)),
            **with_interval("final_return", self.returns[..., -last:].mean(axis=-1)),
        }
        rows = []
        for index, agent in enumerate(self.agents):
            numbers = {name: _finite(column[index]) for name, column in columns.items()}
            rows.append({"agent": agent, **numbers, **self._solving(self.returns[index])})
        return rows

    def _solving(self, returns: NDArray) -> dict[str, Any]:
        if self.goal is None:
            return {"solved": None, "episodes_to_solve": None}
        so_far = np.pad((returns > self.goal).cumsum(axis=-1), ((0, 0), (WINDOW, 0)))
        enough = so_far[:, WINDOW:] - so_far[:, :-WINDOW] >= SUCCESSES
        solved = enough.any(axis=-1)
        times = np.where(solved, enough.argmax(axis=-1) + 1, np.inf)
        return {"solved": int(solved.sum()), "episodes_to_solve": _finite(np.median(times))}

    def to_frame(self, library: FrameLibrary = "pandas") -> Any:
        """Convert to a data frame.

        Args:
            library: "pandas" or "polars".

        Returns:
            A row for each agent, seed and episode (from 1), with `return` and any `regret`.

        Raises:
            InputError: If the library is unknown or not installed.
        """
        return to_frame(episode_columns(self), library)


def episode_columns(learning: Learning) -> dict[str, Any]:
    agent, seed, episode = np.indices(learning.returns.shape).reshape(3, -1)
    return {
        "agent": [learning.agents[index] for index in agent],
        "seed": np.array(learning.seeds)[seed],
        "episode": episode + 1,
        "return": learning.returns.ravel(),
    } | ({} if learning.regret is None else {"regret": learning.regret.ravel()})


def curve_columns(learning: Learning) -> dict[str, Any]:
    """Average each agent's return and cumulative regret over seeds, for each episode."""
    agent, episode = np.indices(learning.returns[:, 0].shape).reshape(2, -1)
    curves = with_interval("return", learning.returns)
    if learning.regret is not None:
        curves |= with_interval("total_regret", learning.regret.cumsum(axis=-1))
    columns = {"agent": [learning.agents[index] for index in agent], "episode": episode + 1}
    return columns | {name: curve.ravel() for name, curve in curves.items()}


def with_interval(name: str, values: NDArray) -> dict[str, NDArray]:
    """Average values [agent, seed, ...] over seeds, with a Student interval or NaN."""
    count, mean = values.shape[1], values.mean(axis=1)
    reach = np.nan
    if count > 1:
        reach = stdtrit(count - 1, (1 + LEVEL) / 2) * values.std(axis=1, ddof=1) / np.sqrt(count)
    return {name: mean, f"{name}_lower": mean - reach, f"{name}_upper": mean + reach}


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None

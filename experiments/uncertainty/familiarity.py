"""How well `policy.familiarity` tells a changed task from the one that was trained on.

It is set beside a Mahalanobis distance, fitted to as many of the policy's own states.
"""

import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnax
import jax
import numpy as np
from scipy import stats
from script_support import figure, run_script, table

import ecppo

SHOP = runpy.run_path(str(Path(__file__).parents[2] / "examples/fallback.py"))
THRESHOLD, NUM_ENVS, FITTED_STATES = 0.01, 64, 2048
HEADER = ("Task", "Change", "Return", "Flagged", "AUC", "Mahalanobis: flagged", "AUC")


class Task(NamedTuple):
    make: Callable[[], Any]
    length: int
    changes: tuple[dict[str, float], ...]


TASKS = {
    "Shop": Task(SHOP["Shop"], 100, ({"demand": 10.0}, {"demand": 25.0}, {"demand": 60.0})),
    "Pendulum-v1": Task(gymnax.environments.Pendulum, 200, ({"m": 0.5}, {"m": 2.0}, {"g": 20.0})),
    "CartPole-v1": Task(
        gymnax.environments.CartPole,
        500,
        ({"length": 2.0}, {"force_mag": 2.0}, {"force_mag": 40.0}),
    ),
}


def player(policy: ecppo.Policy, task: Task) -> Callable[..., tuple[np.ndarray, float]]:
    """From a seed and changes, to the states that sampled actions visit and the mean return."""
    env = task.make()

    def play(keys: jax.Array, params: Any) -> Any:
        def step(now: Any, keys: jax.Array) -> Any:
            action = policy.act(now[0], keys[0])
            observation, state, reward, *ends, _ = env.step(keys[1], now[1], action, params)
            return (observation, state), (now[0], reward, ends[0] | ends[1])

        return jax.lax.scan(step, env.reset(keys[0, 0], params), keys[1:])[1]

    compiled = jax.jit(jax.vmap(play, (0, None)))

    def run(seed: int, **changes: float) -> tuple[np.ndarray, float]:
        keys = jax.random.split(jax.random.key(seed), (NUM_ENVS, task.length + 1, 2))
        states, rewards, ends = map(
            np.asarray, compiled(keys, env.default_params.replace(**changes))
        )
        in_first_episode = np.cumsum(ends, axis=1) - ends == 0
        return states.reshape(-1, states.shape[-1]), (rewards * in_first_episode).sum() / NUM_ENVS

    return run


def mahalanobis(states: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    mean, precision = states.mean(axis=0), np.linalg.pinv(np.cov(states.T))
    return lambda x: np.einsum("bi,ij,bj->b", x - mean, precision, x - mean)


def auc(shifted: np.ndarray, familiar: np.ndarray) -> float:
    """The chance that a shifted state scores above a familiar one."""
    return stats.mannwhitneyu(shifted, familiar).statistic / (len(shifted) * len(familiar))


def measure(policy: ecppo.Policy, task: Task) -> Iterator[list[float]]:
    """For the task as it is, and then for each change, the figures of HEADER."""
    play = player(policy, task)
    fitted = np.random.default_rng(0).permutation(play(1001)[0])[:FITTED_STATES]
    distance, familiar = mahalanobis(fitted), play(1002)[0]
    far = np.quantile(distance(fitted), 1 - THRESHOLD)
    for changes in ({}, *task.changes):
        states, mean_return = play(1003, **changes)
        novelties = (-np.asarray(policy.familiarity(x)) for x in (states, familiar))
        flagged = np.mean(np.asarray(policy.familiarity(states)) < THRESHOLD)
        by_distance = np.mean(distance(states) > far), auc(distance(states), distance(familiar))
        yield [mean_return, float(flagged), auc(*novelties), *map(float, by_distance)]


def summary(figures: np.ndarray) -> list[str]:
    """Of [seeds, figures]: medians, and the range of familiarity's share too."""
    mean_return, flagged, area, far, far_area = np.median(figures, axis=0)
    shares = f"{flagged:.1%} ({figures[:, 1].min():.1%} to {figures[:, 1].max():.1%})"
    return [figure(mean_return), shares, f"{area:.2f}", f"{far:.1%}", f"{far_area:.2f}"]


def fallback_table(policies: list[ecppo.Policy]) -> str:
    rows, profit = [], SHOP["mean_profit"]
    for demand in (10.0, 20.0, 25.0, 60.0):
        alone = np.median([profit(policy.act, demand) for policy in policies])
        guarded = np.median([profit(SHOP["with_fallback"](policy), demand) for policy in policies])
        rows.append(
            [f"{demand:g}", *map(figure, (alone, guarded, profit(SHOP["order_up_to"], demand)))]
        )
    return table(("Demand", "The policy", "With the fallback", "The rule"), rows)


def main(
    agent: str = "ensemble",
    seeds: int = 5,
    seed: int = 10,
    steps: float = 1e6,
) -> None:
    """Print two tables: of detection on each task, and of the shop's profit with a fallback.

    Args:
        agent: Which one to train.
        seeds: Policies per task.
        seed: The first of them.
        steps: Of training, with standardised observations.
    """
    rows, policies = [], {}
    for name, task in TASKS.items():
        settings: dict[str, Any] = {"agent": agent, "seeds": seeds, "seed": seed, "steps": steps}
        result = ecppo.train(task.make, normalize_observations=True, progress=False, **settings)
        policies[name] = [result.policy(number) for number in result.seeds]
        figures = np.array([list(measure(policy, task)) for policy in policies[name]])
        for number, changes in enumerate(({}, *task.changes)):
            default = task.make().default_params
            said = [f"`{n}` {getattr(default, n):g} to {value:g}" for n, value in changes.items()]
            rows.append(
                ["" if changes else name, *(said or ["none"]), *summary(figures[:, number])]
            )
    print(table(HEADER, rows), fallback_table(policies["Shop"]), sep="\n\n")


if __name__ == "__main__":
    sys.exit(run_script(main))

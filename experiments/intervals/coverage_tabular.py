"""Measure how often the intervals and probabilities from `fit` are right, on simulated logs."""

import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import tyro
from numpy.typing import NDArray

from ebo_tabular import Transitions, fit
from ebo_theory import MDP, evaluate_policy, optimal_q, random_mdp

STATES, ACTIONS, GAMMA = 8, 3, 0.9
SHAPE = STATES, ACTIONS
REWARD_NOISE = 0.5
BIN_EDGES = np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.95])


def normal_rewards(rng: np.random.Generator, means: NDArray) -> NDArray:
    return rng.normal(means, REWARD_NOISE)


class World(NamedTuple):
    """An MDP and how it is logged. A state past the first eight is the end of an episode."""

    mdp: MDP
    rewards: Callable[[np.random.Generator, NDArray], NDArray] = normal_rewards
    never_tried: float = 0.0


def few_successors(rng: np.random.Generator) -> NDArray:
    return rng.dirichlet(np.full(STATES, 0.1), SHAPE)


def close_actions(rng: np.random.Generator) -> World:
    """The paper's kind of MDP, where the noise in a log hides which action is best."""
    return World(random_mdp(STATES, ACTIONS, gamma=GAMMA, seed=rng))


def distinct_actions(rng: np.random.Generator) -> World:
    """Few successors per action, and rewards that differ by more than their noise."""
    return World(MDP(few_successors(rng), rng.normal(size=SHAPE), GAMMA))


def deterministic(rng: np.random.Generator) -> World:
    transitions = np.eye(STATES)[rng.integers(STATES, size=SHAPE)]
    return World(MDP(transitions, rng.normal(0, 0.5, SHAPE), GAMMA))


def sparse_rewards(rng: np.random.Generator) -> World:
    """Rewards of 0 or 1, where most pairs almost never pay."""
    mdp = MDP(few_successors(rng), rng.beta(0.2, 3.8, SHAPE), GAMMA)
    return World(mdp, lambda rng, means: 1.0 * (rng.random(len(means)) < means))


def heavy_tails(rng: np.random.Generator) -> World:
    """Log-normal rewards, whose logarithm has a deviation of 1.5."""
    mdp = MDP(few_successors(rng), rng.lognormal(0, 0.5, SHAPE), GAMMA)
    return World(mdp, lambda rng, means: means * rng.lognormal(-(1.5**2) / 2, 1.5, len(means)))


def episodic(rng: np.random.Generator) -> World:
    """Each pair ends the episode with its own probability, a fifth on average."""
    ending = rng.beta(0.5, 2, (*SHAPE, 1))
    transitions = np.concatenate([(1 - ending) * few_successors(rng), ending], axis=-1)
    end = np.broadcast_to(np.eye(STATES + 1)[-1], (1, ACTIONS, STATES + 1))
    rewards = np.vstack([rng.normal(size=SHAPE), np.zeros(ACTIONS)])
    return World(MDP(np.vstack([transitions, end]), rewards, GAMMA))


def unvisited_pairs(rng: np.random.Generator) -> World:
    """Distinct actions, with a third of the pairs never tried however long the log."""
    return distinct_actions(rng)._replace(never_tried=1 / 3)


FAMILIES = {
    "main": (close_actions, distinct_actions, deterministic),
    "harder": (sparse_rewards, heavy_tails, episodic, unvisited_pairs),
}
LOG_LENGTHS = {"main": (100, 1000, 10_000), "harder": (100, 1000)}


def simulate(world: World, rows: int, rng: np.random.Generator) -> tuple[Transitions, NDArray]:
    """Independent rows with uneven visits, and the logging policy that they imply."""
    weights = rng.dirichlet(np.full(STATES * ACTIONS, 2.0))
    skipped = rng.permutation(len(weights))[: round(world.never_tried * len(weights))]
    weights[skipped] = 1e-300
    state, action = np.divmod(rng.choice(len(weights), rows, p=weights / weights.sum()), ACTIONS)
    after = rng.multinomial(1, world.mdp.transitions[state, action]).argmax(axis=1)
    log = Transitions(
        states=tuple(map(str, range(STATES))),
        actions=tuple(map(str, range(ACTIONS))),
        state=state,
        action=action,
        reward=world.rewards(rng, world.mdp.rewards[state, action]),
        next_state=np.where(after < STATES, after, -1),
    )
    weights = weights.reshape(SHAPE)
    return log, weights / weights.sum(axis=1, keepdims=True)


def true_value(mdp: MDP, policy: NDArray) -> float:
    """From a uniformly random start."""
    padded = np.resize(policy, mdp.rewards.shape)
    return float((padded * evaluate_policy(mdp, padded)).sum(axis=1)[:STATES].mean())


def measure(world: World, rows: int, rng: np.random.Generator) -> dict[str, Any]:
    """One log. The policy to evaluate is deterministic and random."""
    log, logging = simulate(world, rows, rng)
    policy = np.eye(ACTIONS)[rng.integers(ACTIONS, size=STATES)]
    seed = int(rng.integers(2**31))
    found = fit(log, GAMMA, policy=policy, start=list(log.states), samples=1000, seed=seed)
    assert found.policy is not None
    truth, start = optimal_q(world.mdp)[:STATES], found.policy.from_start
    value = true_value(world.mdp, policy)
    return {
        "covered": np.mean((found.lower <= truth) & (truth <= found.upper)),
        "width": np.median(found.upper - found.lower),
        "finite": np.mean(np.isfinite([found.lower, found.upper])),
        "best": (found.probability_best, truth == truth.max(axis=1, keepdims=True)),
        "policy": start.value.lower <= value <= start.value.upper,
        "policy finite": np.isfinite(start.value.upper),
        "better": (start.probability_better, value > true_value(world.mdp, logging)),
    }


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_calibration_heading() -> None:
    edges = [0, *(100 * BIN_EDGES), 100]
    print_heading("Stated → true, %", *(f"{low:g}–{high:g}" for low, high in pairwise(edges)))


def print_coverage(name: str, rows: str, results: list[dict[str, Any]]) -> None:
    def percent(key: str) -> str:
        # Errors within one log move together, so the standard error is over logs.
        shares = [100.0 * result[key] for result in results]
        return f"{np.mean(shares):.1f} ± {np.std(shares, ddof=1) / np.sqrt(len(shares)):.1f}"

    width = f"{np.median([result['width'] for result in results]):.2f}".replace("inf", "∞")
    of_policy = percent("policy"), percent("policy finite")
    print_row(name, rows, percent("covered"), percent("finite"), width, *of_policy)


def print_calibration(name: str, key: str, results: list[dict[str, Any]]) -> None:
    """In each bin of stated probabilities: their mean, how often they came true, how many."""
    if cases := [result[key] for result in results if key in result]:
        stated, happened = (np.hstack([np.ravel(case[part]) for case in cases]) for part in (0, 1))
        bins = [np.digitize(stated, BIN_EDGES) == index for index in range(len(BIN_EDGES) + 1)]
        cells = (
            f"{100 * stated[at].mean():.0f} → {100 * happened[at].mean():.0f} ({at.sum():,})"
            if at.any()
            else ""
            for at in bins
        )
        print_row(name, *cells)


def main(
    logs: int = 400,
    groups: tuple[Literal["main", "harder"], ...] = ("main", "harder"),
    seed: int = 0,
) -> None:
    """Print Markdown tables of coverage and calibration, in percent.

    Args:
        logs: Simulated logs per row of the table, each from a new MDP.
        groups: Which families of MDP to simulate.
        seed: Seed of the MDPs and their logs.
    """
    if logs < 2 or seed < 0:
        print(f"logs is {logs} and seed is {seed}; give at least 2 and 0", file=sys.stderr)
        raise SystemExit(2)
    print_heading("MDP", "Rows", "Q*", "Finite ends", "Width", "Value", "Finite")
    pooled: dict[str, list[dict[str, Any]]] = {group: [] for group in groups}
    for group in groups:
        for index, family in enumerate(FAMILIES[group]):
            for rows in LOG_LENGTHS[group]:
                rng = np.random.default_rng([seed, list(FAMILIES).index(group), index, rows])
                results = [measure(family(rng), rows, rng) for _ in range(logs)]
                print_coverage(family.__name__.replace("_", " "), f"{rows:,}", results)
                pooled[group] += results
        print_coverage(f"all {group} rows", "", pooled[group])
    print()
    print_calibration_heading()
    for key, field in (("best", "probability_best"), ("better", "probability_better")):
        for group in groups:
            print_calibration(f"`{field}`, {group} rows", key, pooled[group])


if __name__ == "__main__":
    tyro.cli(main)

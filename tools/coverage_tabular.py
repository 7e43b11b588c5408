"""Measure how often each sampler's 90% intervals from `fit` cover the true optimal Q."""

import sys
import warnings
from collections.abc import Callable

import numpy as np
import tyro
from numpy.typing import NDArray

from ebo_tabular import SAMPLERS, MixingWarning, Settings, Transitions, fit
from ebo_theory import MDP, optimal_q, random_mdp

STATES, ACTIONS, GAMMA = 8, 3, 0.9
REWARD_NOISE = 0.5


def close_actions(rng: np.random.Generator) -> MDP:
    """The paper's kind of MDP, where the noise in a log hides which action is best."""
    return random_mdp(STATES, ACTIONS, gamma=GAMMA, seed=rng)


def distinct_actions(rng: np.random.Generator) -> MDP:
    """Few successors per action, and rewards that differ by more than their noise."""
    transitions = rng.dirichlet(np.full(STATES, 0.1), (STATES, ACTIONS))
    return MDP(transitions, rng.normal(size=(STATES, ACTIONS)), GAMMA)


def deterministic(rng: np.random.Generator) -> MDP:
    transitions = np.eye(STATES)[rng.integers(STATES, size=(STATES, ACTIONS))]
    return MDP(transitions, rng.normal(0, 0.5, (STATES, ACTIONS)), GAMMA)


def simulate(mdp: MDP, rows: int, rng: np.random.Generator) -> Transitions:
    """Independent rows with uneven visits, so that short logs miss some pairs."""
    pair = rng.choice(STATES * ACTIONS, rows, p=rng.dirichlet(np.full(STATES * ACTIONS, 2.0)))
    state, action = np.divmod(pair, ACTIONS)
    return Transitions(
        states=tuple(map(str, range(STATES))),
        actions=tuple(map(str, range(ACTIONS))),
        state=state,
        action=action,
        reward=rng.normal(mdp.rewards[state, action], REWARD_NOISE),
        next_state=rng.multinomial(1, mdp.transitions[state, action]).argmax(axis=1),
    )


def measure(
    family: Callable[[np.random.Generator], MDP], rows: int, logs: int, rng: np.random.Generator
) -> NDArray:
    """Coverage, mean width and whether the chains mixed, as [log, sampler, 3]."""
    results = np.empty((logs, len(SAMPLERS), 3))
    for index in range(logs):
        mdp = family(rng)
        truth, log = optimal_q(mdp), simulate(mdp, rows, rng)
        for column, sampler in enumerate(SAMPLERS):
            found = fit(log, GAMMA, sampler, Settings(samples=1000), seed=index)
            covered = (found.lower <= truth) & (truth <= found.upper)
            width = found.upper - found.lower
            results[index, column] = covered.mean(), width.mean(), found.diagnostics.mixed
    return results


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def coverage_cells(results: NDArray) -> list[str]:
    # Errors within one log move together, so the standard error is over logs.
    coverage = 100 * results[..., 0]
    errors = coverage.std(axis=0, ddof=1) / np.sqrt(len(results))
    return [f"{m:.0f} ± {e:.0f}" for m, e in zip(coverage.mean(axis=0), errors, strict=True)]


def main(logs: int = 20, seed: int = 0) -> None:
    """Print a Markdown table of coverage in percent, with its standard error.

    Args:
        logs: Simulated logs per row of the table, each from a new MDP.
        seed: Seed of the MDPs and their logs.
    """
    if logs < 2 or seed < 0:
        print(f"logs is {logs} and seed is {seed}; give at least 2 and 0", file=sys.stderr)
        raise SystemExit(2)
    warnings.simplefilter("ignore", MixingWarning)  # counted in the last row instead
    rng = np.random.default_rng(seed)
    print_row("MDP", "Rows", *(f"`{sampler}`" for sampler in SAMPLERS))
    print_row(*["---"] * (2 + len(SAMPLERS)))
    studies = []
    for family in (close_actions, distinct_actions, deterministic):
        for rows in (100, 1000, 10_000):
            studies.append(measure(family, rows, logs, rng))
            print_row(family.__name__.replace("_", " "), f"{rows:,}", *coverage_cells(studies[-1]))
    pooled = np.concatenate(studies)
    print_row("all", "", *coverage_cells(pooled))
    print_row("mean width", "", *(f"{width:.2f}" for width in pooled[..., 1].mean(axis=0)))
    print_row("runs that mixed, %", "", *(f"{100 * m:.0f}" for m in pooled[..., 2].mean(axis=0)))


if __name__ == "__main__":
    tyro.cli(main)

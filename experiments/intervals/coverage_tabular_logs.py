"""Measure how often `fit` is right on logs like real ones: skilled loggers, structured states."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tabular_controls as controls
import tabular_worlds as worlds
import tyro
from coverage_tabular import print_calibration, print_calibration_heading, print_heading, print_row
from numpy.typing import NDArray

from ebo_tabular import Fit, fit

Measures = dict[str, Any]

# Each task, from a generator, and the lengths of its logs.
TABLES: dict[str, tuple[Callable[[np.random.Generator], worlds.World], tuple[int, ...]]] = {
    "shop": (lambda _: worlds.shop(), (5_000, 50_000)),
    "clicks": (worlds.clicks, (10_000, 100_000)),
    "river-swim": (lambda _: worlds.river_swim(), (1_000, 10_000)),
    "frozen-lake": (lambda _: worlds.frozen_lake(), (2_000, 20_000)),
    "taxi": (lambda _: worlds.taxi(), (5_000, 50_000)),
    "queue": (lambda _: worlds.queue(), (2_000, 20_000)),
    "bus-engines": (lambda _: worlds.bus_engines(), (2_000, 20_000)),
    "subscriptions": (lambda _: worlds.subscriptions(), (2_000, 20_000)),
    "battery": (lambda _: worlds.battery(), (2_000, 20_000)),
    "tutoring": (lambda _: worlds.tutoring(), (2_000, 20_000)),
    "seat-pricing": (lambda _: worlds.seat_pricing(), (2_000, 20_000)),
    "irrigation": (lambda _: worlds.irrigation(), (2_000, 20_000)),
    "wear": (lambda _: worlds.wear(), (2_000, 20_000)),
    "equal-actions": (lambda _: worlds.equal_actions(), (600,)),
    "icu-sepsis": (lambda _: worlds.icu_sepsis(), (100_000,)),
}
CONTROLS = {
    "cart-pole": controls.cart_pole,
    "mountain-car": controls.mountain_car,
    "reservoir": controls.reservoir,
}
_FEATURE_DRAWS = 480
_HEADINGS = {
    "value": "Value",
    "gain": "Gain",
    "finite": "Finite",
    "width": "Width",
    "decided": "Decided",
    "wrong": "Wrongly",
    "refitted": "Cross-fitted",
    "q": "Q",
    "q finite": "Finite ends of Q",
}


def judge_policy(found: Fit, value: float, logger: float) -> Measures:
    assert found.policy is not None
    start, gain = found.policy.from_start, value - logger
    decided = not 0.05 < start.probability_better < 0.95
    return {
        "value": start.value.lower <= value <= start.value.upper,
        "gain": start.gain.lower <= gain <= start.gain.upper,
        "width": start.value.upper - start.value.lower,
        "finite": np.isfinite(start.value.upper - start.value.lower),
        "refitted": found.policy.selection_bias is not None,
        "better": (start.probability_better, gain > 0),
        "decided": decided,
        "wrong": decided and (start.probability_better > 0.5) != (gain > 0),
    }


def judge_q(found: Fit, truth: NDArray) -> Measures:
    is_best = truth >= truth.max(axis=1, keepdims=True) - 1e-9
    return {
        "q": np.mean((found.lower <= truth) & (truth <= found.upper)),
        "q finite": np.mean(np.isfinite([found.lower, found.upper])),
        # Tied actions share their probability.
        "best": (found.probability_best.ravel(), (is_best / is_best.sum(1, keepdims=True)).ravel()),
    }


def measure_world(
    world: worlds.World,
    truth: worlds.Truth,
    rows: int,
    rng: np.random.Generator,
    draws: int = 200,
    is_bounded: bool = False,
    **options: Any,
) -> dict[str, Measures]:
    """One log, and each of the world's policies on it."""
    log = worlds.simulate(world, rows, rng)
    at = np.ix_(list(map(int, log.states)), list(map(int, log.actions)))
    if features := options.get("features"):
        columns = worlds.SHOP_STATES[at[0].ravel()].T
        log = replace(
            log, state_columns=dict(zip(("stock", "due", "weekend"), columns, strict=True))
        )
    if is_bounded:
        options["untried_range"] = truth.value_range
    results: dict[str, Measures] = {}
    for name, policy in world.policies.items():
        samples, seed = _FEATURE_DRAWS if features else draws, int(rng.integers(2**31))
        given = "best" if policy is None else policy[at]
        found = fit(log, world.gamma, policy=given, samples=samples, seed=seed, **options)
        value = truth.values[name] if policy is not None else value_of_best(world, found, at)
        results[name] = judge_policy(found, value, truth.logger)
        # No policy changes the optimal Q-values.
        if features or len(results) == 1:
            q = world.q_values(policy) if features and policy is not None else truth.optimal
            results[name] |= judge_q(found, q[at])
    return results


def value_of_best(world: worlds.World, found: Fit, at: tuple[NDArray, ...]) -> float:
    """The true value of the logged actions with the highest means. Elsewhere the logger acts."""
    scores = np.full(world.logger.shape, -np.inf)
    scores[at] = np.where(found.visits > 0, found.mean, -np.inf)
    is_logged = np.isfinite(scores).any(axis=1, keepdims=True)
    return world.start @ world.values(np.where(is_logged, worlds.greedy(scores), world.logger))


def measure_control(
    task: controls.Control, values: dict[str, float], rows: int, rng: np.random.Generator
) -> dict[str, Measures]:
    log, states = task.simulate(rows, rng)
    results = {}
    for name, rule in task.policies.items():
        policy, seed = rule.probabilities(states, task.actions), int(rng.integers(2**31))
        found = fit(
            log, task.gamma, policy=policy, features=True, samples=_FEATURE_DRAWS, seed=seed
        )
        results[name] = judge_policy(found, values[name], values["logger"])
    return results


def print_rows(task: str, rows: int, logs: list[dict[str, Measures]]) -> None:
    for name in logs[0]:
        measures = {
            key: [log[name][key] for log in logs] for key in _HEADINGS if key in logs[0][name]
        }
        cells = {key: f"{100 * np.mean(values):.1f}" for key, values in measures.items()}
        cells["width"] = f"{np.median(measures['width']):.3g}".replace("inf", "∞")
        print_row(task, f"{rows:,}", name, *(cells.get(key, "") for key in _HEADINGS))


def print_probabilities(by_task: dict[str, list[Measures]]) -> None:
    print()
    print_calibration_heading()
    for task, measures in by_task.items():
        print_calibration(f"`probability_best`, {task}", "best", measures)
    every = [result for measures in by_task.values() for result in measures]
    print_calibration("`probability_better`, all", "better", every)


def tables(
    tasks: tuple[str, ...] = tuple(TABLES)[:-1],
    logs: int = 200,
    bounded: bool = False,
    draws: int = 200,
    seed: int = 0,
) -> None:
    """Coverage and calibration without features, in percent.

    Args:
        tasks: These, or icu-sepsis, which needs: pip install --no-deps icu-sepsis
        logs: Simulated logs per row of the table.
        bounded: Give `fit` the range of the task's true Q-values as that of untried pairs.
        draws: Of each fit.
        seed: Seed of the logs.
    """
    print_heading("Task", "Rows", "Policy", *_HEADINGS.values())
    pooled: dict[str, list[Measures]] = defaultdict(list)
    for task in tasks:
        make, lengths = TABLES[task]
        for rows in lengths:
            rng, results, known = np.random.default_rng([seed, rows]), [], None
            for _ in range(logs):
                world = make(rng)
                if known is None or world is not known[0]:
                    known = world, world.truth()
                results.append(measure_world(*known, rows, rng, draws, bounded))
            print_rows(task, rows, results)
            pooled[task] += [result for log in results for result in log.values()]
    print_probabilities(pooled)


def features(
    tasks: tuple[str, ...] = ("shop", *CONTROLS), rows: int = 5_000, logs: int = 200, seed: int = 0
) -> None:
    """Coverage with features, in percent.

    Args:
        tasks: The tasks to simulate.
        rows: The length of each log.
        logs: Simulated logs per row of the table.
        seed: Seed of the logs.
    """
    print_heading("Task", "Rows", "Policy", *_HEADINGS.values())
    pooled = {}
    for task in tasks:
        rng = np.random.default_rng([seed, rows])
        if task == "shop":
            shop = worlds.shop()
            # The first stays in the logged region, and the second leaves it.
            shop = shop._replace(
                policies={name: shop.policies[name] for name in ("up to 8", "up to 12")}
            )
            results = [
                measure_world(shop, shop.truth(), rows, rng, features=True) for _ in range(logs)
            ]
        else:
            control = CONTROLS[task]()
            rules = control.policies | {"logger": control.logger}
            values = {name: control.value(rule) for name, rule in rules.items()}
            results = [measure_control(control, values, rows, rng) for _ in range(logs)]
        print_rows(task, rows, results)
        pooled[task] = [result for log in results for result in log.values()]
    print_probabilities(pooled)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # fits that warn count like the others
    tyro.extras.subcommand_cli_from_dict({"tables": tables, "features": features})

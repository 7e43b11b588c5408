"""The optimistic agent without each of its parts, for docs/results/exploration.md."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from script_support import figure, run_script, table

import ecppo
from ecppo.agents.optimism import agent, lessons, novelty, scout, visits

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "docs/exploration/ablation.json"
SERPENT = "sparse_tasks:Serpent"
TASKS: dict[str, dict[str, Any]] = {
    "DeepSea 20": {"env": "DeepSea-bsuite", "env_args": {"size": 20}},
    "Decoy": {"env": SERPENT, "env_args": {"decoy": 0.1}},
    "Television": {"env": SERPENT, "env_args": {"television": True}},
}
# Only for the parts that the tasks above can do without.
FURTHER: dict[str, dict[str, Any]] = {
    "DeepSea 30": {"env": "DeepSea-bsuite", "env_args": {"size": 30}, "steps": 2e6},
    "MountainCar": {"env": "MountainCar-v0"},
    "Continuous": {"env": "MountainCarContinuous-v0"},
    "MetaMaze": {"env": "MetaMaze-misc"},
}
SOLVED = 0.9


def _by_the_critics_spread() -> Any:
    """First visits count as before, but by the heads' standard deviation."""
    draw_lessons, novelty_along = agent.Optimistic._draw_lessons, agent.Optimistic._novelty_along
    spreads = []

    def noting(*arguments: Any) -> Any:
        spreads.append(arguments[-2].following.heads.std(axis=-1))
        return draw_lessons(*arguments)

    def replacing(*arguments: Any) -> Any:
        search, errors = novelty_along(*arguments)
        return search, spreads.pop() * (errors > 0)

    return mock.patch.multiple(agent.Optimistic, _draw_lessons=noting, _novelty_along=replacing)


CHANGES: dict[str, Any] = {
    "none": contextlib.nullcontext(),
    "the critics' spread as novelty": _by_the_critics_spread(),
    "every visit counts": mock.patch.object(
        visits.Visits, "along", lambda self, cells, ends: (self, jnp.ones_like(ends))
    ),
    "noise is not hidden": mock.patch.object(
        novelty, "visible_features", lambda sums: jnp.ones(sums.xy.shape[1], bool)
    ),
    "no imitation": mock.patch.object(agent, "_IMITATION_RATE", 0.0),
    "lessons are not kept": mock.patch.object(
        lessons.Lessons, "worn", lambda self, due: self._replace(sizes=0 * self.sizes)
    ),
    "the bar is the value": mock.patch.object(
        agent, "bars", lambda carried, trajectory, values, gamma: (carried, values)
    ),
    "scouts do not repeat a find": mock.patch.object(scout, "_REPEAT", 0.0),
}


def mean_returns(task: str, change: str, seeds: int) -> list[list[float]]:
    """Each seed's over the whole run, and over its last tenth. `train` would reuse a program."""
    with CHANGES[change]:
        pure = ecppo.make(agent="optimistic", **(TASKS | FURTHER)[task])

        @jax.jit
        def run(key: jax.Array) -> jax.Array:
            def update(state: Any, _: None) -> tuple[Any, jax.Array]:
                state, metrics = pure.update(state)
                return state, metrics["last_return"]

            return jax.lax.scan(update, pure.init(key), length=pure.config.updates)[1]

        curves = np.array([run(jax.random.key(200 + seed)) for seed in range(seeds)], np.float64)
    return np.round(
        [curves.mean(axis=1), curves[:, -curves.shape[1] // 10 :].mean(axis=1)], 3
    ).tolist()


def main(seeds: int = 5) -> None:
    """Run what the stored results lack. Print the mean return of the whole run, and at its end.

    Args:
        seeds: For each task and change.
    """
    sys.path.insert(0, str(ROOT / "examples/exploration"))
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}

    def cell(task: str, change: str) -> str:
        own = results.setdefault(change, {})
        if task not in own:
            own[task] = mean_returns(task, change, seeds)
            RESULTS.write_text(json.dumps(results) + "\n")
        return "; ".join(figure(round(mean, 2) + 0) for mean in np.mean(own[task], axis=1))

    print(table(["Change", *TASKS], [[c, *(cell(task, c) for task in TASKS)] for c in CHANGES]))
    harmless = [c for c in CHANGES if all(min(results[c][task][1]) > SOLVED for task in TASKS)]
    print()
    print(table(["Change", *FURTHER], [[c, *(cell(t, c) for t in FURTHER)] for c in harmless]))


if __name__ == "__main__":
    sys.exit(run_script(main))

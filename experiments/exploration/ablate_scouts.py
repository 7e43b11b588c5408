"""The optimistic agent without each of its parts, for docs/results/exploration.md."""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from script_support import figure, run_script, table

import ecppo
from ecppo.agents.optimism import agent, history, novelty, paths, search, visits

RESULTS = Path(__file__).with_name("ablation.json")
SERPENT = "sparse_tasks:Serpent"
CONTINUOUS = {"steps": 4e5, "epochs": 10, "minibatches": 16, "entropy_weight": 0.003}
TASKS: dict[str, dict[str, Any]] = {
    "DeepSea 20": {"env": "DeepSea-bsuite", "env_args": {"size": 20}},
    "Decoy": {"env": SERPENT, "env_args": {"decoy": 0.1}},
    "Television": {"env": SERPENT, "env_args": {"television": True}},
    "Hanoi": {"env": "quests:Hanoi", "action_mask": True},
    "Switchback": {"env": "quests:Switchback", **CONTINUOUS},
    "Sensors": {"env": "quests:Sensors", **CONTINUOUS},
    "MountainCarContinuous": {"env": "MountainCarContinuous-v0", **CONTINUOUS},
    "Pendulum": {"env": "Pendulum-v1", **CONTINUOUS},
}


def _with_novelty(changed: Callable[[jax.Array, jax.Array], jax.Array]) -> Any:
    """`changed` gets both measures of novelty, and the standard deviation of the critics."""
    advantages, novelty_along = agent.Optimistic._advantages, agent.Optimistic._novelty_along
    spreads = []

    def noting(*arguments: Any) -> Any:
        spreads.append(arguments[-2].following.heads.std(axis=-1))
        return advantages(*arguments)

    def replacing(*arguments: Any) -> Any:
        after, measures = novelty_along(*arguments)
        return after, changed(measures, spreads.pop())

    return mock.patch.multiple(agent.Optimistic, _advantages=noting, _novelty_along=replacing)


def _every_visit_first() -> Any:
    along = visits.Visits.along
    return mock.patch.object(
        visits.Visits, "along", lambda *given: (along(*given)[0], jnp.ones_like(given[-1]))
    )


# Each with the tasks on which it should matter most.
CHANGES: dict[str, tuple[Any, list[str]]] = {
    "none": (contextlib.nullcontext(), []),
    "the critics' spread as novelty": (
        _with_novelty(lambda both, spread: spread * (both[1:] > 0)),
        ["DeepSea 20"],
    ),
    "no counts": (_with_novelty(lambda both, _: both[:1]), ["DeepSea 20", "Hanoi"]),
    "only counts": (_with_novelty(lambda both, _: both[1:]), ["Switchback", "Sensors"]),
    "every visit is rewarded": (_every_visit_first(), ["Decoy"]),
    "noise is not hidden": (
        mock.patch.object(
            novelty, "visible_features", lambda sums: jnp.ones(sums.xy.shape[1], bool)
        ),
        ["Television"],
    ),
    "the share is at most a quarter": (
        mock.patch.object(search, "_EVEN_WITHOUT_SIGNAL", search._EVEN_WHEN_STUCK),
        ["Hanoi"],
    ),
    "the baseline is the value": (
        mock.patch.object(agent, "baselines", lambda carried, _, values, gamma: (carried, values)),
        ["MountainCarContinuous", "Pendulum"],
    ),
    "paths begin with their rollout": (mock.patch.object(history, "_MOST_BYTES", 0), ["Hanoi"]),
    "paths are not kept": (
        mock.patch.object(
            paths.Paths, "decayed", lambda self, _: self._replace(advantages=0 * self.advantages)
        ),
        ["Hanoi"],
    ),
    "no imitation": (mock.patch.object(agent, "_IMITATION_RATE", 0.0), ["Decoy"]),
    "no rollback": (
        mock.patch.object(agent, "_rolled_back", lambda before, after, *_: after.params),
        ["Hanoi"],
    ),
}


def mean_returns(task: str, change: str, seeds: int) -> list[list[float]]:
    """Each seed's over the whole run, and over its last tenth. `train` would reuse a program."""
    with CHANGES[change][0]:
        pure = ecppo.make(agent="optimistic", **TASKS[task])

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
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}

    def cell(task: str, change: str) -> str:
        own = results.setdefault(change, {})
        if task not in own:
            own[task] = mean_returns(task, change, seeds)
            RESULTS.write_text(json.dumps(results) + "\n")
        return "; ".join(figure(round(mean, 2) + 0) for mean in np.mean(own[task], axis=1))

    rows = [
        [change, task, cell(task, change), cell(task, "none")]
        for change, (_, tasks) in CHANGES.items()
        for task in tasks
    ]
    print(table(["Change", "Task", "With the change", "Without it"], rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

"""Keeps the new seeds of a study that an earlier release began comparable with its old ones."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ecppo.config.settings import INCIDENTAL, Config

_NEVER_DEFAULTS = {"agent", "env", "env_args", "env_params", "preset", "init", "optimism"}
_FITTED_TO_BUDGET = (
    *("num_envs", "rollout_steps", "minibatches", "epochs", "learning_rate", "gae_lambda"),
    *("recompute_advantages", "layer_norm"),
)


def stored_defaults(stored: Mapping[str, Any], named: Iterable[str]) -> dict[str, Any]:
    """Return the `stored` settings that may have been defaults, which the `named` ones were not."""
    given = {*named, *INCIDENTAL, *_NEVER_DEFAULTS}
    return {n: value for n, value in stored.items() if n not in given and ":" not in str(value)}


def recipe_of_0_3(config: Config, on_budget: Callable[[int], Config]) -> dict[str, Any]:
    """Return what release 0.3 gave a cell. Its recipes knew neither the budget nor few actions.

    `on_budget` gives today's settings of the cell for another number of steps.
    """
    if not hasattr(config, "epochs") or config.preset is not None:
        return {}
    # No update shrinks in a budget that holds a hundred of the largest.
    unfitted = vars(on_budget(max(config.steps, 100 * 128 * max(config.num_envs, 64))))
    recipe = {name: unfitted[name] for name in _FITTED_TO_BUDGET if name in unfitted}
    if unfitted.get("recipe") == "continuous" and unfitted["memory"] is None:
        minibatches = math.gcd(16, recipe["num_envs"] * recipe["rollout_steps"])
        recipe |= {"epochs": 10, "minibatches": minibatches, "entropy_weight": 0.003}
    return recipe


def time_limits_of_study(
    config: Config, requested: Mapping[str, Any], cells: Iterable[Any]
) -> dict[str, Any]:
    """Keep the default of an environment's stored `cells`: format 2 bootstrapped any factory's."""
    if ":" in config.env and requested.get("time_limits") is None:
        for cell in cells:
            is_default = "time_limits" not in cell.agent_settings
            if is_default and cell.settings["preset"] == config.preset:
                return {"time_limits": cell.settings["time_limits"]}
    return {}


def search_record(config: Config, metrics: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Say how a run explored. Under release 0.2's gate, its first update had no imitation."""
    if "imitation" not in metrics or not hasattr(config, "optimism"):
        return {}
    began_with_gate = np.isnan(metrics["imitation"][:, 0]).all()
    return {"search": "the gate, then scouts" if began_with_gate else "scouts"}


def mixed_searches(cells: Iterable[Any]) -> list[str]:
    """Describe each agent whose stored cells, which a report pools, mix the gate with scouts."""
    searches: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.settings.get("optimism") is not None:
            for search in sorted({record.get("search", "the gate") for record in cell.records}):
                searches[cell.agent][search].append(cell.env)
    return [
        f"The seeds of {agent} mix release 0.2's gate with today's scouts. They searched with "
        + "; ".join(f"{search} on {', '.join(envs)}" for search, envs in seen.items())
        + "."
        for agent, seen in searches.items()
        if seen.keys() not in ({"the gate"}, {"scouts"})
    ]

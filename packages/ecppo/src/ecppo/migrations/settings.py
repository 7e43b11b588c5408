"""Settings as releases up to 0.3 stored them: one flat table for all agents."""

import json
from collections.abc import Mapping
from typing import Any

from ecppo.agents.registry import DEFAULT_AGENT, PAPER_AGENTS, entry_for
from ecppo.config.declaration import declared
from ecppo.config.settings import Config
from ecppo.envs.names import canonical_name

# What release 0.1 did, where a later one has another default.
_AS_IN_0_1: dict[str, Any] = {
    "scale_actions": False,
    "one_hot_parts": False,
    "keep_sparse": False,
    "value_clip": True,
    "scale_values": False,
    "learning_rate": 0.005,
}
# Every release stored these, so a file that lacks one is damaged.
_ALWAYS_STORED = (
    *("env", "env_args", "env_params", "time_limits", "agent", "steps", "preset", "num_envs"),
    *("rollout_steps", "gamma", "clip", "hidden", "activation", "network", "critic", "schedule"),
    *("phi_low", "phi_high", "phi_slope", "phi_midpoint", "ensemble_size", "prior_scale"),
    *("laplace_draws", "laplace_prior_scale", "normalize_observations", "normalize_rewards"),
)


def settings_of_0_3(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the settings that the agent has, and fill in newer ones with their former behaviour.

    Raises:
        KeyError: If one is lost.
    """
    recipe = "auto" if stored.get("defaults") == "0.3" else "none"
    old = _AS_IN_0_1 | {"epsilon_decay": "linear", **stored, "recipe": recipe}
    old |= {name: stored[name] for name in _ALWAYS_STORED}
    is_own = ":" in old["agent"]  # Its class may be any, and is not to be imported here.
    known = declared(Config if is_own else entry_for(old).kind.Settings)
    values = {name: old.get(name, each.default) for name, each in known.items()}
    values = json.loads(json.dumps(values))  # As a file holds them: a default's tuple is a list.
    return old | values if is_own else values


def defaults_of_study(started_in_format: int, requested: Mapping[str, Any]) -> dict[str, Any]:
    """Give the defaults that a new cell needs to be comparable with an old study's others."""
    defaults: dict[str, Any] = {"recipe": "none"} if started_in_format <= 2 else {}
    if started_in_format == 1 and requested.get("agent", DEFAULT_AGENT) in PAPER_AGENTS:
        defaults |= _AS_IN_0_1
        if canonical_name(requested["env"]) == "PointRobot-misc" and not requested.get("preset"):
            defaults["time_limits"] = "bootstrap"
    return defaults

"""What the agents and the paper preset stand for.

PPO's defaults in `settings.py` are the supplement's Table 1, and the budgets those of its Figure 3.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from ecppo.config.settings import Config, FilledConfig
from ecppo.errors import UsageError, suggest

DEFAULT_STEPS = 1_000_000

# Each agent's values for the settings that are None. An agent of a user's own has those of ppo.
AGENTS: dict[str, dict[str, Any]] = {
    "ppo": {"critic": "point", "schedule": "constant"},
    "ensemble": {"critic": "ensemble", "schedule": "sigmoid"},
    "laplace": {"critic": "laplace", "schedule": "sigmoid"},
    "optimistic": {
        "critic": "ensemble",
        "schedule": "constant",
        "learning_rate": 0.003,
        "optimism": 10.0,
        "value_clip": False,
        "normalize_observations": True,
        "keep_sparse": True,
    },
    "pqn": {
        "critic": "point",
        "schedule": "constant",
        "learning_rate": 0.0015,
        "value_clip": False,
        "normalize_observations": True,
        "keep_sparse": True,
    },
}

# For settings whose declared defaults are PPO's.
_PQN = {
    "num_envs": 128,
    "rollout_steps": 32,
    "minibatches": 16,
    "epochs": 2,
    "gae_lambda": 0.8,
    "epsilon_decay": "geometric",
    "max_grad_norm": 10.0,
    "layer_norm": True,
    "hidden": (128, 128),
}

PAPER_BATCH_SIZE = 8192
PAPER_UPDATES = {
    "Catch-bsuite": 50,
    "UmbrellaChain-bsuite": 50,
    "GaussianBandit-misc": 50,
    "FourRooms-misc": 100,
    "CartPole-v1": 200,
    "DiscountingChain-bsuite": 200,
    "Pong-misc": 400,
    "Acrobot-v1": 1220,
    "MountainCar-v0": 1220,
    "Asterix-MinAtar": 1220,
    "Breakout-MinAtar": 1220,
    "Freeway-MinAtar": 1220,
    "SpaceInvaders-MinAtar": 1220,
    "DeepSea-bsuite": 1220,
    "MNISTBandit-bsuite": 1220,
    "MetaMaze-misc": 1220,
    "BernoulliBandit-misc": 1220,
}
_PAPER_ENV_ARGS: dict[str, dict[str, Any]] = {
    "DeepSea-bsuite": {"size": 15},
    "MNISTBandit-bsuite": {"signed_pixels": True},
}
_PAPER_ENV_PARAMS = {"DeepSea-bsuite": {"randomize_actions": False}}

# gymnax reports these tasks' natural end as a truncation.
_LIMIT_IS_THE_END = {
    "DiscountingChain-bsuite",
    "BernoulliBandit-misc",
    "GaussianBandit-misc",
    "Freeway-MinAtar",
    "MetaMaze-misc",
    "PointRobot-misc",
}


def own_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the agent that differ from the declared ones."""
    if settings.get("agent") != "pqn":
        return {}
    return _PQN | ({"hidden": ()} if settings.get("network") == "cnn" else {})


def fill_in(config: Config) -> FilledConfig:
    """Replace each None that the agent or the preset decides. Explicit settings always win."""
    if config.agent not in AGENTS and ":" not in config.agent:
        remedy = suggest(config.agent, [*AGENTS, "module:name"])
        raise UsageError(f"agent {config.agent!r} is unknown. {remedy}")
    paper = config.preset == "paper"
    if config.network == "cnn":  # Images stay bytes, which the encoder scales.
        config = _with_defaults(config, {"normalize_observations": False})
        if config.agent == "pqn":  # Heads that share an encoder cost little.
            config = _with_defaults(config, {"critic": "ensemble"})
    config = _with_defaults(config, AGENTS.get(config.agent, AGENTS["ppo"]))
    config = _with_defaults(config, {"value_clip": paper})
    if config.value_clip or config.normalize_rewards:
        config = _with_defaults(config, {"scale_values": False})
    paper_env = config.env if paper else ""
    # Silent units and fixed noise give Laplace's draws a spread that no visit removes.
    is_laplace, searches = config.critic == "laplace", config.optimism is not None
    defaults = {
        "defaults": "0.2" if paper else "0.3",
        "activation": "leaky_relu" if is_laplace and (paper or searches) else "relu",
        "learning_rate": 0.005,
        "laplace_redraw": is_laplace and searches,
        "time_limits": "terminal" if paper or config.env in _LIMIT_IS_THE_END else "bootstrap",
        "scale_actions": not paper,
        "one_hot_parts": config.network in (None, "cnn"),  # A user's network may embed them.
        "scale_values": searches or not paper,
        "normalize_observations": False,
        "keep_sparse": False,
    }
    filled = dataclasses.replace(
        _with_defaults(config, defaults),
        steps=_default_steps(config) if config.steps is None else config.steps,
        env_args=_PAPER_ENV_ARGS.get(paper_env, {}) | config.env_args,
        env_params=_PAPER_ENV_PARAMS.get(paper_env, {}) | config.env_params,
    )
    return cast(FilledConfig, filled)


def _with_defaults(config: Config, defaults: dict[str, Any]) -> Config:
    unset = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    return dataclasses.replace(config, **unset)


def _default_steps(config: Config) -> int:
    if config.preset is None:
        return DEFAULT_STEPS
    if config.env not in PAPER_UPDATES:
        raise UsageError(f"the paper has no budget for {config.env}; set steps as well.")
    return PAPER_UPDATES[config.env] * PAPER_BATCH_SIZE

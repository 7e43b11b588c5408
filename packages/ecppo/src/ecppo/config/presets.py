"""What the agents and the paper preset stand for."""

import dataclasses
from typing import Any

from ecppo.config.settings import Config
from ecppo.errors import UsageError

DEFAULT_STEPS = 1_000_000

# agent: (critic, schedule)
AGENTS = {
    "ppo": ("point", "constant"),
    "ensemble": ("ensemble", "sigmoid"),
    "laplace": ("laplace", "sigmoid"),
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
}


def fill_in(config: Config) -> Config:
    """Replace each None that the agent or the preset decides. Explicit settings always win."""
    paper = config.preset == "paper"
    default_critic, default_schedule = AGENTS[config.agent]
    critic = config.critic or default_critic
    ends_at_limit = paper or config.env in _LIMIT_IS_THE_END
    paper_env = config.env if paper else ""
    return dataclasses.replace(
        config,
        critic=critic,
        schedule=config.schedule or default_schedule,
        steps=_default_steps(config) if config.steps is None else config.steps,
        activation=config.activation or ("leaky_relu" if paper and critic == "laplace" else "relu"),
        time_limits=config.time_limits or ("terminal" if ends_at_limit else "bootstrap"),
        env_args=_PAPER_ENV_ARGS.get(paper_env, {}) | config.env_args,
        env_params=_PAPER_ENV_PARAMS.get(paper_env, {}) | config.env_params,
    )


def _default_steps(config: Config) -> int:
    if config.preset is None:
        return DEFAULT_STEPS
    if config.env not in PAPER_UPDATES:
        raise UsageError(f"the paper has no budget for {config.env}; set steps as well.")
    return PAPER_UPDATES[config.env] * PAPER_BATCH_SIZE

"""This module holds the paper preset, with Figure 3's budgets, and facts about gymnax's tasks."""

from typing import Any

DEFAULT_STEPS = 1_000_000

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


def time_limits_of(env: str) -> str:
    return "terminal" if env in _LIMIT_IS_THE_END else "bootstrap"


def paper_settings(env: str) -> dict[str, Any]:
    budget = {"steps": PAPER_UPDATES[env] * PAPER_BATCH_SIZE} if env in PAPER_UPDATES else {}
    return budget | {
        "time_limits": "terminal",
        "scale_actions": False,
        "env_args": dict(_PAPER_ENV_ARGS.get(env, {})),
        "env_params": dict(_PAPER_ENV_PARAMS.get(env, {})),
    }

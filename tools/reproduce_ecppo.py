"""Run the ECPPO study of the paper, with controls. Run it again to continue or to add seeds."""

import shlex
import sys
from pathlib import Path
from typing import Any, Literal

import jax
from script_support import report_failures, run_script

import ecppo

PAPER_SEEDS = 20
STEPS_PER_UPDATE = 8192
MNIST = "MNISTBandit-bsuite"
# The paper's budgets. Cheap ones come first, so that a study cut short has the most cells.
UPDATES = {
    "Catch-bsuite": 50,
    "UmbrellaChain-bsuite": 50,
    "GaussianBandit-misc": 50,
    "FourRooms-misc": 100,
    "CartPole-v1": 200,
    "DiscountingChain-bsuite": 200,
    "Pong-misc": 400,
    "MountainCar-v0": 1220,
    "BernoulliBandit-misc": 1220,
    "MetaMaze-misc": 1220,
    "DeepSea-bsuite": 1220,
    "Acrobot-v1": 1220,
    "Breakout-MinAtar": 1220,
    "SpaceInvaders-MinAtar": 1220,
    "Asterix-MinAtar": 1220,
    "Freeway-MinAtar": 1220,
    MNIST: 1220,
}
SHORT = [env for env, updates in UPDATES.items() if updates <= 200]
LONG = [env for env in UPDATES if env not in (*SHORT, MNIST)]
# Returns here are in the hundreds, so a value clip of 0.2 slows the critic most.
LARGE_VALUES = ["MountainCar-v0", "Acrobot-v1"]
AGENTS: dict[str, dict[str, Any]] = {
    "ppo-c0.1": {},
    "ppo-c0.2": {},
    "ppo-c0.4": {},
    "ensemble": {},
    "laplace": {},
    # Five critics without adaptive clipping. Traced bounds reuse the ensemble's compilation.
    "ensemble-phi1": {
        "agent": "ensemble",
        "phi_low": 1.0,
        "phi_high": 1.0,
        "envs": [*SHORT, "Acrobot-v1"],
    },
    # The published Laplace runs differ from the others in their activation too.
    "ppo-leaky": {"agent": "ppo", "activation": "leaky_relu", "envs": ["MetaMaze-misc"]},
    "laplace-relu": {"agent": "laplace", "activation": "relu", "envs": ["MetaMaze-misc"]},
    "ppo-no-value-clip": {"agent": "ppo", "value_clip": False, "envs": LARGE_VALUES},
    "ensemble-no-value-clip": {"agent": "ensemble", "value_clip": False, "envs": LARGE_VALUES},
    # With its own defaults, on the same tasks and budgets.
    "optimistic": {"preset": None},
    # What its search costs where rewards are dense.
    "optimistic-no-search": {
        "agent": "optimistic",
        "preset": None,
        "optimism": 0.0,
        "envs": ["MetaMaze-misc", "Asterix-MinAtar"],
    },
}
# profile: seeds on each of its environments
PROFILES = {
    "paper": dict.fromkeys(UPDATES, PAPER_SEEDS),
    "complete": dict.fromkeys(SHORT, PAPER_SEEDS) | dict.fromkeys(LONG, 10) | {MNIST: 3},
    "laptop": dict.fromkeys(SHORT, PAPER_SEEDS) | dict.fromkeys(LONG, 3) | {"Acrobot-v1": 10},
    "quick": dict.fromkeys(["Catch-bsuite", "UmbrellaChain-bsuite"], 3),
}


def paper_plan(profile: str, mnist_dir: Path | None = None) -> dict[str, Any]:
    """An environment outside the profile gets the profile's smallest number of seeds."""
    counts = PROFILES[profile]
    tables: dict[str, dict[str, Any]] = {
        env: {"seeds": counts.get(env, min(counts.values())), "steps": updates * STEPS_PER_UPDATE}
        for env, updates in UPDATES.items()
    }
    # The preset says the same, but one agent runs without it.
    tables["DeepSea-bsuite"] |= {
        "env_args": {"size": 15},
        "env_params": {"randomize_actions": False},
    }
    tables[MNIST]["env_args"] = {"signed_pixels": True}
    if mnist_dir is not None:
        tables[MNIST]["env_args"]["data_dir"] = mnist_dir.expanduser().absolute()
    return {"preset": "paper", "keep_policies": False, "envs": tables, "agents": AGENTS}


def main(
    profile: Literal["paper", "complete", "laptop", "quick"] = "paper",
    out: Path = Path("studies/paper"),
    envs: tuple[str, ...] = (),
    agents: tuple[str, ...] = (),
    seeds: int | None = None,
    workers: int | None = None,
    mnist_dir: Path | None = None,
    scheduler: str | None = None,
    block: int | None = None,
) -> int:
    """Run the ECPPO study of the paper, with controls, at the paper's budgets.

    Args:
        profile: paper has 20 seeds everywhere; complete has at least 10, and 3 on MNIST; laptop
            has 3 to 20 and no MNIST; quick has 3 seeds on two short environments.
        out: The study's folder. Seeds that it already holds are skipped.
        envs: Only these environments, in this order.
        agents: Only these agents.
        seeds: Seeds per cell, in place of the profile's.
        workers: Local worker processes, by default one per core.
        mnist_dir: The folder with MNIST's training files, which are otherwise downloaded.
        scheduler: The address of a Dask scheduler.
        block: Seeds per run: by default 1, or a whole cell on a local GPU.
    """
    if scheduler is not None:
        jax.config.update("jax_platforms", "cpu")  # The GPU is the workers'.
    overrides: dict[str, Any] = {} if seeds is None else {"seeds": seeds}
    failures = ecppo.run_study(
        paper_plan(profile, mnist_dir),
        out,
        envs=envs or list(PROFILES[profile]),
        agents=agents,
        workers=workers,
        scheduler=scheduler,
        block=block,
        **overrides,
    )
    print(f"Draw the report with: ecppo report {shlex.quote(str(out))}")
    return report_failures(failures)


if __name__ == "__main__":
    sys.exit(run_script(main))

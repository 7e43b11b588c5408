"""Run the ECPPO study of the paper, with controls. Run it again to continue or to add seeds."""

import sys
from pathlib import Path
from typing import Any, Literal

from ecppo.study.plan import Cell, make_plan, select
from ecppo.study.runner import run_study
from ecppo.study.scripts import conclude, run_tool

PAPER_SEEDS = 20
MNIST = "MNISTBandit-bsuite"
SHORT = [
    "Catch-bsuite",
    "UmbrellaChain-bsuite",
    "GaussianBandit-misc",
    "FourRooms-misc",
    "CartPole-v1",
    "DiscountingChain-bsuite",
]
# Cheap ones first, so that a study cut short has the most cells.
LONG = [
    "Pong-misc",
    "MountainCar-v0",
    "BernoulliBandit-misc",
    "MetaMaze-misc",
    "DeepSea-bsuite",
    "Acrobot-v1",
    "Breakout-MinAtar",
    "SpaceInvaders-MinAtar",
    "Asterix-MinAtar",
    "Freeway-MinAtar",
]
AGENTS: dict[str, dict[str, Any]] = {
    "ppo-c0.1": {},
    "ppo-c0.2": {},
    "ppo-c0.4": {},
    "ensemble": {},
    "laplace": {},
    # Five critics without adaptive clipping. As rates, these reuse the ensemble's compilation.
    "ensemble-phi1": {
        "agent": "ensemble",
        "phi_low": 1.0,
        "phi_high": 1.0,
        "envs": [*SHORT, "Acrobot-v1"],
    },
    # The published Laplace runs differ from the others in their activation too.
    "ppo-leaky": {"agent": "ppo", "activation": "leaky_relu", "envs": ["MetaMaze-misc"]},
    "laplace-relu": {"agent": "laplace", "activation": "relu", "envs": ["MetaMaze-misc"]},
}
# profile: seeds on each of its environments
PROFILES = {
    "paper": dict.fromkeys([*SHORT, *LONG, MNIST], PAPER_SEEDS),
    "laptop": dict.fromkeys(SHORT, PAPER_SEEDS) | dict.fromkeys(LONG, 3) | {"Acrobot-v1": 10},
    "quick": dict.fromkeys(["Catch-bsuite", "UmbrellaChain-bsuite"], 3),
}


def paper_plan(
    profile: str,
    envs: tuple[str, ...] = (),
    agents: tuple[str, ...] = (),
    seeds: int | None = None,
    mnist_dir: Path | None = None,
) -> list[Cell]:
    """An environment outside the profile gets the profile's smallest number of seeds."""
    counts = PROFILES[profile]
    tables: dict[str, dict[str, Any]] = {
        env: {"seeds": counts.get(env, min(counts.values()))} for env in PROFILES["paper"]
    }
    if mnist_dir is not None:
        tables[MNIST]["env_args"] = {"data_dir": mnist_dir.expanduser().absolute()}
    plan = {"preset": "paper", "envs": tables, "agents": AGENTS}
    cells = make_plan(plan, None if seeds is None else {"seeds": seeds})
    return select(cells, envs or counts, agents)


def main(
    profile: Literal["paper", "laptop", "quick"] = "paper",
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
        profile: paper has 20 seeds everywhere; laptop has 3 to 20 and no MNIST; quick has 3 seeds
            on two short environments.
        out: The study's folder. Seeds that it already holds are skipped.
        envs: Only these environments, in this order.
        agents: Only these agents.
        seeds: Seeds per cell, in place of the profile's.
        workers: Local worker processes, by default one per core.
        mnist_dir: The folder with MNIST's training files, which are otherwise downloaded.
        scheduler: The address of a Dask scheduler.
        block: Seeds per run: by default 1, or a whole cell on a local GPU.
    """
    cells = paper_plan(profile, envs, agents, seeds, mnist_dir)
    return conclude(run_study(cells, out, workers=workers, scheduler=scheduler, block=block), out)


if __name__ == "__main__":
    sys.exit(run_tool(main))

"""Greedy returns on small budgets, with no flags but the agent and the budget."""

import importlib
import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from ablations import ABLATIONS
from script_support import figure, run_script, table
from simulators import motor, reactor

import ecppo

RETURNS = Path(__file__).parent / "returns"
# Seeds below this one were tuned on.
FIRST_SEED = 100
EPISODES, CURVE_POINTS, CURVE_EPISODES = 20, 10, 3
SHOP = runpy.run_path(str(Path(__file__).parents[2] / "examples/fallback.py"))["Shop"]


def deep_sea(size: int, episodes: int) -> dict[str, Any]:
    return {"env": "DeepSea-bsuite", "env_args": {"size": size}, "steps": size * episodes}


TASKS: dict[str, dict[str, Any]] = {
    **{
        name: {"env": f"gymnasium:{name}-v5", "steps": 100_000}
        for name in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid")
    },
    "Hopper-50k": {"env": "gymnasium:Hopper-v5", "steps": 50_000},
    "Pendulum": {"env": "gymnasium:Pendulum-v1", "steps": 5_000},
    "Shop": {"env": SHOP, "steps": 20_000},
    "MountainCarContinuous": {"env": "gymnasium:MountainCarContinuous-v0", "steps": 20_000},
    "Swingup": {"env": "envpool:CartpoleSwingupSparse-v1", "steps": 100_000},
    "LunarLander": {"env": "gymnasium:LunarLander-v3", "steps": 60_000},
    "LunarLander-50k": {"env": "gymnasium:LunarLander-v3", "steps": 50_000},
    "MountainCar": {"env": "gymnasium:MountainCar-v0", "steps": 30_000},
    "CartPole": {"env": "gymnasium:CartPole-v1", "steps": 20_000},
    "DeepSea-20": deep_sea(20, 500),
    "DeepSea-30": deep_sea(30, 1000),
    "DeepSea-50": deep_sea(50, 3000),
    # Nothing was tuned on these, nor on Humanoid.
    "FingerSpin": {"env": "envpool:FingerSpin-v1", "steps": 50_000},
    "ReacherEasy": {"env": "envpool:ReacherEasy-v1", "steps": 50_000},
    "Acrobot": {"env": "gymnasium:Acrobot-v1", "steps": 20_000},
    "Taxi": {"env": "gymnasium:Taxi-v4", "steps": 30_000},
    "Reactor": {"env": reactor, "steps": 5000},
    "Motor": {"env": motor, "steps": 5000},
}
WITH_CURVES = ("Hopper", "Walker2d", "LunarLander")


def measure_peer(task: str, seed: int) -> dict[str, Any]:
    """Train Stable-Baselines3's SAC, at its defaults, on one of the simulators."""
    make, started = TASKS[task]["env"], time.process_time()
    peer = importlib.import_module("stable_baselines3").SAC("MlpPolicy", make(), seed=seed)
    peer.learn(TASKS[task]["steps"])
    seconds = round(time.process_time() - started)
    played = ecppo.evaluate(
        lambda seen: peer.predict(seen, deterministic=True)[0], make, episodes=EPISODES
    )
    return {"return": round(played.mean, 3), "processor_seconds": seconds, "curve": []}


def measure(task: str, agent: str, seed: int) -> dict[str, Any]:
    if agent == "sb3":
        return measure_peer(task, seed)
    settings: dict[str, Any] = {"seed": seed, **TASKS[task]}
    settings |= ABLATIONS.get(agent, {"agent": agent})
    spacing, curve = settings["steps"] / CURVE_POINTS, list[tuple[int, float]]()

    def play(result: ecppo.Result, episodes: int) -> float:
        # Named anew, so that it takes no turns with training on one instance.
        where: dict[str, Any] = {name: settings.get(name) for name in ("env", "env_args")}
        played = ecppo.evaluate(
            result.policy(), **where, episodes=episodes, num_envs=episodes, greedy=True
        )
        return round(played.mean, 3)

    def add_point(result: ecppo.Result) -> None:
        steps = result.updates_done * result.config.batch_size
        if (len(curve) + 1) * spacing <= steps < settings["steps"] - spacing / 2:
            curve.append((steps, play(result, CURVE_EPISODES)))

    has_curve, started = task in WITH_CURVES and agent not in ABLATIONS, time.process_time()
    result = ecppo.train(progress=False, callback=add_point if has_curve else None, **settings)
    seconds = round(time.process_time() - started)
    return {"return": play(result, EPISODES), "processor_seconds": seconds, "curve": curve}


def stored(task: str, agent: str) -> dict[str, Any]:
    """Return what was measured so far, by seed."""
    path = RETURNS / task / f"{agent}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def main(tasks: tuple[str, ...] = (), agents: tuple[str, ...] = (), seeds: int = 3) -> None:
    """Train the seeds that `returns/` lacks, and print all that it holds.

    Args:
        tasks: Names in TASKS.
        agents: Built-in agents, names in ABLATIONS, or sb3.
        seeds: How many each pair is to have.
    """
    for task, agent in ((task, agent) for task in tasks for agent in agents):
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            if str(seed) not in (runs := stored(task, agent)):
                runs[str(seed)] = measure(task, agent, seed)
                (RETURNS / task).mkdir(parents=True, exist_ok=True)
                (RETURNS / task / f"{agent}.json").write_text(json.dumps(runs) + "\n")
    rows = []
    for path in sorted(RETURNS.glob("*/*.json")):
        returns = [run["return"] for run in stored(path.parent.name, path.stem).values()]
        each = " ".join(map(figure, returns))
        rows.append([path.parent.name, path.stem, figure(float(np.mean(returns))), each])
    print(table(["Task", "Agent", "Mean", "Seeds"], rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

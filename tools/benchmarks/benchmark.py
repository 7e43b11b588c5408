"""Training speed on a CPU, beside rejax, RLtools and Stable-Baselines3.

Needs Linux, an idle machine with two cores or more, and the `bench` group.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

import benchmark_rltools as rltools
import tyro

SEEDS = 4
AGENTS = ("ppo", "ensemble", "laplace")
Env = Literal["CartPole-v1", "Breakout-MinAtar", "Pong-misc"]
Part = Literal[
    "rejax",
    "cores",
    "rltools",
    "torsos",
    "norm",
    "pqn",
    "cartpole",
    "pong",
    "navix",
    "search",
    "kernel",
    "start",
    "wide",
    "scaling",
]
# Dense programs run at one speed throughout, so a few seconds' worth of updates is enough.
DENSE_UPDATES = {"CartPole-v1": 12, "Breakout-MinAtar": 4, "Pong-misc": 1}
# The kernel's speed depends on the data, so it is timed once learning is under way.
TIMED = {"warm_up": 20, "updates": 40}
# The recipes have shorter rollouts than the paper, and so more updates.
AT_THE_DEFAULTS: dict[str, Any] = {"preset": None, "recipe": "auto", "steps": 3e6}
AT_THE_DEFAULTS |= {"warm_up": 40, "updates": 80}
CASES: dict[str, dict[str, Any]] = {f"`{agent}`": {"agent": agent, **TIMED} for agent in AGENTS} | {
    f"`{agent}` at its defaults": {"agent": agent, **AT_THE_DEFAULTS}
    for agent in ("ppo", "ensemble")
}
CORES = sorted(os.sched_getaffinity(0))
PATIENCE_SECONDS = 300
ROOT = Path(__file__).parents[2]
SCRIPTS = {
    "network": "csrc/probes/network_alone.py",
    "ecppo": "tools/benchmarks/benchmark_pixels.py",
    "sb3": "tools/benchmarks/benchmark_pixels.py",
    "sb3_sac": "tools/benchmarks/benchmark_sac_peers.py",
    "sbx_sac": "tools/benchmarks/benchmark_sac_peers.py",
    "act": "tools/benchmarks/benchmark_calls.py",
    "learner": "tools/benchmarks/benchmark_calls.py",
}

Figures = dict[str, float]


def start(
    probe: str, cores: list[int] = CORES, python: str = sys.executable, **arguments: Any
) -> subprocess.Popen[str]:
    """Each measurement is a new process, with no compilation cache."""
    command = ["timeout", "--foreground", str(PATIENCE_SECONDS)]
    command += ["taskset", "-c", ",".join(map(str, cores)), python]
    script = SCRIPTS.get(probe, "tools/benchmarks/benchmark_probes.py")
    command += [str(ROOT / script), probe, json.dumps(arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONWARNINGS": "ignore"}
    environment["PYTHONPATH"] = str(ROOT / "examples")
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def finish(process: subprocess.Popen[str]) -> Figures:
    output = process.communicate()[0]
    if process.returncode:
        sys.exit("A measurement failed. For the peers, run with `uv run --group bench`.")
    return json.loads(output)


def measure(probe: str, cores: list[int] = CORES, /, **arguments: Any) -> Figures:
    return finish(start(probe, cores, **arguments))


def in_turn(*measurements: Callable[[], Figures]) -> list[Figures]:
    """For each, the medians of three runs, taken in turn so that all meet the same noise."""
    rounds = [[measurement() for measurement in measurements] for _ in range(3)]
    return [
        {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


def alone(**settings: Any) -> Callable[[], Figures]:
    """One run of one seed on one core, with no recipe."""
    return lambda: measure("ours", CORES[:1], runs=1, preset=None, steps=3e6, **settings)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def speed(figures: Figures, digits: int = -3) -> str:
    return f"{round(figures['speed'], digits):,.0f}"


def ratio(own: Figures, base: Figures) -> str:
    return f"{own['speed'] / base['speed']:.2f}"


def rejax_on_each_core(env: str) -> Figures:
    with tempfile.TemporaryDirectory() as barrier:
        for core in CORES:
            Path(barrier, f"waiting-{core}").touch()
        run: dict[str, Any] = {
            "env": env,
            "seeds": 1,
            "updates": 2 * DENSE_UPDATES[env],
            "barrier": barrier,
        }
        each = [finish(p) for p in [start("rejax_ppo", [core], **run) for core in CORES]]
    totals = {name: sum(figures[name] for figures in each) for name in ("speed", "memory")}
    return totals | {"compile": max(figures["compile"] for figures in each)}


def beside_rejax(envs: tuple[str, ...]) -> None:
    header("Environment", "Program", "Steps/s", "× rejax", "Compile, s", "Memory, GB")
    for env in envs:
        base = measure("rejax_ppo", env=env, seeds=SEEDS, updates=DENSE_UPDATES[env])
        programs = {"rejax PPO, vmapped": base}
        programs["rejax PPO, a process per core"] = rejax_on_each_core(env)
        for name, settings in CASES.items():
            programs[name] = measure("ours", env=env, seeds=SEEDS, **settings)
        for name, own in programs.items():
            costs = f"{own['compile']:.1f}", f"{own['memory']:.2f}"
            row(env if own is base else "", name, speed(own), ratio(own, base), *costs)


def one_seed() -> None:
    header("One seed on CartPole-v1", "One core, steps/s", "Two cores", "Gain")
    for name, settings in CASES.items():
        run = {"env": "CartPole-v1", "runs": 1, **settings}
        one, two = in_turn(*(functools.partial(measure, "ours", CORES[:n], **run) for n in (1, 2)))
        row(name, speed(one), speed(two), ratio(two, one))


def beside_rltools() -> None:
    header("Environments × steps", "Minibatch", "Epochs", "RLtools, steps/s", "`ppo`", "Ratio")
    for sizes in (rltools.Sizes(4, 1024, 16, 2), rltools.Sizes(64, 128, 8, 4)):
        base = rltools.pendulum(sizes, CORES[0], **TIMED)
        settings = {"env": "Pendulum-v1", "agent": "ppo"} | rltools.SETTINGS | sizes._asdict()
        own = measure("ours", CORES[:1], **settings, **TIMED)
        shape = f"{sizes.num_envs} × {sizes.rollout_steps:,}"
        minibatch = sizes.num_envs * sizes.rollout_steps // sizes.minibatches
        row(shape, f"{minibatch:,}", sizes.epochs, speed(base), speed(own), ratio(own, base))


def torsos() -> None:
    speeds = "Plain JAX, steps/s", "Kernel", "Ratio"
    header("Task", "Torso", "Agent", *speeds, "First update, s: plain JAX", "Kernel")
    for env, torso, agent in [
        *(
            (game, {"network": "cnn"}, agent)
            for game in ("Breakout-MinAtar", "Asterix-MinAtar")
            for agent in ("ppo", "ensemble")
        ),
        ("Breakout-MinAtar", {"memory": "gru"}, "ppo"),
        ("hidden_velocity:Blind", {"memory": "gru"}, "ppo"),
    ]:
        run = {"env": env, "agent": agent, "chunk_updates": 1, **torso}
        base, own = in_turn(
            alone(warm_up=1, updates=3, backend="reference", **run),
            alone(warm_up=20, updates=10, **run),
        )
        starts = (f"{figures['first_chunk']:.1f}" for figures in (base, own))
        names = (f"`{name}`" for name in (*torso.values(), agent))
        row(env, *names, speed(base, -2), speed(own, -2), ratio(own, base), *starts)


def q_learning() -> None:
    header("`pqn` with `cnn`, on one core", "`reference`, steps/s", "Native", "Ratio")
    for game in ("Asterix-MinAtar", "Breakout-MinAtar"):
        run = {"env": game, "agent": "pqn", "network": "cnn", "chunk_updates": 1}
        base, own = in_turn(
            alone(warm_up=1, updates=3, backend="reference", **run),
            alone(warm_up=20, updates=20, **run),
        )
        row(game, speed(base, -2), speed(own, -2), ratio(own, base))


def cartpole() -> None:
    header("CartPole to 475, on one core", "Steps", "Seconds of training")
    run = {"env": "CartPole-v1", "goal": 475, "seeds": list(range(200, 210))}
    for agent in ("ppo", "ensemble"):
        own = measure("to_return", CORES[:1], agent=agent, chunk_updates=4, **run)
        row(f"`{agent}`", f"{own['steps']:,.0f}", f"{own['seconds']:.2f}")


def layer_norm() -> None:
    header("`ppo` on one core", "Steps/s", "With LayerNorm", "Ratio")
    for env in ("CartPole-v1", "Pendulum-v1", "Breakout-MinAtar", "Asterix-MinAtar"):
        run = {"env": env, "agent": "ppo", **TIMED}
        base, own = in_turn(alone(**run), alone(layer_norm=True, **run))
        row(env, speed(base), speed(own), ratio(own, base))


def pong(sb3_python: str) -> None:
    header("Pong on both cores", "Steps/s", "Ratio", "Memory, GB")
    base, own = in_turn(lambda: measure("sb3", python=sb3_python), lambda: measure("ecppo"))
    for name, figures in (("Stable-Baselines3", base), ("`ppo`", own)):
        row(name, speed(figures, 0), ratio(figures, base), f"{figures['memory']:.2f}")


def navix() -> None:
    header("Tracing and compiling, s", "`ppo`", "`optimistic`", "Ratio")
    run = {"env": "navix:Navix-DoorKey-8x8-v0", "warm_up": 1, "updates": 1}
    both = in_turn(alone(agent="ppo", **run), alone(agent="optimistic", **run))
    base, own = (figures["compile"] for figures in both)
    row("Navix DoorKey-8x8", f"{base:.1f}", f"{own:.1f}", f"{own / base:.2f}")


def cost_of_searching() -> None:
    header("One core", "`ensemble`, steps/s", "`optimistic` over it")
    for env in ("CartPole-v1", "MountainCar-v0", "Breakout-MinAtar"):
        run = {"env": env, "preset": None, "recipe": "auto", **TIMED}
        base = measure("ours", CORES[:1], agent="ensemble", **run)
        row(env, speed(base), ratio(measure("ours", CORES[:1], agent="optimistic", **run), base))


def kernel(envs: tuple[str, ...]) -> None:
    peak = measure("peak", CORES[:1])["gflops"]
    print(f"\nOne core's measured peak: {peak:.0f} GFLOP/s")
    header("Inputs", "Activation", "Distinct rows", "Kernel, ms", "XLA, ms", "Dense work / peak")
    for env, activation in [(None, "leaky_relu"), *((env, "relu") for env in envs)]:
        own = measure("network", CORES[:1], env=env, activation=activation)
        # The first layer needs two products, since inputs take no gradient, and the others three.
        flops = 2 * 1024 * 64 * (2 * own["features"] + 3 * 64 + 3)
        share = flops / (own["native"] * 1e6) / peak
        times = f"{own['native']:.2f}", f"{own['reference']:.2f}"
        row(
            env or "16 normal features",
            activation,
            f"{own['distinct']:,.0f}",
            *times,
            f"{share:.0%}",
        )


def start_up() -> None:
    header("Tracing and compiling CartPole-v1, s", "First time", "Repeated")
    for agent in AGENTS:
        with tempfile.TemporaryDirectory() as cache:
            run = {"env": "CartPole-v1", "agent": agent, "warm_up": 1, "updates": 1, "cache": cache}
            seconds = (measure("ours", runs=1, **run)["compile"] for _ in range(2))
            row(f"`{agent}`", *(f"{each:.1f}" for each in seconds))


def wide() -> None:
    header("Hidden layers", "Activation", "`auto`, steps/s", "`reference`", "Ratio")
    for width, updates in ((256, 3), (1024, 1)):
        run = {"env": "CartPole-v1", "agent": "ppo", "hidden": (width, width), "epochs": 1}
        run |= {"activation": "tanh", "warm_up": 1, "updates": updates}
        own, base = (measure("ours", backend=name, **run) for name in ("auto", "reference"))
        row(f"{width}-{width}", "tanh", speed(own), speed(base), ratio(own, base))


def scaling() -> None:
    header("Run, with its folder", "Seeds", "Updates timed", "Seconds", "Steps/s", "Memory, GB")
    for env, agent, seeds, updates in [
        ("CartPole-v1", "ppo", SEEDS, 20),
        ("CartPole-v1", "ppo", 10 * SEEDS, 20),
        ("CartPole-v1", "ppo", SEEDS, 200),
        ("Pong-misc", "ensemble", 20, 5),
    ]:
        run = {"env": env, "agent": agent, "seeds": seeds, "steps": 510 * 8192, "save": True}
        own = measure("ours", runs=1, warm_up=5, updates=updates, **run)
        costs = f"{own['seconds']:.1f}", speed(own), f"{own['memory']:.2f}"
        row(f"`{agent}` on {env}", seeds, updates, *costs)


def main(
    parts: tuple[Part, ...] = get_args(Part),
    envs: tuple[Env, ...] = get_args(Env),
    sb3_python: str = sys.executable,
) -> None:
    """Print the tables of docs/results/speed.md.

    Args:
        parts: Which tables.
        envs: The environments of the tables rejax and kernel.
        sb3_python: One with Stable-Baselines3, ale-py and OpenCV, for the table pong.
    """
    tables = {
        "rejax": lambda: beside_rejax(envs),
        "cores": one_seed,
        "rltools": beside_rltools,
        "torsos": torsos,
        "norm": layer_norm,
        "pqn": q_learning,
        "cartpole": cartpole,
        "pong": lambda: pong(sb3_python),
        "navix": navix,
        "search": cost_of_searching,
        "kernel": lambda: kernel(envs),
        "start": start_up,
        "wide": wide,
        "scaling": scaling,
    }
    for part in parts:
        tables[part]()


if __name__ == "__main__":
    tyro.cli(main)

"""Training speed on a CPU, beside rejax. Needs Linux, an idle machine and the `bench` group."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import tyro

SEEDS = 4
AGENTS = ("ppo", "ensemble", "laplace")
TARGETS = {
    "CartPole-v1": (2, 0.7, 1.2),
    "Breakout-MinAtar": (4, 1.5, 2.2),
    "Pong-misc": (6, 3, 4),
}
# Dense programs run at one speed throughout, so a few seconds' worth of updates is enough.
DENSE_UPDATES = {"CartPole-v1": 20, "Breakout-MinAtar": 6, "Pong-misc": 1}
# The kernel's speed depends on the data, so it is timed once learning is under way.
WARM_UP, UPDATES = 20, 40
CORES = sorted(os.sched_getaffinity(0))

Figures = dict[str, float]
Part = Literal["training", "reference", "kernels", "scaling"]


def start(probe: str, core: int | None = None, **arguments: Any) -> subprocess.Popen[str]:
    command = [sys.executable, str(Path(__file__).with_name("benchmark_probes.py")), probe]
    pin = [] if core is None else ["taskset", "-c", str(core)]
    cold = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "0", "PYTHONWARNINGS": "ignore"}
    return subprocess.Popen(
        [*pin, *command, json.dumps(arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | cold,
    )


def finish(process: subprocess.Popen[str]) -> Figures:
    output = process.communicate()[0]
    if process.returncode:
        sys.exit("A measurement failed. For rejax, run with `uv run --group bench`.")
    return json.loads(output)


def measure(probe: str, core: int | None = None, **arguments: Any) -> Figures:
    return finish(start(probe, core, **arguments))


def rejax_on_each_core(env: str) -> Figures:
    with tempfile.TemporaryDirectory() as barrier:
        for core in CORES:
            Path(barrier, f"waiting-{os.getpid()}-{core}").touch()
        arguments = {"env": env, "seeds": 1, "updates": 2 * DENSE_UPDATES[env], "barrier": barrier}
        each = [finish(p) for p in [start("rejax_ppo", core, **arguments) for core in CORES]]
    totals = {name: sum(figures[name] for figures in each) for name in ("speed", "memory")}
    return totals | {"compile": max(figures["compile"] for figures in each)}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def training(envs: tuple[str, ...], with_reference: bool) -> None:
    header("Environment", "Program", "Steps/s", "× rejax", "Target", "Compile, s", "Memory, GB")
    for env in envs:
        base = measure("rejax_ppo", env=env, seeds=SEEDS, updates=DENSE_UPDATES[env])
        _training_row(env, "rejax PPO, vmapped", base, base)
        _training_row("", "rejax PPO, a process per core", rejax_on_each_core(env), base)
        for agent, target in zip(AGENTS, TARGETS[env], strict=True):
            run: dict[str, Any] = {"env": env, "agent": agent, "seeds": SEEDS}
            native = measure("ours", warm_up=WARM_UP, updates=UPDATES, backend="native", **run)
            _training_row("", f"**{agent}**", native, base, target)
            if with_reference:
                updates = max(DENSE_UPDATES[env] // 3, 1)
                dense = measure(
                    "ours", warm_up=updates, updates=updates, backend="reference", **run
                )
                _training_row("", f"{agent}, reference backend", dense, base)


def _training_row(env: str, name: str, own: Figures, base: Figures, target: float = 0) -> None:
    ratio = own["speed"] / base["speed"]
    verdict = f"{target:g}, {'met' if ratio >= target else 'MISSED'}" if target else ""
    costs = f"{own['compile']:.1f}", f"{own['memory']:.2f}"
    row(env, name, f"{round(own['speed'], -2):,.0f}", f"{ratio:.2f}", verdict, *costs)


def kernels(envs: tuple[str, ...]) -> None:
    peak = measure("peak", CORES[0])["gflops"]
    print(f"\nOne core's measured peak: {peak:.0f} GFLOP/s")
    header("Inputs", "Activation", "Distinct rows", "Kernel, ms", "XLA, ms", "Dense work / peak")
    for env, activation in [(envs[0], "leaky_relu"), *((env, "relu") for env in envs)]:
        own = measure("network", CORES[0], env=env, activation=activation)
        # The first layer needs two products, since inputs take no gradient, and the others three.
        flops = 2 * 1024 * 64 * (2 * own["features"] + 3 * 64 + 3)
        share = flops / (own["native"] * 1e6) / peak
        times = f"{own['native']:.2f}", f"{own['reference']:.2f}"
        row(env, activation, f"{own['distinct']:,.0f}", *times, f"{share:.0%}")
    print("\nThe objective kernel alone:", flush=True)
    gpu_check = Path(__file__).with_name("gpu_check.py")
    subprocess.run([sys.executable, gpu_check, "--allow-cpu", "--steps", "0"], check=True)


def scaling() -> None:
    header("Run, with its folder", "Seeds", "Updates timed", "Seconds", "Steps/s", "Memory, GB")
    for env, agent, seeds, updates in [
        ("CartPole-v1", "ppo", SEEDS, 50),
        ("CartPole-v1", "ppo", 10 * SEEDS, 50),
        ("CartPole-v1", "ppo", SEEDS, 500),
        ("Pong-misc", "ensemble", 20, 10),
    ]:
        run: dict[str, Any] = {
            "env": env,
            "agent": agent,
            "seeds": seeds,
            "steps": 510 * 8192,
            "save": True,
        }
        own = measure("ours", warm_up=10, updates=updates, **run)
        speed = f"{round(own['speed'], -2):,.0f}"
        row(
            f"{agent} on {env}",
            seeds,
            updates,
            f"{own['seconds']:.1f}",
            speed,
            f"{own['memory']:.2f}",
        )


def main(
    parts: tuple[Part, ...] = ("training", "reference", "kernels", "scaling"),
    envs: tuple[Literal["CartPole-v1", "Breakout-MinAtar", "Pong-misc"], ...] = (),
) -> None:
    """Print the tables of docs/performance.md.

    Args:
        parts: What to measure. reference adds the reference backend to the training table.
        envs: The environments of the training and kernel tables; all three by default.
    """
    chosen: tuple[str, ...] = envs or tuple(TARGETS)
    if {"training", "reference"} & set(parts):
        training(chosen, "reference" in parts)
    if "kernels" in parts:
        kernels(chosen)
    if "scaling" in parts:
        scaling()


if __name__ == "__main__":
    tyro.cli(main)

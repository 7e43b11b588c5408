"""Builds and runs our drivers of RLtools against the headers and the MKL of their PyPI wheels."""

import contextlib
import importlib.metadata
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

# What makes ecppo's PPO the same problem as the driver's.
SETTINGS = {"gamma": 0.9, "learning_rate": 0.001, "anneal_learning_rate": False}
# The first three are those that RLtools' own Python package compiles with.
_FLAGS = (
    *("-O3", "-march=native", "-ffast-math", "-std=c++17", "-DNDEBUG"),
    *("-DRL_TOOLS_BACKEND_ENABLE_MKL", "-DRL_TOOLS_DISABLE_UNALIGNED_MEMORY_ALLOCATIONS"),
)


class Sizes(NamedTuple):
    num_envs: int
    rollout_steps: int
    minibatches: int
    epochs: int


def pendulum(sizes: Sizes, core: int, warm_up: int, updates: int) -> dict[str, float]:
    """Steps per second over `updates` updates, after `warm_up`; the median of three runs."""
    with built("rltools_pendulum.cc", sizes._asdict(), core) as run:
        seconds = statistics.median(run(warm_up, updates) for _ in range(3))
    return {"speed": updates * sizes.num_envs * sizes.rollout_steps / seconds}


@contextlib.contextmanager
def built(source: str, sizes: dict[str, int], core: int) -> Iterator[Callable[[int, int], float]]:
    """Compile a driver. The result warms it up and times it for two counts, and gives seconds."""
    folders = (
        _installed("rltools", "rl_tools/rl_tools.h").parents[1],
        _installed("mkl-include", "mkl.h").parent,
    )
    libraries = [_installed("mkl", f"libmkl_{n}.so*") for n in ("intel_lp64", "sequential", "core")]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "pendulum")
        command: list[str | Path] = [
            "c++",
            *_FLAGS,
            *(f"-I{path}" for path in folders),
            "-o",
            program,
        ]
        command += [f"-D{name.upper()}={size}" for name, size in sizes.items()]
        command += [Path(__file__).with_name(source), "-Wl,--no-as-needed"]
        subprocess.run([*command, *libraries, f"-Wl,-rpath,{libraries[0].parent}"], check=True)

        def seconds(warm_up: int, count: int) -> float:
            timed = ["taskset", "-c", str(core), str(program), str(warm_up), str(count)]
            return float(subprocess.check_output(timed).split()[0])

        yield seconds


def _installed(distribution: str, pattern: str) -> Path:
    files = importlib.metadata.files(distribution) or []
    return Path(str(next(file for file in files if file.match(pattern)).locate())).resolve()

"""Training speed on one GPU, beside rejax. Needs the `bench` group and ecppo's `cuda` extra.

All programs compile at once, each in a process of its own. They are then timed one at a time.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import tyro
from benchmark import header, row, speed

_PPO = {"warm_up": 10, "updates": 20}
_REPLAY = {"warm_up": 20, "updates": 20, "preset": None, "steps": 20_000}
PROGRAMS: dict[tuple[str, str], dict[str, Any]] = {
    ("CartPole-v1", "rejax"): {"updates": 20},
    ("CartPole-v1", "ppo"): _PPO,
    ("CartPole-v1", "ensemble"): _PPO,
    ("Breakout-MinAtar", "rejax"): {"updates": 10},
    ("Breakout-MinAtar", "ppo"): _PPO,
    ("Pendulum-v1", "sac"): _REPLAY,
    ("CartPole-v1", "dqn"): _REPLAY,
}


def measure(env: str, program: str, seeds: int, cache: str, ready: Any, turn: Any) -> Any:
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_COMPILATION_CACHE_DIR": cache}
    import benchmark_probes as probes  # JAX reads those when it is imported.

    def run() -> dict[str, float]:
        settings: dict[str, Any] = PROGRAMS[env, program] | {"env": env, "seeds": seeds}
        if program == "rejax":
            return probes.rejax_ppo(**settings)
        return probes.ours(agent=program, **settings)

    try:
        compile_seconds = run()["compile"]
    finally:  # Or the others would wait for ever.
        ready.wait()
    with turn:
        return run() | {"compile": compile_seconds}


def main(seeds: tuple[int, ...] = (1, 32)) -> None:
    """Print the GPU's table of docs/results/speed.md.

    Args:
        seeds: How many train together, in each measurement.
    """
    cases = [(*program, count) for program in PROGRAMS for count in seeds]
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        context.Manager() as manager,
        ProcessPoolExecutor(len(cases), context) as pool,
    ):
        shared = cache, manager.Barrier(len(cases)), manager.Lock()
        results = [pool.submit(measure, *case, *shared) for case in cases]
        header("Environment", "Program", "Seeds", "Steps/s", "Compile, s")
        for case, result in zip(cases, results, strict=True):
            if error := result.exception():
                row(*case, f"failed: {error!r}", "")
            else:
                row(*case, speed(result.result(), -2), f"{result.result()['compile']:.0f}")


if __name__ == "__main__":
    tyro.cli(main)

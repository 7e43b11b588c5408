"""Single measurements for benchmark.py, which runs each in a process of its own."""

import ctypes
import functools
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import ecppo

STEPS_PER_UPDATE = 8192
RUNS = 3
Figures = dict[str, float]

_MULTIPLY_ADDS = """
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
int lanes(void) { return BYTES / 4; }
typedef float Vec __attribute__((vector_size(BYTES)));
float spin(long rounds, float x) {
  Vec sums[12], total = {0};
  for (int i = 0; i < 12; ++i) sums[i] = total + (float)i;
  while (rounds--) for (int i = 0; i < 12; ++i) sums[i] = sums[i] * x + x;
  for (int i = 0; i < 12; ++i) total += sums[i];
  return total[0] + total[3];
}
"""


def ours(runs: int = RUNS, **arguments: Any) -> Figures:
    """The run of median speed, and the first one's times to start."""
    each = [_one_run(**arguments) for _ in range(runs)]
    median = sorted(each, key=lambda figures: figures["speed"])[runs // 2]
    return median | {name: each[0][name] for name in ("compile", "first_chunk")}


def _one_run(
    warm_up: int, updates: int, save: bool = False, cache: str | None = None, **settings: Any
) -> Figures:
    """Wall-clock speed over `updates` updates, after `warm_up`. With `cache`, as a command runs."""
    if cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    if settings["env"] == "Pendulum-v1":  # The paper has no budget for it.
        settings.setdefault("steps", 200 * STEPS_PER_UPDATE)
    usual: dict[str, Any] = {"preset": "paper", "chunk_updates": math.gcd(warm_up, updates)}
    if settings.get("agent") not in ("pqn", "sac", "dqn"):  # PPO keeps the paper's sizes.
        usual["recipe"] = "none"
    marks, started = {}, time.perf_counter()

    def mark(run: ecppo.Result) -> bool:
        marks[run.updates_done] = time.perf_counter()
        return run.updates_done >= warm_up + updates

    with tempfile.TemporaryDirectory() as folder:
        result = ecppo.train(
            progress=False,
            callback=mark,
            out=folder if save else None,
            **usual | settings,
        )
    seconds = marks[warm_up + updates] - marks[warm_up]
    speed = len(result.seeds) * updates * result.config.batch_size / seconds
    starting = {"compile": result.compile_seconds, "first_chunk": min(marks.values()) - started}
    return {"speed": speed, "seconds": seconds} | starting


def to_return(goal: float, seeds: list[int], **settings: Any) -> Figures:
    """Medians of the steps and the seconds of training until an update's episodes earn `goal`."""
    import numpy as np

    def is_there(run: ecppo.Result) -> bool:
        return bool((run.metrics["episode_return"] >= goal).any())

    runs = [ecppo.train(seed=s, progress=False, callback=is_there, **settings) for s in seeds]
    steps = np.array([run.updates_done * run.config.batch_size for run in runs])
    seconds = steps / np.array([run.steps_per_second for run in runs])
    return {"steps": float(np.median(steps)), "seconds": float(np.median(seconds))}


def rejax_algorithm(env: str, **settings: Any) -> Any:
    """rejax's PPO with the paper's settings. It steps environments as gymnax 0 did."""
    import gymnax
    import rejax
    from gymnax.wrappers.compat import LegacyStepAPIWrapper

    class Legacy(LegacyStepAPIWrapper):
        def __deepcopy__(self, memo: Any) -> "Legacy":
            return self

    environment, params = gymnax.make(env)
    return rejax.PPO.create(
        env=Legacy(environment),
        env_params=params,
        agent_kwargs={"activation": "relu", "hidden_layer_sizes": (64, 64)},
        num_envs=64,
        num_steps=128,
        num_epochs=4,
        num_minibatches=8,
        learning_rate=0.005,
        max_grad_norm=0.5,
        **settings,
    )


def rejax_ppo(env: str, seeds: int, updates: int, barrier: str | None = None) -> Figures:
    """rejax at the paper's sizes. With `barrier`, it times once every core's process is ready."""
    algorithm = rejax_algorithm(
        env,
        total_timesteps=updates * STEPS_PER_UPDATE,
        eval_freq=updates * STEPS_PER_UPDATE,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())

    def train(key: jax.Array) -> Any:
        return jax.tree.leaves(algorithm.train(key)[0])

    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    function, argument = (jax.vmap(train), keys) if seeds > 1 else (train, keys[0])
    started = time.perf_counter()
    compiled = jax.jit(function).lower(argument).compile()
    compile_seconds = time.perf_counter() - started
    if barrier:
        Path(barrier, f"waiting-{min(os.sched_getaffinity(0))}").unlink()
        while any(Path(barrier).iterdir()):
            time.sleep(0.01)
    seconds = statistics.median(_seconds(lambda: compiled(argument)) for _ in range(RUNS))
    return {"speed": seeds * updates * STEPS_PER_UPDATE / seconds, "compile": compile_seconds}


def peak() -> Figures:
    """One core's GFLOP/s on independent multiply-adds of its widest vectors."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", "spin.so"]
        subprocess.run(command, input=_MULTIPLY_ADDS.encode(), cwd=folder, check=True)
        library, rounds = ctypes.CDLL(f"{folder}/spin.so"), 3_000_000
        spin = functools.partial(library.spin, ctypes.c_long(rounds), ctypes.c_float(0.5))
        seconds = min(_seconds(spin) for _ in range(20))
    return {"gflops": rounds * 12 * library.lanes() * 2 / seconds / 1e9}


def _seconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - started


if __name__ == "__main__":
    measured = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps(measured | {"memory": peak_gigabytes}))

"""Check the objective's kernel against XLA on a GPU, and time both, alone and inside training."""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ecppo

Arrays = tuple[jax.Array, ...]
Shape = tuple[int, int, int, int]  # seeds, samples, heads, draws

CHECKED: list[Shape] = [(1, 1, 1, 1), (3, 255, 1, 5), (2, 1025, 5, 7), (1, 100_003, 2, 3)]
TIMED: list[Shape] = [(1, 1024, 1, 1), (1, 1024, 5, 5), (20, 1024, 5, 5)]
TIMED += [(1, samples, 5, 5) for samples in (4096, 16_384, 65_536)]
CALLS_PER_UPDATE = 32
CLIP = 0.2
TOLERANCE = 1e-5


def random_inputs(shape: Shape, calls: int) -> Arrays:
    """Arguments [calls, seeds, ...], at a different scale per seed so that a leak would show."""
    seeds, samples, heads, draws = shape
    rng = np.random.default_rng(0)

    def normal(*trailing: int) -> np.ndarray:
        return rng.standard_normal((calls, seeds, *trailing), np.float32)

    scale = np.geomspace(1, 1000, seeds, dtype=np.float32)[:, None, None]
    shared = normal(1, samples)
    members = [scale * (shared + 0.3 * normal(count, samples)) for count in (heads, draws)]
    return jax.device_put((0.2 * normal(samples), 0.2 * normal(samples), *members))


@functools.cache
def looped(backend: str) -> Callable[[Arrays], Any]:
    """Value and gradient as training takes them: seeds under vmap, inside a compiled loop."""
    objective = functools.partial(ecppo.clipped_objective, clip=CLIP, backend=backend)
    step = jax.vmap(jax.value_and_grad(objective, has_aux=True))
    return jax.jit(lambda inputs: jax.lax.map(lambda minibatch: step(*minibatch), inputs))


def outputs(backend: str, inputs: Arrays) -> np.ndarray:
    """Every result in one vector, each of order 1."""
    values, gradient = looped(backend)(inputs)
    leaves = [*jax.tree.leaves(values), gradient * gradient.shape[-1]]
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


def away_from_the_bounds(inputs: Arrays) -> Arrays:
    """The gradient jumps where a ratio meets its bound, so rounding alone could decide it there."""
    log_prob, old_log_prob, *members = inputs
    (_, info), _ = looped("reference")(inputs)
    width = CLIP * ecppo.SigmoidSchedule()(info.uncertainty)
    margin = jnp.abs(jnp.abs(jnp.expm1(log_prob - old_log_prob)) - width)
    return jnp.where(margin < 1e-4, old_log_prob, log_prob), old_log_prob, *members


def check(shape: Shape) -> tuple[bool, str]:
    inputs = away_from_the_bounds(random_inputs(shape, calls=2))
    native, reference = outputs("native", inputs), outputs("reference", inputs)
    error = np.max(np.abs(native - reference) / (1 + np.abs(reference)))
    repeats = all(np.array_equal(native, outputs("native", inputs)) for _ in range(10))
    return bool(error <= TOLERANCE) and repeats, f"error {error:.1e}, repeats exactly: {repeats}"


def microseconds_per_call(shape: Shape) -> Iterator[float]:
    inputs = random_inputs(shape, CALLS_PER_UPDATE)
    for backend in ("native", "reference"):
        seconds = []
        for _ in range(51):
            start = time.perf_counter()
            jax.block_until_ready(looped(backend)(inputs))
            seconds.append(time.perf_counter() - start)
        yield statistics.median(seconds[1:]) / CALLS_PER_UPDATE * 1e6


def time_training(steps: int) -> None:
    print(f"\nEnsemble-ECPPO on CartPole-v1, 4 seeds of {steps:,} steps")
    for backend in ("native", "reference"):
        result = ecppo.train(
            "CartPole-v1", agent="ensemble", seeds=4, steps=steps, backend=backend, progress=False
        )
        print(
            f"  {backend:<10}{result.steps_per_second:>12,.0f} steps/s, "
            f"compiled in {result.compile_seconds:.1f} s"
        )


def run(allow_cpu: bool, steps: int) -> bool:
    device = jax.devices()[0]
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    platform = "cuda" if is_cuda else device.platform
    if platform != "cuda" and not (allow_cpu and platform == "cpu"):
        raise ecppo.UsageError(
            f"JAX runs on {platform}, not on an NVIDIA GPU. Install ecppo's `cuda` extra on a "
            "machine that has one, or pass --allow-cpu to check the CPU kernel instead."
        )
    # This raises, with the remedy, if the kernel does not load.
    ecppo.clipped_objective(jnp.zeros(2), jnp.zeros(2), jnp.eye(2), backend="native")
    print(f"{device.device_kind}, jax {jax.__version__}: the {platform} kernel is installed")

    print(f"\nNative against XLA, by (seeds, samples, heads, draws); tolerance {TOLERANCE}")
    all_passed = True
    for shape in CHECKED + TIMED:
        passed, detail = check(shape)
        all_passed &= passed
        print(f"  {shape!s:<22}{'ok' if passed else 'FAILED':<8}{detail}")
    if not all_passed:
        return False

    print(f"\n{'Microseconds per call':<24}{'native':>10}{'XLA':>10}")
    for shape in TIMED:
        print(f"  {shape!s:<22}" + "".join(f"{t:>10.1f}" for t in microseconds_per_call(shape)))
    if steps:
        time_training(steps)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allow-cpu", action="store_true", help="without a GPU, check the CPU")
    parser.add_argument("--steps", type=int, default=409_600, help="per seed; 0 skips training")
    arguments = parser.parse_args()
    try:
        return 0 if run(arguments.allow_cpu, arguments.steps) else 1
    except ecppo.UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())

"""Measure the low-rank fixed point: speed against SciPy on the full matrix, and peak memory.

Prints a Markdown table, and exits with 1 if a target is missed. Runs on Linux and macOS.
"""

import resource
import sys
import time
import timeit

import numpy as np
import tyro
from scipy.linalg import solve_discrete_lyapunov

import ebo_theory as ebo

NOISE_VARIANCE = 0.2
MIN_SPEEDUP = 5
MAX_PEAK_GB = 2
MAX_RELATIVE_DIFFERENCE = 1e-10


def solve(mdp: ebo.MDP) -> ebo.Gaussian:
    return ebo.fixed_point(ebo.evaluation_operator(mdp), ebo.GaussianNoise(variance=NOISE_VARIANCE))


def main() -> int:
    mdp = ebo.random_mdp(200, 5)
    operator = ebo.evaluation_operator(mdp)
    matrix, noise = operator.left @ operator.right, NOISE_VARIANCE * np.eye(mdp.rewards.size)
    ours = min(timeit.repeat(lambda: solve(mdp), number=1, repeat=3))
    full = min(timeit.repeat(lambda: solve_discrete_lyapunov(matrix, noise), number=1, repeat=3))
    expected = solve_discrete_lyapunov(matrix, noise)
    difference = np.abs(solve(mdp).covariance - expected).max() / expected.max()

    large = ebo.random_mdp(1_000, 5)
    start = time.perf_counter()
    solve(large)
    large_seconds = time.perf_counter() - start
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9

    print("| States × actions | Measure | Result |\n|---|---|---|")
    print(f"| 200 × 5 | `fixed_point`, building the operator included | {ours:.3f} s |")
    print(f"| 200 × 5 | SciPy's `solve_discrete_lyapunov` on the full matrix | {full:.2f} s |")
    print(f"| 200 × 5 | speed-up | {full / ours:.0f}× |")
    print(f"| 200 × 5 | relative difference of the covariances | {difference:.0e} |")
    print(f"| 1,000 × 5 | `fixed_point`, one run | {large_seconds:.1f} s |")
    print(f"| 1,000 × 5 | peak resident memory of the process | {peak_gb:.2f} GB |")
    targets = {
        f"a speed-up of {MIN_SPEEDUP}": full / ours >= MIN_SPEEDUP,
        f"a peak under {MAX_PEAK_GB} GB": peak_gb < MAX_PEAK_GB,
        f"agreement to {MAX_RELATIVE_DIFFERENCE}": difference <= MAX_RELATIVE_DIFFERENCE,
    }
    missed = [target for target, met in targets.items() if not met]
    if missed:
        print(f"missed: {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(tyro.cli(main, description=__doc__))

"""The CUDA kernel's own source on host threads, and the CPU kernel, under sanitizers."""

import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from objective_oracle import Result, assert_agree, oracle, random_minibatch

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
pytestmark = pytest.mark.slow
THREAD, ADDRESS = "thread", "address,undefined"
BARRIER_LINES = [
    number
    for number, line in enumerate((CSRC / "objective/cuda_kernel.h").read_text().splitlines(), 1)
    if "__syncthreads();" in line
]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    @functools.cache
    def build(sanitizer):
        folder = tmp_path_factory.mktemp("driver")
        compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-g1", "-pthread"]
        compiler += [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-o", folder / "run"]
        try:
            subprocess.run([*compiler, "-xc++", "-"], input=b"int main() {}", check=True)
            subprocess.run([folder / "run"], check=True)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip(f"an empty program does not work with -fsanitize={sanitizer} here")
        subprocess.run([*compiler, f"-I{CSRC}", HERE / "objective_driver.cc"], check=True)
        return folder / "run"

    return build


def coefficients_of(index):
    return [0.1 * (index + 1), 0.5, 2.0 + index, 15.0, 0.3]


def launch(executable, kernel, minibatches, removed_barrier_line=0):
    first = minibatches[0]
    sizes = [len(minibatches), len(first.log_prob), len(first.advantages), len(first.draws)]
    buffers = [*zip(*minibatches, strict=True), [coefficients_of(i) for i in range(sizes[0])]]
    return subprocess.run(
        [executable, kernel, *map(str, sizes), str(removed_barrier_line)],
        input=b"".join(np.asarray(buffer, np.float32).tobytes() for buffer in buffers),
        capture_output=True,
        env=os.environ | {"TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"},
        timeout=120,  # A barrier that only some threads reach would hang.
    )


def assert_matches_oracle(process, minibatches):
    assert process.returncode == 0, process.stderr.decode()
    count, output = len(minibatches), np.frombuffer(process.stdout, np.float32)
    statistics = output[: 4 * count].reshape(count, 4)
    gradient, uncertainty = output[4 * count :].reshape(2, count, -1)
    for i, minibatch in enumerate(minibatches):
        if len(minibatch.draws) == 0:
            minibatch = minibatch._replace(draws=minibatch.advantages)
        result = Result(statistics[i, 0], gradient[i], uncertainty[i], *statistics[i, 1:])
        assert_agree(result, oracle(minibatch, *coefficients_of(i)))


@pytest.mark.parametrize(
    ("kernel", "sanitizer"),
    [("cuda", THREAD), ("cuda", ADDRESS), ("cpu", ADDRESS), ("wide", ADDRESS)],
)
@pytest.mark.parametrize(
    ("count", "samples", "heads", "draws"),
    [(1, 1, 1, 1), (2, 255, 1, 5), (1, 1024, 5, 1), (2, 257, 3, 0), (1, 1025, 5, 7)],
)
def test_kernel_is_clean_and_right(driver, kernel, sanitizer, count, samples, heads, draws):
    minibatches = [
        random_minibatch(seed, samples, heads, draws, scale=1000.0**seed) for seed in range(count)
    ]
    assert_matches_oracle(launch(driver(sanitizer), kernel, minibatches), minibatches)


def test_constant_advantages(driver):
    constant = np.full((3, 300), 0.1, np.float32)
    minibatches = [random_minibatch(0, 300, 3, 3)._replace(advantages=constant, draws=constant)]
    assert_matches_oracle(launch(driver(ADDRESS), "cuda", minibatches), minibatches)


def test_thread_timing_changes_no_bit(driver):
    minibatches = [random_minibatch(0, 1025, 5, 5)]
    outputs = {launch(driver(name), "cuda", minibatches).stdout for name in (THREAD, ADDRESS)}
    assert len(outputs) == 1 and b"" not in outputs


def test_removing_any_barrier_is_reported_as_a_race(driver):
    assert BARRIER_LINES
    for line in BARRIER_LINES:
        process = launch(driver(THREAD), "cuda", [random_minibatch(0, 257, 2, 3)], line)
        assert b"ThreadSanitizer: data race" in process.stderr, f"cuda_kernel.h:{line}"
        assert process.returncode != 0

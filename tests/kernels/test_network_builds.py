"""The network kernels' C++, at each vector width: under sanitizers, by Clang, on aarch64.

network_driver.cc checks the passes itself. Its updates are compared with those of the portable
build, which test_network_kernel.py has compared with plain JAX.
"""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

from ecppo_kernels import _network_cpu

pytestmark = pytest.mark.slow

CSRC = Path(__file__).parents[2] / "csrc"
COMMON = [
    Path(__file__).with_name("network_driver.cc"),
    *(
        CSRC / f"network/{name}.cc"
        for name in ("mlp", "pass", "input_layer", "thread_pool", "row_store", "dispatch")
    ),
    CSRC / "network/background.cc",
    *(CSRC / f"update/{name}.cc" for name in ("update", "member", "trained", "losses")),
    *(CSRC / f"torso/{name}.cc" for name in ("torso", "encoder", "patches", "gru")),
    *(CSRC / f"replay/{name}.cc" for name in ("sac", "dqn")),
]
OPS = CSRC / "network/vector_ops.cc"
CXX = os.environ.get("CXX", "c++")
FLAGS = ["-std=c++17", "-O1", "-pthread", "-fno-math-errno", "-ffp-contract=fast", f"-I{CSRC}"]
AVX2 = ["-mavx2", "-mfma", "-mbmi"]
# Each takes the portable build's place. Without AVX-512, the compiler splits the widest vectors.
WIDTHS = {"portable": [], "widest": ["-DECPPO_LANES=16", "-Wno-psabi"]}
if _network_cpu.instructions() in ("avx2", "avx512"):
    WIDTHS["avx2"] = ["-DECPPO_LANES=8", *AVX2]
if _network_cpu.instructions() == "avx512":
    WIDTHS["widest"] += [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl"]


def run(*command, **options):
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def drive(*command, cases=42, exhausted=0):
    name, *norms = run(*command, str(cases), str(exhausted)).split()
    assert np.isfinite(np.float64(norms)).all()
    return name, np.float64(norms)


def test_every_width_is_right_and_clean_and_agrees_with_aarch64_and_clang(tmp_path):
    flags = [*FLAGS, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run(CXX, *flags, "-c", *COMMON, cwd=tmp_path)
    results = {}
    for name, width in WIDTHS.items():
        run(CXX, *flags, *width, OPS, *tmp_path.glob("*.o"), "-o", tmp_path / name)
        results[name] = drive(tmp_path / name, exhausted=6 * (name == "portable"))[1]

    if platform.machine() == "x86_64":
        if not all(map(shutil.which, ("aarch64-linux-gnu-g++", "qemu-aarch64"))):
            pytest.skip("aarch64 needs the packages g++-aarch64-linux-gnu and qemu-user")
        run("aarch64-linux-gnu-g++", *FLAGS, "-static", OPS, *COMMON, "-o", tmp_path / "neon")
        name, results["neon"] = drive("qemu-aarch64", tmp_path / "neon")
        assert name == "neon"
    if not shutil.which("clang++"):
        pytest.skip("needs the package clang")
    width = WIDTHS.get("avx2", [])
    run("clang++", *FLAGS, "-Werror", *width, OPS, *COMMON, "-o", tmp_path / "clang")
    results["clang"] = drive(tmp_path / "clang")[1]
    for name, norms in results.items():
        np.testing.assert_allclose(norms, results["portable"], rtol=1e-3, err_msg=name)


def test_helper_threads_do_not_race(tmp_path):
    run(CXX, *FLAGS, "-fsanitize=thread", OPS, *COMMON, "-o", tmp_path / "run")
    # GCC's ThreadSanitizer cannot start where addresses are very random.
    fixed_addresses = ["setarch", "-R"] if shutil.which("setarch") else []
    assert len(drive(*fixed_addresses, tmp_path / "run", cases=18, exhausted=2)[1]) > 0


def test_clang_accepts_the_handlers():
    handlers = [
        *CSRC.glob("*/handler*.cc"),
        *CSRC.glob("objective/cpu_*.cc"),
        CSRC / "torso/reading.cc",
    ]
    run("clang++", *FLAGS, "-isystem", jax.ffi.include_dir(), "-fsyntax-only", *handlers)


@pytest.mark.parametrize(
    ("compiler", "imitated", "usable"),
    [("GNU", "", True), ("AppleClang", "", True), ("MSVC", "", False), ("Clang", "MSVC", False)],
)
def test_a_compiler_without_vector_extensions_is_told_the_remedy(compiler, imitated, usable):
    given = f"-DCMAKE_CXX_COMPILER_ID={compiler}", f"-DCMAKE_CXX_SIMULATE_ID={imitated}"
    done = subprocess.run(["cmake", *given, "-P", CSRC / "compiler.cmake"], capture_output=True)
    assert (done.returncode == 0) == usable
    assert usable or b"build inside WSL" in b" ".join(done.stderr.split())

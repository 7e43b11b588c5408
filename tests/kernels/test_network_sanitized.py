"""The network kernel's C++ under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from ecppo_kernels import _network_cpu

HERE = Path(__file__).parent
NETWORK = HERE.parents[1] / "csrc" / "network"
SOURCES = ["forward.cc", "backward.cc", "row_store.cc", "dispatch.cc", "tile_ops.cc"]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    compiler = [
        os.environ.get("CXX", "c++"),
        "-std=c++17",
        "-O1",
        "-pthread",
        f"-I{NETWORK.parent}",
    ]
    compiler += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    inputs = [HERE / "network_driver.cc", *(NETWORK / name for name in SOURCES)]
    if platform.machine() == "x86_64":
        avx2 = ["-DECPPO_AVX2", "-mavx2", "-mfma", "-mbmi", "-c", NETWORK / "tile_ops.cc"]
        subprocess.run([*compiler, *avx2, "-o", folder / "avx2.o"], check=True)
        inputs += [folder / "avx2.o", "-DECPPO_HAS_AVX2"]
    subprocess.run([*compiler, *inputs, "-o", folder / "run"], check=True)
    return folder / "run"


@pytest.mark.parametrize("portable", [False, True])
def test_odd_shapes_are_clean(driver, portable):
    settings = {"ASAN_OPTIONS": "detect_leaks=0"} | (
        {"ECPPO_PORTABLE_KERNELS": "1"} if portable else {}
    )
    done = subprocess.run([driver], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() == ("portable" if portable else _network_cpu.instructions())

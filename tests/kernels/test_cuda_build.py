"""The ECPPO_CUDA switch, and what can be checked of the built CUDA module without a GPU."""

import importlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

SWITCH = Path(__file__).parents[2] / "csrc/cuda.cmake"
needs_cmake = pytest.mark.skipif(shutil.which("cmake") is None, reason="cmake is not on PATH")


def configure(folder, switch, *, with_broken_nvcc):
    """Configure a project of nothing but the switch, which can find no nvcc outside `folder`."""
    if with_broken_nvcc:
        (folder / "bin").mkdir()
        (folder / "bin/nvcc").write_text("#!/bin/sh\nexit 1\n")
        (folder / "bin/nvcc").chmod(0o755)
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(switch LANGUAGES NONE)
        set(CMAKE_FIND_ROOT_PATH "{folder}")
        set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)
        include("{SWITCH}")
    """)
    process = subprocess.run(
        ["cmake", "-S", folder, "-B", folder / "build"],
        env=os.environ | {"ECPPO_CUDA": switch, "CUDA_HOME": str(folder), "CUDACXX": ""},
        capture_output=True,
        text=True,
    )
    return process.returncode == 0, process.stdout + process.stderr


@needs_cmake
@pytest.mark.parametrize(
    ("switch", "with_broken_nvcc", "succeeds", "message"),
    [
        ("", False, True, "not built, since nvcc was not found"),
        ("AUTO", False, True, "not built, since nvcc was not found"),
        ("AUTO", True, False, "ECPPO_CUDA=OFF builds the CPU kernels alone"),
        ("ON", False, False, "ECPPO_CUDA=ON, but nvcc was not found"),
        ("off", True, True, "not built, since ECPPO_CUDA=OFF"),
        ("yes", False, False, "set it to AUTO, ON or OFF"),
    ],
)
def test_switch(tmp_path, switch, with_broken_nvcc, succeeds, message):
    succeeded, output = configure(tmp_path, switch, with_broken_nvcc=with_broken_nvcc)
    assert succeeded == succeeds, output
    assert message in output


@pytest.fixture
def cuda_module():
    switch = os.environ.get("ECPPO_CUDA", "AUTO").upper()
    if switch == "OFF" or (switch != "ON" and shutil.which("nvcc") is None):
        pytest.skip("the CUDA kernel is not built here")
    return importlib.import_module("ecppo_kernels._objective_cuda")


def test_cuda_module_has_code_for_turing_and_later(cuda_module):
    if os.environ.get("CUDAARCHS"):
        pytest.skip("CUDAARCHS replaces the list")
    binary = Path(cuda_module.__file__).read_bytes()
    assert all(f"-arch sm_{number}".encode() in binary for number in (75, 80, 90))


def test_cuda_module_imports_and_names_the_same_target(cuda_module):
    cpu_module = importlib.import_module("ecppo_kernels._objective_cpu")
    assert list(cuda_module.handlers()) == list(cpu_module.handlers())

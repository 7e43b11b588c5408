"""A kernel that runs out of memory, in a process of its own whose address space is limited.

A block of a wide layer's activations is far larger than its weights, so XLA's buffers fit where
a task's own memory does not.
"""

import os
import subprocess
import sys

import pytest

LIMITED = """
import contextlib, resource, sys
import jax, numpy as np, psutil
import ecppo
from ecppo.kernels import backend, perceptron, rows
from ecppo_kernels import _network_cpu

@contextlib.contextmanager
def room_for(megabytes):
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + megabytes * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)

assert backend.choose("network", "native").native
"""
FORWARD = """
_network_cpu.set_helpers(int(sys.argv[1]) - 1)

def sum_of_ones(width):
    shapes = (1, 16, width), (1, width, 1)
    layers = [{"kernel": np.ones(s, "f4"), "bias": np.zeros(s[::2], "f4")} for s in shapes]
    batch = rows.Batch(rows.DenseRows(np.ones((4096, 16), "f4")), np.arange(4096))
    arguments = jax.device_put((layers, batch))
    compiled = jax.jit(lambda *given: perceptron.apply(*given, "relu")).lower(*arguments).compile()
    return lambda: np.unique(compiled(*arguments))

narrow, wide = sum_of_ones(32), sum_of_ones(2**19)
for _ in range(3):
    print(narrow())
    try:
        with room_for(200):
            wide()
    except jax.errors.JaxRuntimeError as error:
        print(error)
"""
TRAINING = """
from ecppo.training.seeds import Seeds

settings = {"agent": "ppo", "steps": 2048, "backend": "native", "progress": False}
ecppo.train("CartPole-v1", **settings)  # XLA starts its threads.
Seeds._call = room_for(8)(Seeds._call)  # The updates, once they are compiled.
try:
    ecppo.train("CartPole-v1", hidden=[16384], **settings)
except ecppo.UsageError as error:
    print(error, error.__cause__, sep="\\n")
"""


def printed_by(script, *arguments):
    # Each further arena of malloc would reserve address space, which counts against the limit.
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-c", LIMITED + script, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_task_without_memory_raises_and_the_next_call_works(threads):
    lines = printed_by(FORWARD, threads)
    assert lines[::2] == ["[512.]"] * 3 and len(lines) == 6
    for error in lines[1::2]:
        assert error.startswith("RESOURCE_EXHAUSTED") and "use a smaller batch or network" in error


@pytest.mark.slow
def test_training_says_what_to_lower():
    advice, cause = printed_by(TRAINING)
    assert "this run ran out of memory" in advice and "lower" in advice
    assert "an ecppo kernel ran out of memory" in cause

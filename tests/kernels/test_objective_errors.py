"""Bad arguments, and kernels that are missing or do not load."""

import importlib.machinery
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

from ecppo.core.clipping import SigmoidSchedule
from ecppo.errors import UsageError
from ecppo.kernels.backend import choose
from ecppo.kernels.objective import clipped_objective

GOOD = {"log_prob": np.zeros(4), "old_log_prob": np.zeros(4), "advantages": np.eye(2, 4)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_prob": np.zeros((2, 4))}, r"^log_prob has shape \(2, 4\).*jax\.vmap"),
        ({"log_prob": np.zeros(0)}, r"^log_prob has shape \(0,\)"),
        ({"log_prob": "text"}, "^log_prob is not an array"),
        ({"old_log_prob": np.zeros((4, 1))}, r"^old_log_prob has shape \(4, 1\).*\(4,\)"),
        ({"advantages": np.zeros(4)}, r"^advantages has shape \(4,\).*advantages\[None\]"),
        ({"advantages": np.zeros((4, 2))}, r"^advantages has shape \(4, 2\).*row of 4"),
        ({"advantages": 1j * np.eye(2, 4)}, "^advantages is not an array of real"),
        ({"advantages": None}, "^advantages is not an array"),
        ({"draws": np.zeros((0, 4))}, r"^draws has shape \(0, 4\).*at least one row"),
        ({"draws": [[1, 2], [3]]}, "^draws is not an array"),
        ({"clip": 0}, "^clip is 0; pass a positive"),
        ({"clip": float("nan")}, "^clip is nan"),
        ({"clip": np.ones(4)}, r"^clip has shape \(4,\); pass a scalar"),
        ({"clip": "0.2"}, "^clip is not an array"),
        ({"schedule": SigmoidSchedule(low=-1)}, r"^schedule\.low is -1; pass a positive"),
        ({"schedule": SigmoidSchedule(slope=np.inf)}, r"^schedule\.slope is inf; pass a finite"),
        ({"schedule": 1.0}, "^schedule is 1.0; pass a SigmoidSchedule"),
        ({"schedule": SigmoidSchedule}, "^schedule is <class.*pass a SigmoidSchedule"),
        ({"schedule": lambda u: u[:, None]}, r"^schedule returned shape \(4, 1\)"),
        ({"backend": "natve"}, "Did you mean native"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(UsageError, match=message):
        clipped_objective(**GOOD | change)


@pytest.mark.parametrize(
    ("position", "shape"),
    [(0, ()), (1, (3,)), (2, (4,)), (2, (0, 4)), (3, (2, 5)), (4, (4,)), (5, (3,)), (7, (2, 4))],
)
def test_the_handler_refuses_buffers_that_it_would_overrun(position, shape):
    shapes = [(4,), (4,), (2, 4), (3, 4), (5,), (4,), (4,), (4,)]
    shapes[position] = shape
    buffers = [np.zeros(shape, np.float32) for shape in shapes]
    with jax.default_device(jax.devices("cpu")[0]):
        choose("objective", "native")
        with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT: ecppo_clipped"):
            call = jax.ffi.ffi_call("ecppo_clipped_objective", buffers[5:])
            jax.block_until_ready(call(*buffers[:5]))


WITH_BROKEN_KERNELS = """
import json, sys, types
import jax

jax.config.update("jax_platforms", "cpu")
if sys.argv[1] == "missing":
    sys.modules["ecppo_kernels"] = None
else:
    sys.modules["ecppo_kernels"] = types.ModuleType("ecppo_kernels")
    sys.modules["ecppo_kernels"].__path__ = [sys.argv[2]]
    # An editable install would otherwise find the real module by its name.
    sys.meta_path[:] = [f for f in sys.meta_path if "ecppo_kernels" not in f.__module__]

from ecppo.errors import UsageError
from ecppo.kernels.objective import clipped_objective

def loss(backend):
    arrays = [0.5, 0.0], [0.0, 0.0], [[1.0, -1.0]]
    return float(jax.jit(lambda: clipped_objective(*arrays, backend=backend)[0])())

outcome = {"auto": loss("auto"), "again": loss("auto"), "reference": loss("reference")}
try:
    loss("native")
except UsageError as error:
    outcome["native"] = str(error)
print(json.dumps(outcome))
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("missing", "ModuleNotFoundError"), ("corrupt", "ImportError"), ("rejected", "Error")],
)
@pytest.mark.slow
def test_auto_falls_back_and_says_so_while_native_fails(tmp_path, fault, cause):
    if fault == "corrupt":
        library = f"_objective_cpu{importlib.machinery.EXTENSION_SUFFIXES[0]}"
        (tmp_path / library).write_text("not a shared library")
    elif fault == "rejected":
        source = "def handlers(): return {'ecppo_clipped_objective': 'not a capsule'}"
        (tmp_path / "_objective_cpu.py").write_text(source)
    process = subprocess.run(
        [sys.executable, "-c", WITH_BROKEN_KERNELS, fault, tmp_path], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    outcome = json.loads(process.stdout)
    assert outcome["auto"] == outcome["again"] == outcome["reference"]
    assert outcome["auto"] == pytest.approx(-0.2 * 1.983520 / 2, abs=1e-6)
    assert process.stderr.count("clipped_objective runs in plain JAX") == 1
    for text in (process.stderr, outcome["native"]):
        assert cause in text
        assert "pip install ./csrc" in text

"""Loads the native kernels on first use, and chooses between them and the reference ops."""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax

from ecppo.errors import UsageError, suggest
from ecppo.kernels.rows import PackedRows

Backend = Literal["auto", "native", "reference"]
Op = Literal["objective", "network"]

_MODULES = {
    ("objective", "cpu"): "_objective_cpu",
    ("objective", "cuda"): "_objective_cuda",
    ("network", "cpu"): "_network_cpu",
}
_REMEDIES = {
    "cpu": "install them with `pip install ./csrc` from the repository (needs a C++17 compiler)",
    "cuda": "rebuild them with `ECPPO_CUDA=ON pip install --force-reinstall --no-deps ./csrc` "
    "(needs nvcc)",
}


@dataclass(frozen=True)
class Choice:
    """Whether an op runs natively, and why."""

    native: bool
    reason: str


def usable_devices() -> list[Any]:
    """This process's devices, or only the one that `jax.default_device` chose."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def default_platform() -> str:
    """Where computations run by default: "cpu", "cuda", "rocm", "tpu"... Starts the backend."""
    device = usable_devices()[0]
    if device.platform == "gpu":
        return "cuda" if "cuda" in device.client.platform_version.lower() else "rocm"
    return device.platform


@functools.cache
def _register(op: Op, platform: str) -> str | None:
    """Register an op's handlers, and return what went wrong, if anything.

    The backend must have started: only then is a version mismatch an exception that can be
    caught, rather than a failure of all of JAX.
    """
    try:
        module = importlib.import_module(f"ecppo_kernels.{_MODULES[op, platform]}")
        for name, handler in module.handlers().items():
            jax.ffi.register_ffi_target(
                name, handler, platform="CUDA" if platform == "cuda" else platform
            )
    except Exception as error:  # Loaders and XLA raise many types; each means "unusable".
        return f"{type(error).__name__}: {error}"
    return None


def choose(op: Op, backend: str) -> Choice:
    """Decide how `op` runs. `auto` falls back; `native` raises if the kernels do not load."""
    if backend not in get_args(Backend):
        raise UsageError(f"backend {backend!r} is unknown. {suggest(backend, get_args(Backend))}")
    if backend == "reference":
        return Choice(False, "the reference backend was requested")
    platform = default_platform()
    if (op, platform) not in _MODULES:
        reason = f"there is no {op} kernel for {platform}"
        if backend == "native" and platform not in _REMEDIES:
            raise UsageError(f"backend 'native': {reason}; use backend 'auto'.")
        return Choice(False, reason)
    failure = _register(op, platform)
    if failure is None:
        return Choice(True, f"the {platform} kernel is installed")
    reason = f"the {platform} kernels did not load ({failure}); {_REMEDIES[platform]}"
    if backend == "native":
        raise UsageError(f"backend 'native': {reason}, or use backend 'auto'.")
    return Choice(False, reason)


def choose_network(backend: str, capacity: int, widths: Sequence[int]) -> Choice:
    """Decide how the built-in perceptron runs, and so which store holds its observations.

    Args:
        backend: "auto", "native" or "reference".
        capacity: the number of rows in a rollout's store.
        widths: the features of an observation, each hidden layer's units, and the outputs.

    Returns:
        The choice, whose `native` goes to `create_store`.

    Raises:
        UsageError: as `choose` does.
    """
    choice = choose("network", backend)
    if choice.native and not PackedRows.can_hold(capacity, widths[0]):
        return Choice(False, "a rollout's observations are past the kernel's 2^30 values")
    return choice

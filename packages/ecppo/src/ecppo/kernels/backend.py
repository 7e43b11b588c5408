"""This module loads the native kernels on first use, and chooses between them and plain JAX."""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax

from ecppo.errors import UsageError, suggest
from ecppo.kernels.self_check import check_objective
from ecppo.runtime import within_quota

Backend = Literal["auto", "native", "reference"]
Op = Literal["objective", "network"]

_MODULES = {
    ("objective", "cpu"): "_objective_cpu",
    ("objective", "cuda"): "_objective_cuda",
    ("network", "cpu"): "_network_cpu",
}
# Each must equal its module's INTERFACE, which rises when a handler's signature changes.
_INTERFACES = {"objective": 1, "network": 7}
# The tests cannot run these platforms' kernels, so each is checked on first use.
_CHECKED_ON_FIRST_USE = ("cuda",)
# An update has few tasks that are independent of each other.
_MAX_THREADS = 8
_limits: list[int] = []
_REMEDIES = {
    "cpu": "install them with `pip install ./csrc` from the repository (needs a C++17 compiler)",
    "cuda": "rebuild them with `ECPPO_CUDA=ON pip install --force-reinstall --no-deps ./csrc` "
    "(needs nvcc)",
}


@dataclass(frozen=True)
class Choice:
    """A choice says whether an op runs natively, and why."""

    native: bool
    reason: str


def usable_devices() -> list[Any]:
    """Return this process's devices, or only the one that `jax.default_device` chose."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def available_cores() -> list[int]:
    """Return the numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def default_platform() -> str:
    """Start the backend and return the default platform, such as "cpu", "cuda" or "tpu"."""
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
        module = _module(op, platform)
        if (interface := getattr(module, "INTERFACE", 1)) != _INTERFACES[op]:
            age = "an older" if interface < _INTERFACES[op] else "a newer"
            return f"they were built for {age} version of ecppo"
        for name, handler in module.handlers().items():
            jax.ffi.register_ffi_target(
                name, handler, platform="CUDA" if platform == "cuda" else platform
            )
    except Exception as error:  # Loaders and XLA raise many types; each means "unusable".
        return f"{type(error).__name__}: {error}"
    if op == "network":
        _apply_limits()
    return None


def _module(op: Op, platform: str) -> Any:
    return importlib.import_module(f"ecppo_kernels.{_MODULES[op, platform]}")


_check_once = functools.cache(check_objective)


def _find_fault(op: Op, platform: str) -> str | None:
    if (failure := _register(op, platform)) is not None:
        return f"the {platform} kernels did not load ({failure}); {_REMEDIES[platform]}"
    if op == "objective" and platform in _CHECKED_ON_FIRST_USE:
        for device in {device.device_kind: device for device in usable_devices()[::-1]}.values():
            if (failure := _check_once(device)) is not None:
                return (
                    f"the {platform} kernel failed its check ({failure}); with CUDAARCHS=native "
                    f"set, {_REMEDIES[platform]}"
                )
    return None


def has_kernel(op: Op) -> bool:
    """Return whether a kernel is written for the default device, installed or not."""
    return (op, default_platform()) in _MODULES


def choose(op: Op, backend: str) -> Choice:
    """Decide how an op runs on the default device.

    The backend "auto" falls back to plain JAX, "native" raises a `UsageError` instead, and
    "reference" is always plain JAX.
    """
    if backend not in get_args(Backend):
        raise UsageError(f"backend {backend!r} is unknown. {suggest(backend, get_args(Backend))}")
    if backend == "reference":
        return Choice(False, "the reference backend was requested")
    platform = default_platform()
    if not has_kernel(op):
        reason = f"there is no {op} kernel for {platform}"
        if backend == "native" and platform not in _REMEDIES:
            raise UsageError(f"backend 'native': {reason}; use backend 'auto'.")
        return Choice(False, reason)
    if (fault := _find_fault(op, platform)) is None:
        return Choice(True, f"the {platform} kernel is installed")
    if backend == "native":
        raise UsageError(f"backend 'native': {fault}, or use backend 'auto'.")
    return Choice(False, fault)


@contextlib.contextmanager
def threads_per_call(count: int) -> Iterator[None]:
    """Limit each call of the network kernel in this process to `count` threads, with the caller's.

    Where limits overlap, the lowest holds. No result depends on them.
    """
    if default_platform() != "cpu" or _register("network", "cpu") is not None:
        yield
        return
    _limits.append(count)
    try:
        _apply_limits()
        yield
    finally:
        _limits.remove(count)
        _apply_limits()


def _apply_limits() -> None:
    threads = min([within_quota(len(available_cores())), _MAX_THREADS, *_limits])
    _module("network", "cpu").set_helpers(threads - 1)

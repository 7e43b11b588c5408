"""The process that JAX runs in: its cores, backends and precision, and whether it is a fork."""

import functools
import math
import os
from typing import Any

import jax
import proclimits

from ecppo.errors import UsageError

_COMPILING = "/jax/core/compile/backend_compile_duration"
_is_forked = False


class ForkError(UsageError):
    """JAX would hang in this process."""


def within_quota(cores: int) -> int:
    """Limit `cores` to as many as a container's CPU quota keeps busy."""
    return min(cores, math.ceil(proclimits.get_cpu_limit() or cores))


def full_precision() -> Any:
    """Turn off a GPU's 10-bit matrix products, unless the user has chosen a precision."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def keep_cpu_backend() -> None:
    """Add the CPU backend, which callbacks need, to JAX_PLATFORMS. As the last it is no default."""
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")


def require_cpu_backend() -> None:
    """Raise a UsageError if JAX had started before `keep_cpu_backend`."""
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        raise UsageError(
            "an environment outside JAX needs JAX's CPU backend too, and JAX has started without "
            "it. Set JAX_PLATFORMS=cuda,cpu, or leave it unset."
        ) from None


@functools.cache
def guard_forks() -> None:
    """Watch for forks once JAX is in use, since a forked child lacks XLA's threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def require_unforked() -> None:
    if _is_forked:
        raise ForkError(
            "this process was forked after JAX had started, so JAX would hang here. Start "
            'processes with spawn, as in multiprocessing.get_context("spawn").'
        )


def _note_fork() -> None:
    """Refuse to compile in a fork, where it would hang. Compiled programs may still run."""
    global _is_forked
    _is_forked = True
    jax.monitoring.register_scalar_listener(_refuse_to_compile)


def _refuse_to_compile(event: str, value: float, **details: Any) -> None:
    if event == _COMPILING:
        require_unforked()

"""Refuses a run that cannot fit in memory, before anything is compiled."""

import contextlib
from collections.abc import Iterator

import jax
import proclimits
import psutil

from ecppo.agents.base import Agent
from ecppo.agents.footprint import bytes_of
from ecppo.errors import UsageError
from ecppo.kernels.backend import usable_devices


def bytes_needed(agent: Agent) -> dict[str, int]:
    """Estimate the run's memory by purpose. Each further seed counts as twice its weights."""
    needs, seeds = agent.bytes_needed(), agent.config.seeds
    if seeds > 1:
        each = bytes_of(agent.weight_shapes)
        needs["the other seeds (lower seeds)"] = 2 * (seeds - 1) * each
    return needs


def require_memory(agent: Agent, beside: dict[str, int] | None = None) -> None:
    needs = bytes_needed(agent) | (beside or {})
    total, room = sum(needs.values()), available_bytes()
    if total > room:
        largest = max(needs, key=needs.__getitem__)
        raise UsageError(
            f"this run needs at least {total / 1e9:,.1f} GB of memory, and there are "
            f"{room / 1e9:,.1f}. {needs[largest] / 1e9:,.1f} GB of that is for {largest}."
        )


def available_bytes() -> int:
    """Return the accelerators' memory, or on a CPU the tightest limit on this process."""
    on_devices = [
        (device.memory_stats() or {}).get("bytes_limit", 0) for device in usable_devices()
    ]
    if all(on_devices):
        return sum(on_devices)
    limits = [shared_bytes()]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(r)[0] for r in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def shared_bytes() -> int:
    """Return the memory that this process and its children share: a container's limit, if any."""
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else psutil.virtual_memory().total + psutil.swap_memory().total


@contextlib.contextmanager
def explain_out_of_memory(agent: Agent) -> Iterator[None]:
    """Turn running out of memory into a UsageError. The estimate is only a lower bound."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        needs = agent.bytes_needed()
        largest = max(needs, key=needs.__getitem__, default="the seeds (lower seeds)")
        raise UsageError(f"this run ran out of memory. Most of it goes to {largest}.") from error

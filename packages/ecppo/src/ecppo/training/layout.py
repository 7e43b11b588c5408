"""Assigns seeds to devices and threads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ecppo.kernels.backend import available_cores, default_platform, usable_devices
from ecppo.runtime import within_quota


class Group(NamedTuple):
    """Seeds that advance in one call of the compiled program."""

    device: Any
    positions: range


class Layout(NamedTuple):
    groups: list[Group]
    threads: int
    reason: str
    cores_per_seed: int = 1
    """How many threads the kernel may share one seed's work among."""


def usable_cores() -> int:
    return within_quota(len(available_cores()))


def plan_layout(seeds: int, workers: int | None = None, *, on_host: bool = False) -> Layout:
    devices = usable_devices()
    cores = min(workers or usable_cores(), usable_cores())
    if on_host:
        reason = "one seed after another, since the environment runs in Python"
        return Layout(_one_seed_per_group(seeds, devices[:1]), 1, reason, cores)
    if default_platform() != "cpu":
        blocks = np.array_split(np.arange(seeds), min(seeds, len(devices)))
        groups = [Group(devices[i], range(each[0], each[-1] + 1)) for i, each in enumerate(blocks)]
        return Layout(groups, len(groups), f"seeds vmapped on each of {len(groups)} device(s)")
    # On a CPU, one seed at a time stays in its core's cache, which vmapped seeds do not.
    threads = min(seeds, workers or usable_cores())
    reason = f"one seed at a time on each of {threads} core(s)"
    if (each := max(cores // threads, 1)) > 1:
        reason = f"{threads} seed(s) at a time, each on up to {each} cores"
    return Layout(_one_seed_per_group(seeds, devices), threads, reason, each)


def _one_seed_per_group(seeds: int, devices: Sequence[Any]) -> list[Group]:
    return [Group(devices[seed % len(devices)], range(seed, seed + 1)) for seed in range(seeds)]

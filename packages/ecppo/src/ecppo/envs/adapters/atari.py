"""Single ALE games, whose seeded reset would load the ROM again and take 15 times as long.

A game's later episodes let the emulator's generator run on, as ALE's unseeded reset does. So a
replay needs the emulator as it was before the reset, beside the seed.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np


def is_game(env: Any) -> bool:
    module = sys.modules.get("ale_py.env")
    return module is not None and isinstance(env.unwrapped, module.AtariEnv)


def saved_emulator(env: Any) -> bytes:
    return env.unwrapped.clone_state(include_rng=True).serialize()


def restore_emulator(env: Any, saved: bytes) -> None:
    env.unwrapped.restore_state(sys.modules["ale_py"].ALEState(saved))


@contextlib.contextmanager
def keeping_rom(env: Any) -> Iterator[None]:
    """Skip loading the ROM in a reset. A seed still reaches the wrappers and `np_random`."""
    env.unwrapped.load_game = lambda: None
    try:
        yield
    finally:
        del env.unwrapped.load_game


def as_arrays(emulators: list[bytes]) -> dict[str, np.ndarray]:
    """Pack emulators for a snapshot. Those of episodes that began by loading the ROM are empty."""
    return {
        "emulator_sizes": np.array([len(saved) for saved in emulators]),
        "emulators": np.frombuffer(b"".join(emulators), np.uint8),
    }


def from_arrays(snapshot: dict[str, np.ndarray]) -> list[bytes]:
    if "emulators" not in snapshot:
        return [b""] * len(snapshot["seeds"])
    ends = np.cumsum(snapshot["emulator_sizes"])[:-1]
    return [saved.tobytes() for saved in np.split(snapshot["emulators"], ends)]

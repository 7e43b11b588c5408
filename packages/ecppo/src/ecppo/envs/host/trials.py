"""Short plays of a pool by seeded random actions, which show what its episodes depend on."""

from collections.abc import Callable
from typing import Protocol

import jax
import numpy as np

from ecppo.envs.host.pool import Outcome, Reader, View

STEPS = 12


class Playable(Protocol):
    def reset(self, seeds: np.ndarray) -> View: ...

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome: ...


class RandomPlayer:
    """Plays pools of `size` instances, and only what their masks allow."""

    def __init__(self, reader: Reader, size: int = 1) -> None:
        actions = reader.spaces.actions
        self._shape = size, actions.size
        self._choose = jax.jit(
            lambda outputs, noise: actions.to_env(actions.sample(actions.init(), outputs, noise))
        )

    def start(self, pool: Playable, seed: int) -> Callable[[], np.ndarray]:
        """Reset `pool`, and give a function that takes a step and lists every number it showed."""
        seeds = np.arange(seed, seed + self._shape[0], dtype=np.uint32)
        generator, view = np.random.default_rng(seed), pool.reset(seeds)

        def step() -> np.ndarray:
            nonlocal view
            allowed = np.ones(self._shape, bool) if view.masks is None else view.masks
            outputs = np.where(allowed, 0, -np.inf).astype(np.float32)
            noise = generator.standard_normal(self._shape, np.float32)
            outcome = pool.step(np.asarray(self._choose(outputs, noise)), seeds)
            view = outcome.view
            shown = outcome.rewards, outcome.terminated, outcome.truncated, *outcome.finals
            return np.nan_to_num(np.concatenate([part.ravel() for part in shown], dtype="f4"))

        return step

    def play(self, pool: Playable, seed: int = 0) -> np.ndarray:
        """Give what `pool` shows in each of a few steps, as [steps, numbers]."""
        step = self.start(pool, seed)
        return np.stack([step() for _ in range(STEPS)])


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two plays differ by no more than rounding."""
    return np.allclose(first, second, 1e-4, 1e-6)

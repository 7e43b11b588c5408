"""The batched interface that the learner steps."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import numpy as np

from ecppo.core.spaces import Spaces


class Step(NamedTuple):
    """One step of every copy. Where an episode ended, `observation` already starts the next."""

    observation: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    final_observation: jax.Array


class Environment(ABC):
    """Copies of one environment, with flat float32 observations. Traceable by `jit`."""

    spaces: Spaces
    on_host = False
    """Whether the copies live in Python. Only then do the last four methods have work to do."""

    @abstractmethod
    def reset(self, keys: jax.Array) -> tuple[Any, jax.Array]:
        """The state and the observations of new copies, one for each key."""

    @abstractmethod
    def step(self, keys: jax.Array, state: Any, actions: jax.Array) -> tuple[Any, Step]: ...

    def snapshot(self, state: Any) -> dict[str, np.ndarray]:
        """What a checkpoint needs besides `state`."""
        return {}

    def restore(
        self, state: Any, snapshot: dict[str, np.ndarray], observations: np.ndarray
    ) -> None:
        """Bring the copies back to where they gave `observations`."""
        return

    def raise_pending(self) -> None:
        """Raise what went wrong inside a compiled program, if anything did."""
        return

    def close(self, state: Any) -> None:
        return

"""A network is a stack of members that share one architecture."""

from typing import Any, Protocol

import jax

from ecppo.kernels.rows import Batch


class Network(Protocol):
    """Every leaf of `params` has a leading axis of members."""

    def init(self, key: jax.Array, members: int) -> Any:
        """Initialise `members` independent networks."""

    def apply(self, params: Any, batch: Batch) -> jax.Array:
        """Return the outputs [members, observations, outputs]."""

    def mean_squared_gradients(self, params: Any, batch: Batch) -> tuple[jax.Array, Any]:
        """Return the outputs, and the mean over observations of each one's squared gradient."""

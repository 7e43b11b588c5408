"""The critic interface. Its defaults are PPO's single value network."""

from typing import Any

import jax
import jax.numpy as jnp

from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network


class Critic:
    """One value network, and the base class of all other critics.

    A critic has `params`, which the optimiser trains, and a `state`, which it never sees. Both are
    pytrees of arrays and are checkpointed. Methods are pure and run under `jit`. A `batch` of B
    observations is opaque: hand it to `network`, whose outputs are [members, B, 1].
    """

    def init(self, network: Network, key: jax.Array) -> tuple[Any, Any]:
        """The first `params` and `state`."""
        return network.init(key, 1), ()

    def heads(self, network: Network, params: Any, batch: Batch) -> jax.Array:
        """The trained part of each head's values, [H, B]."""
        return network.apply(params, batch)[..., 0]

    def offsets(self, network: Network, state: Any, batch: Batch) -> jax.Array:
        """A frozen part added to the heads, [H, B] or a scalar. Evaluated once per rollout."""
        return jnp.float32(0)

    def draws(self, network: Network, params: Any, state: Any, batch: Batch) -> jax.Array | None:
        """Posterior samples of the value, [K, B], or None if the heads are the samples."""
        return None

    def before_rollout(self, state: Any, key: jax.Array) -> Any:
        """The state for the next update."""
        return state

    def after_step(self, network: Network, params: Any, state: Any, batch: Batch) -> Any:
        """The state after an optimiser step on `batch` has produced `params`."""
        return state

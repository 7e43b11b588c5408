"""The defaults of the critic interface are PPO's single value network."""

from typing import Any

import jax
import jax.numpy as jnp

from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network


class Critic:
    """This is one value network, and the base class of all other critics.

    A critic has `params`, which the optimiser trains, and a `state`, which it never sees. Both are
    pytrees of arrays and are checkpointed. Methods are pure and run under `jit`. A `batch` of B
    observations is opaque: hand it to `network`, whose outputs are [members, B, 1].

    `network.init(key, members)` makes the parameters of a stack of networks, and
    `network.apply(params, batch)` evaluates them. `network.mean_squared_gradients(params, batch)`
    gives the outputs and the Gauss-Newton diagonal. `check_critic` says what is wrong with a
    subclass.

    Example:
        >>> class Three(Critic):
        ...     def init(self, network, key):
        ...         return network.init(key, 3), ()
        >>> policy = ecppo.train("Catch-bsuite", critic=Three, steps=8192).policy()
        >>> policy.value_draws(jnp.zeros((10, 5))).shape
        (3,)
    """

    def init(self, network: Network, key: jax.Array) -> tuple[Any, Any]:
        """Return the first `params` and `state`, once for each seed."""
        return network.init(key, 1), ()

    def heads(self, network: Network, params: Any, batch: Batch) -> jax.Array:
        """Evaluate the H heads, each of which regresses on its own λ-return.

        Args:
            params: The trained parameters, with respect to which this is differentiated.
            batch: The rollout's observations, or a minibatch of them.

        Returns:
            The trained part of each head's values, [H, B].
        """
        return network.apply(params, batch)[..., 0]

    def offsets(self, network: Network, state: Any, batch: Batch) -> jax.Array:
        """Return a frozen part [H, B], or a scalar, that is added to the heads once per rollout."""
        return jnp.float32(0)

    def draws(self, network: Network, params: Any, state: Any, batch: Batch) -> jax.Array | None:
        """Sample K values [K, B] from the posterior, or return None if the heads are the samples.

        Their spread is the uncertainty.
        """
        return None

    def before_rollout(self, state: Any, key: jax.Array) -> Any:
        """Return the state for this update, for example with fresh noise from `key`."""
        return state

    def after_step(self, network: Network, params: Any, state: Any, batch: Batch) -> Any:
        """Return the state after an optimiser step, for example to track a curvature.

        `params` are those that the step produced, and `batch` is its minibatch.
        """
        return state

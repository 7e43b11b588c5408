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
        """Make the critic, once for each seed.

        Args:
            network: The stack of value networks.
            key: A JAX key.

        Returns:
            The first `params` and `state`.
        """
        return network.init(key, 1), ()

    def heads(self, network: Network, params: Any, batch: Batch) -> jax.Array:
        """Evaluate the H heads, each of which regresses on its own λ-return.

        Args:
            network: As for `init`.
            params: The trained parameters, with respect to which this is differentiated.
            batch: The rollout's observations, or a minibatch of them.

        Returns:
            The trained part of each head's values, [H, B].
        """
        return network.apply(params, batch)[..., 0]

    def offsets(self, network: Network, state: Any, batch: Batch) -> jax.Array:
        """Evaluate a frozen part that is added to the heads, once per rollout.

        Args:
            network: As for `init`.
            state: The untrained state.
            batch: The rollout's observations.

        Returns:
            [H, B], or a scalar.
        """
        return jnp.float32(0)

    def draws(self, network: Network, params: Any, state: Any, batch: Batch) -> jax.Array | None:
        """Sample K values from the posterior. Their spread is the uncertainty.

        Args:
            network: As for `init`.
            params: The trained parameters.
            state: The untrained state.
            batch: The rollout's observations.

        Returns:
            [K, B], or None if the heads are the samples.
        """
        return None

    def before_rollout(self, state: Any, key: jax.Array) -> Any:
        """Change the state once per update, as to draw fresh noise.

        Args:
            state: The untrained state.
            key: A fresh JAX key.

        Returns:
            The state for this update.
        """
        return state

    def after_step(self, network: Network, params: Any, state: Any, batch: Batch) -> Any:
        """Change the state after each optimiser step, as to track a curvature.

        Args:
            network: As for `init`.
            params: The parameters that the step produced.
            state: The untrained state.
            batch: The step's minibatch.

        Returns:
            The next state.
        """
        return state

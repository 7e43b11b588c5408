"""A critic whose heads value every action needs no actor."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.critics.ensemble import EnsembleCritic
from ecppo.kernels.rows import Batch
from ecppo.learning.model import Model, Values, Weights, masked
from ecppo.networks.base import Network


@dataclass(frozen=True, kw_only=True)
class QModel(Model):
    """Its `value_network` has an output for each action."""

    thompson: bool = False
    """If true, observation n of a batch follows head n mod H instead of the heads' mean."""

    def values(self, weights: Weights, batch: Batch) -> Values:
        """Return the Q-values, [B, actions, H]."""
        trained = heads = self.value_network.apply(weights.params.critic, batch)
        if isinstance(self.critic, EnsembleCritic):
            heads += self.critic.prior_scale * self.value_network.apply(weights.critic_state, batch)
        return Values(jnp.moveaxis(trained, 0, -1), jnp.moveaxis(heads, 0, -1), None)

    def policy_outputs(self, weights: Weights, batch: Batch, mask: Any) -> jax.Array:
        heads = self.values(weights, batch).heads
        if not self.thompson:
            return masked(heads.mean(axis=-1), mask)
        rows = jnp.arange(len(heads))
        return masked(heads[rows, :, rows % heads.shape[-1]], mask)

    def acting_network(self, weights: Weights) -> tuple[Network, Any] | None:
        is_one = not isinstance(self.critic, EnsembleCritic)
        return (self.value_network, weights.params.critic) if is_one else None

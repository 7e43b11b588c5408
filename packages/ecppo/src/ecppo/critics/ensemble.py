"""The critic of Ensemble-ECPPO is an ensemble of value networks with randomised priors."""

from dataclasses import dataclass
from typing import Any

import jax

from ecppo.core.noise import normal_like
from ecppo.critics.base import Critic
from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network

_PRIOR_BIAS_SCALE = 0.1


@dataclass(frozen=True)
class EnsembleCritic(Critic):
    """Head i is network i plus `prior_scale` times a frozen network of its own, kept as state."""

    size: int
    prior_scale: float

    def init(self, network: Network, key: jax.Array) -> tuple[Any, Any]:
        prior_key, bias_key = jax.random.split(jax.random.fold_in(key, 2**31))
        priors = network.init(prior_key, self.size)
        priors = jax.tree.map_with_path(
            lambda path, leaf, noise: _PRIOR_BIAS_SCALE * noise if path[-1].key == "bias" else leaf,
            priors,
            normal_like(bias_key, priors),
        )
        return network.init(key, self.size), priors

    def offsets(self, network: Network, state: Any, batch: Batch) -> jax.Array:
        return self.prior_scale * network.apply(state, batch)[..., 0]

"""Your own critic: its uncertainty is the disagreement with a slowly moving copy of itself."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

import ecppo


class LaggingCritic(ecppo.Critic):
    def init(self, network: Any, key: jax.Array) -> tuple[Any, Any]:
        params = network.init(key, 1)
        return params, params  # The second is the state, which the optimiser never sees.

    def draws(self, network: Any, params: Any, state: Any, batch: Any) -> jax.Array:
        return jnp.concatenate([self.heads(network, p, batch) for p in (params, state)])

    def after_step(self, network: Any, params: Any, state: Any, batch: Any) -> Any:
        return optax.incremental_update(params, state, step_size=0.02)


if __name__ == "__main__":
    ecppo.check_critic(LaggingCritic())
    result = ecppo.train("Catch-bsuite", critic=LaggingCritic(), steps=100_000)
    print("return:", result.recent_return())

"""`FlaxNetwork` wraps a user's own network."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.kernels.rows import Batch


@dataclass(frozen=True)
class FlaxNetwork:
    """A user's flax module maps one observation to a vector of `outputs`."""

    module: nn.Module
    spaces: Spaces
    outputs: int

    def init(self, key: jax.Array, members: int) -> Any:
        if not isinstance(self.module, nn.Module):
            raise UsageError(f"network must return a flax.linen.Module, not {self.module!r}.")
        example = self.spaces.unflatten(jnp.zeros(self.spaces.features, jnp.float32))
        outputs, variables = jax.vmap(lambda key: self.module.init_with_output(key, example))(
            jax.random.split(key, members)
        )
        if set(variables) != {"params"}:
            raise UsageError(f"network may keep only 'params', but has {sorted(variables)}.")
        if getattr(outputs, "shape", None) != (members, self.outputs):
            raise UsageError(
                f"network({self.outputs}) must map one observation to shape ({self.outputs},), "
                f"but gives {jax.tree.map(lambda output: output.shape[1:], outputs)}."
            )
        return variables["params"]

    def apply(self, params: Any, batch: Batch) -> jax.Array:
        return jax.vmap(jax.vmap(self._apply_one, (None, 0)), (0, None))(params, batch.dense())

    def mean_squared_gradients(self, params: Any, batch: Batch) -> tuple[jax.Array, Any]:
        gradient = jax.grad(lambda member, features: self._apply_one(member, features).sum())
        per_example = jax.vmap(jax.vmap(gradient, (0, None)), (None, 0))

        def add(sums: Any, block: jax.Array) -> tuple[Any, None]:
            gradients = per_example(params, block)
            return jax.tree.map(lambda s, g: s + jnp.sum(g**2, axis=0), sums, gradients), None

        # In blocks, since all examples' gradients at once can take gigabytes.
        count = len(batch.rows)
        blocks = batch.dense().reshape(-1, math.gcd(count, 64), self.spaces.features)
        sums, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), blocks)
        return self.apply(params, batch), jax.tree.map(lambda total: total / count, sums)

    def _apply_one(self, member: Any, features: jax.Array) -> jax.Array:
        return jnp.float32(self.module.apply({"params": member}, self.spaces.unflatten(features)))

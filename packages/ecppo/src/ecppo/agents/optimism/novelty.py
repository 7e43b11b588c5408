"""Novelty: a network's error in copying a frozen random one (Burda et al., 2019)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.optimism.tuning import K
from ecppo.core.noise import normal_like
from ecppo.kernels.adam import AdamState, adam_init
from ecppo.kernels.rows import Batch
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.networks.perceptron import Perceptron

_BIAS_SCALE = 0.1


class NoveltyState(NamedTuple):
    target: Any
    predictor: Any
    adam: AdamState

    def _stored_as(self) -> dict[str, Any]:
        return {"target": self.target, "predictor": self.predictor, "adam": self.adam}


@dataclass(frozen=True)
class Novelty:
    features: int
    native: bool
    """Whether Adam runs on the kernel."""

    def init(self, key: jax.Array) -> NoveltyState:
        target_key, bias_key, key = jax.random.split(key, 3)
        target, predictor = self._network.init(target_key), self._network.init(key)
        target = [
            layer | {"bias": _BIAS_SCALE * noise["bias"]}
            for layer, noise in zip(target, normal_like(bias_key, target), strict=True)
        ]
        return NoveltyState(target, predictor, adam_init(predictor))

    def update(
        self, state: NoveltyState, observations: Batch, visible: jax.Array, orders: jax.Array
    ) -> tuple[NoveltyState, jax.Array]:
        """Each observation's novelty, before the predictor learns from the minibatches `orders`."""
        optimizer = Optimizer(K.get("nlr", 0.001), K.get("neps", 1e-8), 1e9)

        def outputs(layers: Any, batch: Batch) -> jax.Array:
            first = layers[0] | {"kernel": layers[0]["kernel"] * visible[:, None]}
            return self._network.apply([first, *layers[1:]], batch)[0]

        targets = outputs(state.target, observations)

        def errors(predictor: Any, rows: Any) -> jax.Array:
            return jnp.sum((outputs(predictor, observations[rows]) - targets[rows]) ** 2, axis=-1)

        def descend(state: NoveltyState, rows: jax.Array) -> tuple[NoveltyState, None]:
            gradients = jax.grad(lambda layers: errors(layers, rows).mean())(state.predictor)
            predictor, after = optimizer.step(
                state.predictor, gradients, OptimizerState(state.adam, None), native=self.native
            )
            return state._replace(predictor=predictor, adam=after.adam), None

        novelty = jnp.sqrt(errors(state.predictor, slice(None)))
        return jax.lax.scan(descend, state, orders)[0], novelty

    @property
    def _network(self) -> Perceptron:
        return Perceptron((self.features, 64, 64, 8), K.get("nact", "leaky_relu"))

"""Action distributions over a network's outputs [..., size].

Noise is drawn apart from sampling, so a rollout can draw all of its noise at once. Zero noise
gives the greedy action.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp

Params = dict[str, jax.Array]


@dataclass(frozen=True)
class Categorical:
    """A choice among `size` actions, which the environment numbers from `start`."""

    size: int
    start: int = 0

    def init(self) -> Params:
        return {}

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.gumbel(key, (*shape, self.size), jnp.float32)

    def sample(self, params: Params, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        return jnp.argmax(outputs + noise, axis=-1).astype(jnp.int32)

    def log_prob_and_entropy(
        self, params: Params, outputs: jax.Array, actions: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_probs = jax.nn.log_softmax(outputs)
        # A mask, since the gradient of a gather is a slow scatter.
        chosen = actions[..., None] == jnp.arange(self.size)
        entropy = -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)
        return jnp.sum(jnp.where(chosen, log_probs, 0.0), axis=-1), entropy

    def to_env(self, actions: jax.Array) -> jax.Array:
        return actions + self.start


@dataclass(frozen=True)
class Gaussian:
    """A diagonal Gaussian; the outputs are its mean, and its scale is learned apart.

    The learner keeps the unclipped sample, whose density it knows; only the environment sees
    the bounds.
    """

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def init(self) -> Params:
        return {"log_std": jnp.zeros(self.size, jnp.float32)}

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, (*shape, self.size), jnp.float32)

    def sample(self, params: Params, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        return outputs + jnp.exp(params["log_std"]) * noise

    def log_prob_and_entropy(
        self, params: Params, outputs: jax.Array, actions: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_normaliser = jnp.sum(params["log_std"] + 0.5 * math.log(2 * math.pi))
        distances = jnp.sum(jnp.square((actions - outputs) * jnp.exp(-params["log_std"])), axis=-1)
        entropy = jnp.full_like(distances, log_normaliser + 0.5 * self.size)
        return -0.5 * distances - log_normaliser, entropy

    def to_env(self, actions: jax.Array) -> jax.Array:
        clipped = jnp.clip(actions, jnp.float32(self.low), jnp.float32(self.high))
        return clipped.reshape(*actions.shape[:-1], *self.shape)


Distribution = Categorical | Gaussian

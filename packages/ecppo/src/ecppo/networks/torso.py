"""What actor and critic share, if anything: an encoder of images, then a memory."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.networks.convolutional import Convolutional
from ecppo.networks.recurrent import Gru


@dataclass(frozen=True)
class Torso:
    """Turns observations into the features that actor and critic read.

    With a memory, the features are the encoded observation and the memory side by side.
    """

    observation_size: int
    encoder: Convolutional | None
    memory_size: int
    """0 for no memory."""

    @property
    def outputs(self) -> int:
        return self._gru.inputs + self.memory_size

    def init(self, key: jax.Array) -> dict[str, Any]:
        encoder_key, memory_key = jax.random.split(key)
        return {
            "encoder": self.encoder.init(encoder_key) if self.encoder else None,
            "memory": self._gru.init(memory_key) if self.memory_size else None,
        }

    def step(self, params: Any, memory: Any, observations: jax.Array) -> tuple[jax.Array, Any]:
        """The features of `observations` [N, size], and the memory after them."""
        encoded = self.encode(params, observations)
        if not self.memory_size:
            return encoded, None
        memory = self._gru.step(params["memory"], memory, encoded)
        return jnp.concatenate([encoded, memory], axis=-1), memory

    def unroll(
        self, params: Any, memory: jax.Array, observations: jax.Array, ends: jax.Array
    ) -> jax.Array:
        """The features of sequences [T, N, size], whose memory is cleared after `ends` [T, N]."""
        encoded = self.encode(params, observations.reshape(-1, self.observation_size))
        encoded = encoded.reshape(*ends.shape, -1)
        memories = self._gru.unroll(params["memory"], memory, encoded, ends)
        return jnp.concatenate([encoded, memories], axis=-1)

    def encode(self, params: Any, observations: jax.Array) -> jax.Array:
        return self.encoder.apply(params["encoder"], observations) if self.encoder else observations

    @property
    def _gru(self) -> Gru:
        return Gru(
            self.encoder.outputs if self.encoder else self.observation_size, self.memory_size
        )

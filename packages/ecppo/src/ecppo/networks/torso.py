"""Actor and critic may share a torso: an image encoder, then a recurrent memory."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.kernels.torso import TorsoInputs, computed_features
from ecppo.networks.convolutional import Convolutional
from ecppo.networks.recurrent import Gru


@dataclass(frozen=True)
class Torso:
    """A torso turns observations into the features that actor and critic read.

    With a memory, the features are the encoded observation and the memory side by side. The plain
    JAX here is the specification of the kernel, which gives gradients by the weights alone.
    """

    observation_size: int
    encoder: Convolutional | None
    memory_size: int
    """A size of 0 means no memory."""

    @property
    def outputs(self) -> int:
        return self._gru.inputs + self.memory_size

    def init(self, key: jax.Array) -> dict[str, Any]:
        encoder_key, memory_key = jax.random.split(key)
        return {
            "encoder": self.encoder.init(encoder_key) if self.encoder else None,
            "memory": self._gru.init(memory_key) if self.memory_size else None,
        }

    def step(
        self, params: Any, memory: Any, observations: jax.Array, *, native: bool = False
    ) -> tuple[jax.Array, Any]:
        """Return the features of `observations` [N, size], and the memory after them."""
        if not self.memory_size:
            return self.encode(params, observations, native=native), None
        if native:
            ends = jnp.zeros((1, len(memory)), bool)
            features = self.unroll(params, memory, observations[None], ends, native=True)[0]
            return features, features[:, -self.memory_size :]
        encoded = self.encode(params, observations)
        memory = self._gru.step(params["memory"], memory, encoded)
        return jnp.concatenate([encoded, memory], axis=-1), memory

    def unroll(
        self,
        params: Any,
        memory: jax.Array,
        observations: jax.Array,
        ends: jax.Array,
        *,
        native: bool = False,
    ) -> jax.Array:
        """Return the features of sequences [T, N, size], resetting the memory after `ends`."""
        rows = observations.reshape(-1, self.observation_size)
        if native:
            inputs = self.kernel_inputs(rows, memory, ends)
            return self._native_features(params, inputs).reshape(*ends.shape, -1)
        encoded = self.encode(params, rows).reshape(*ends.shape, -1)
        memories = self._gru.unroll(params["memory"], memory, encoded, ends)
        return jnp.concatenate([encoded, memories], axis=-1)

    def encode(self, params: Any, observations: jax.Array, *, native: bool = False) -> jax.Array:
        if self.encoder is None:
            return observations
        if native:
            return self._native_features(params, self.kernel_inputs(observations))
        return self.encoder.apply(params["encoder"], observations)

    def kernel_inputs(self, rows: jax.Array, memory: Any = None, ends: Any = None) -> TorsoInputs:
        """Make the kernel's inputs from flat observations, which are ordered like any `ends`."""
        if self.encoder is None:
            return TorsoInputs(rows, None, None, memory, ends)
        images, others = self.encoder.split(rows)
        return TorsoInputs(others, images, self.encoder.windows, memory, ends)

    def _native_features(self, params: Any, inputs: TorsoInputs) -> jax.Array:
        computed = computed_features(params, inputs)
        encoded, memories = jnp.split(computed, [computed.shape[1] - self.memory_size], axis=1)
        return jnp.concatenate([encoded, jnp.float32(inputs.others), memories], axis=1)

    @property
    def _gru(self) -> Gru:
        return Gru(
            self.encoder.outputs if self.encoder else self.observation_size, self.memory_size
        )

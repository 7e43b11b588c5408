"""LayerNorm (Ba et al., 2016) comes between a layer's product and its activation."""

import jax
import jax.numpy as jnp

# Flax's, and that of csrc/network/vector_ops.h.
EPSILON = 1e-6

Layer = dict[str, jax.Array]


def with_norm(layer: Layer) -> Layer:
    return layer | {"gain": jnp.ones_like(layer["bias"]), "shift": jnp.zeros_like(layer["bias"])}


def normalised(layer: Layer, sums: jax.Array) -> jax.Array:
    """Apply LayerNorm over the last axis, if the layer has one."""
    if "gain" not in layer:
        return sums
    centred = sums - sums.mean(axis=-1, keepdims=True)
    variance = jnp.mean(centred**2, axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + EPSILON) * layer["gain"] + layer["shift"]

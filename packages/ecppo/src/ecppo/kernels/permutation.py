"""Random permutations are the same on both backends."""

import jax
import jax.numpy as jnp


def permutations(key: jax.Array, count: int, size: int, *, native: bool) -> jax.Array:
    """Draw `count` permutations of range(size), each the stable argsort of random 32-bit keys."""
    keys = jax.random.bits(key, (count, size), jnp.uint32)
    if not native:
        return jnp.argsort(keys, axis=1, stable=True).astype(jnp.int32)
    orders = jax.ShapeDtypeStruct(keys.shape, jnp.int32)
    return jax.ffi.ffi_call("ecppo_argsort_keys", orders, vmap_method="broadcast_all")(keys)

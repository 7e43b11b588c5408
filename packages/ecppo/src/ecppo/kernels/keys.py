"""The kernel computes the hash of JAX's default random keys, with identical bits.

On a CPU, XLA turns each draw into a loop of about ten small kernels. Those are half of what there
is to compile in a training program, and much of what there is to run in a step of a rollout.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl, threefry_prng_impl

_STANDARD = "threefry2x32"


def with_native_keys(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a pure function draw from the registered kernel, but take and return ordinary keys.

    It must not call the few samplers, such as `poisson`, that insist on JAX's own keys, nor mix
    keys that it makes with those that it is given.
    """

    def wrapped(*arguments: Any) -> Any:
        if not jax.threefry_partitionable.value:  # The older way of counting gives other bits.
            return function(*arguments)
        return standard_keys(function(*_rewrap(arguments, _STANDARD, _native())))

    return wrapped


def standard_keys(tree: Any) -> Any:
    """Replace the kernel's keys with JAX's own, which a user's code may need."""
    return _rewrap(tree, _native(), _STANDARD)


def is_native(key: jax.Array) -> bool:
    """Return whether a key is the kernel's, which it can be only inside `with_native_keys`."""
    return _is_of(key, _native())


def _is_of(leaf: Any, kind: Any) -> bool:
    return getattr(leaf, "dtype", None) == jax.random.key_dtype(kind)


def _rewrap(tree: Any, old: Any, new: Any) -> Any:
    def rewrap(leaf: Any) -> Any:
        if not _is_of(leaf, old):
            return leaf
        return jax.random.wrap_key_data(jax.random.key_data(leaf), impl=new)

    return jax.tree.map(rewrap, tree)


def _hashes(shape: tuple[int, ...], *operands: jax.Array, pairs: bool) -> jax.Array:
    result = jax.ShapeDtypeStruct((*shape, 2) if pairs else shape, jnp.uint32)
    call = jax.ffi.ffi_call("ecppo_threefry", result, vmap_method="broadcast_all")
    return call(*operands, pairs=pairs)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width == 32:
        return _hashes(shape, key, pairs=False)
    return threefry_prng_impl.random_bits(key, width, shape)


@functools.cache
def _native() -> Any:
    return define_prng_impl(
        key_shape=(2,),
        seed=threefry_prng_impl.seed,
        split=lambda key, shape: _hashes(shape, key, pairs=True),
        random_bits=_bits,
        fold_in=lambda key, data: _hashes((), key, jnp.uint32(data), pairs=True),
        name="ecppo_threefry",
        tag="ecppo",
    )

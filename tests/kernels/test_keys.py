"""The kernel's random numbers against JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ecppo.kernels.keys import is_native, with_native_keys
from ecppo.kernels.orthogonal import orthogonal_matrices
from ecppo.kernels.permutation import permutations

pytestmark = pytest.mark.usefixtures("kernels_on_the_cpu")


def draws(key):
    keys = jax.random.split(key, (3, 7))
    folded = jax.vmap(jax.random.fold_in, (None, 0))(key, np.uint32([0, 5, 2**32 - 1]))
    return (
        jax.random.key_data(folded),
        jax.vmap(jax.vmap(lambda one: jax.random.bits(one, (5,))))(keys),
        jax.random.bits(key, (0, 2)),
        jax.random.bits(key, (17,), jnp.uint8),
        keys,
    )


def test_every_bit_is_that_of_jax():
    key = jax.random.key(123)
    native = jax.jit(with_native_keys(draws))
    assert "ecppo_threefry" in native.lower(key).as_text()
    (*actual, keys), (*expected, expected_keys) = native(key), jax.jit(draws)(key)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
    assert keys.dtype == key.dtype
    np.testing.assert_array_equal(*map(jax.random.key_data, (keys, expected_keys)))


def test_other_ways_of_counting_are_left_to_jax():
    check = with_native_keys(is_native)
    assert check(jax.random.key(0))
    assert not check(jax.random.key(0, impl="rbg"))
    with jax.threefry_partitionable(False):
        assert not check(jax.random.key(0))


def test_orthogonal_matrices_equal_those_of_lapack():
    def draw(key):
        return orthogonal_matrices(key, [(2, 3, 65), (1, 64, 64), (3, 9, 1)], [2.0, 1.0, 0.01])

    key = jax.random.key(1)
    native = jax.jit(with_native_keys(draw))
    assert "ecppo_orthogonal" in native.lower(key).as_text()
    for actual, expected in zip(native(key), jax.jit(draw)(key), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("size", [1, 1025, pytest.param(200_000, marks=pytest.mark.slow)])
def test_permutations_are_the_same_on_both_backends(size):
    both = jax.jit(lambda key: [permutations(key, 2, size, native=n) for n in (True, False)])
    native, reference = both(jax.random.key(size))
    np.testing.assert_array_equal(native, reference)
    np.testing.assert_array_equal(np.sort(native), [np.arange(size)] * 2)

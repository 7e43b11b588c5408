import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ecppo.kernels.adam import adam_init, adam_step, native_adam_step
from ecppo.kernels.backend import choose


@pytest.mark.parametrize("max_norm", [0.5, 1e3, np.inf])
# The kernel's width has whole vectors and a remainder. Its fused products round otherwise.
@pytest.mark.parametrize(
    ("step", "width", "atol"), [(adam_step, 3, 0), (native_adam_step, 19, 1e-7)]
)
def test_steps_equal_optax(step, width, atol, max_norm):
    assert choose("network", "native").native
    random = np.random.default_rng(0)

    def tree():
        return {
            "a": jnp.float32(random.normal(size=(2, width))),
            "b": [jnp.float32(random.normal())],
        }

    optimizer = optax.chain(optax.clip_by_global_norm(max_norm), optax.adam(0.01, eps=1e-5))
    params = expected = tree()
    state, expected_state = adam_init(params), optimizer.init(params)
    for _ in range(5):
        gradients = tree()
        params, state = jax.jit(step)(params, gradients, state, 0.01, 1e-5, max_norm)
        changes, expected_state = optimizer.update(gradients, expected_state)
        expected = optax.apply_updates(expected, changes)
    pairs = zip(*map(jax.tree.leaves, [(params, state), (expected, expected_state)]), strict=True)
    for ours, theirs in pairs:
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=2e-6, atol=atol)

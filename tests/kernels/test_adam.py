import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ecppo.kernels.adam import adam_init, adam_step


@pytest.mark.parametrize("max_norm", [0.5, 1e3, np.inf])
def test_steps_equal_optax(max_norm):
    random = np.random.default_rng(0)

    def tree():
        return {"a": jnp.float32(random.normal(size=(2, 3))), "b": [jnp.float32(random.normal())]}

    optimizer = optax.chain(optax.clip_by_global_norm(max_norm), optax.adam(0.01, eps=1e-5))
    params = expected = tree()
    state, expected_state = adam_init(params), optimizer.init(params)
    for _ in range(5):
        gradients = tree()
        params, state = jax.jit(adam_step)(params, gradients, state, 0.01, 1e-5, max_norm)
        changes, expected_state = optimizer.update(gradients, expected_state)
        expected = optax.apply_updates(expected, changes)
    pairs = zip(*map(jax.tree.leaves, [(params, state), (expected, expected_state)]), strict=True)
    for ours, theirs in pairs:
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=2e-6)

"""`ecppo.make` inside a user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import TINY, TINY_BATCH, HostCounter

import ecppo

SETTINGS = {"env": "CartPole-v1", "steps": 3 * TINY_BATCH, **TINY}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "reference"])
def test_jit_scan_and_vmap_over_seeds_and_rates_equal_train(backend):
    agent, rates = ecppo.make(backend=backend, **SETTINGS), [1e-3, 2e-2]

    def run(key, rate):
        def step(state, _):
            return agent.update(state, learning_rate=rate)

        state, metrics = jax.lax.scan(step, agent.init(key), length=agent.config.updates)
        return state, metrics, agent.policy(state).value(jnp.ones(4)).mean

    program = jax.jit(jax.vmap(jax.vmap(run, (0, None)), (None, 0)))
    traced = program.trace(jax.vmap(jax.random.key)(jnp.arange(2)), jnp.array(rates))
    assert ("custom_call @ecppo_" in traced.lower().as_text()) == (backend == "native")
    states, metrics, values = program(jax.vmap(jax.random.key)(jnp.arange(2)), jnp.array(rates))
    for number, rate in enumerate(rates):
        hosted = ecppo.train(seeds=2, learning_rate=rate, progress=False, **SETTINGS)
        for name, expected in hosted.metrics.items():
            np.testing.assert_allclose(metrics[name][number], expected, rtol=5e-3, atol=1e-4)
        expected = hosted.policy(1).value(np.ones(4)).mean
        np.testing.assert_allclose(values[number, 1], expected, rtol=5e-3)
    with pytest.raises(ecppo.UsageError, match="several seeds"):
        agent.policy(states)


def test_mistakes_are_named():
    with pytest.raises(ecppo.UsageError, match="seeds steers train's host loop"):
        ecppo.make(seeds=2, **SETTINGS)
    with pytest.raises(ecppo.UsageError, match="runs outside JAX"):
        ecppo.make(HostCounter)
    agent = ecppo.make(**SETTINGS)
    state = jax.eval_shape(agent.init, jax.random.PRNGKey(0))
    for rates, message in [
        ({"epochs": 2}, "'epochs' is not a traced hyperparameter"),
        ({"optimism": 5}, "made without optimism"),
        ({"clip": -1}, "clip must be above 0"),
        ({"clip": jnp.ones(2)}, "use jax.vmap"),
    ]:
        with pytest.raises(ecppo.UsageError, match=message):
            agent.update(state, **rates)

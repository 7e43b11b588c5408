import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from ecppo.agents.ppo.agent import ValueLoss
from ecppo.core.advantages import generalised_advantages
from ecppo.core.distributions import Categorical, Gaussian
from ecppo.core.moments import Moments
from ecppo.learning.terms import Samples
from ecppo.networks.perceptron import Perceptron

NEVER, AT_ONE = np.zeros(3, bool), np.array([False, True, False])


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(NEVER, AT_ONE, [2, 4, 1]), (AT_ONE, NEVER, [0.75, -1, 1]), (AT_ONE, AT_ONE, [0.75, -1, 1])],
)
def test_advantages_at_an_episodes_end(terminated, truncated, expected):
    values, after = jnp.array([1.0, 2, 4]), jnp.array([2, jnp.nan if terminated[1] else 10, 8])
    actual = generalised_advantages(jnp.ones(3), values, after, terminated, truncated, 0.5, 0.5)
    np.testing.assert_array_equal(actual, expected)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_their_defining_sum(seed, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, finals, values = rng.normal(size=12), rng.normal(size=12), rng.normal(size=13)
    terminated, truncated = rng.random((2, 12)) < 0.2
    expected = np.zeros(12)
    for start in range(12):
        for t in range(start, 12):
            following = 0 if terminated[t] else finals[t] if truncated[t] else values[t + 1]
            error = rewards[t] + gamma * following - values[t]
            expected[start] += (gamma * gae_lambda) ** (t - start) * error
            if terminated[t] or truncated[t]:
                break
    actual = jax.jit(generalised_advantages)(
        rewards,
        values[:-1],
        np.where(truncated, finals, values[1:]),
        terminated,
        truncated,
        gamma,
        gae_lambda,
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_value_loss_takes_the_larger_error():
    # All three targets are 2. The clipped values are 1.2, 0.8 and 1.1.
    minibatch = types.SimpleNamespace(samples=Samples(jnp.ones((3, 1)), jnp.ones((3, 1))))
    loss, _ = ValueLoss(1.0, 0.2)(jnp.array([[[2.0], [0.0], [1.1]]]), minibatch)
    assert loss == pytest.approx(0.5 * (0.8**2 + 2**2 + 0.9**2) / 3)


def test_categorical():
    logits, distribution = jnp.array([0.5, -1.0, 2.0]), Categorical(3)
    probabilities = special.softmax(logits)
    actions = distribution.sample({}, logits, distribution.noise(jax.random.key(0), (20_000,)))
    np.testing.assert_allclose(np.bincount(actions) / 20_000, probabilities, atol=0.01)
    log_prob, entropy = distribution.log_prob_and_entropy({}, logits, jnp.int32(1))
    expected = np.log(probabilities[1]), stats.entropy(probabilities)
    np.testing.assert_allclose([log_prob, entropy], expected, rtol=1e-5)


def test_gaussian():
    distribution, oracle = Gaussian((2,), (-1, -1), (1, 1)), stats.norm([0.5, -1], [2, 0.3])
    params, mean = {"log_std": jnp.log(jnp.array([2, 0.3]))}, jnp.array([0.5, -1])
    actions = distribution.sample(params, mean, distribution.noise(jax.random.key(0), (20_000,)))
    np.testing.assert_allclose(actions.std(axis=0), oracle.std(), rtol=0.02)
    log_prob, entropy = distribution.log_prob_and_entropy(params, mean, actions[0])
    expected = oracle.logpdf(actions[0]).sum(), oracle.entropy().sum()
    np.testing.assert_allclose([log_prob, entropy], expected, rtol=1e-5)


def test_running_moments_equal_those_of_all_the_data():
    data = np.random.default_rng(0).normal([3, -1], [5, 0.5], (10, 30, 2))
    moments = Moments.start((2,))
    for batch in data:
        moments = moments.add(jnp.float32(batch))
    np.testing.assert_allclose(moments.mean, data.mean(axis=(0, 1)), rtol=1e-4)
    np.testing.assert_allclose(moments.variance, data.var(axis=(0, 1)), rtol=1e-4)


def test_initial_weights_are_orthogonal_with_the_papers_gains():
    layers = Perceptron((4, 16, 16, 3), "relu", 0.01).init(jax.random.key(0), 2)
    for layer, gain in zip(layers, [2**0.5, 2**0.5, 0.01], strict=True):
        np.testing.assert_allclose(np.linalg.svd(layer["kernel"])[1], gain, rtol=1e-5)
        assert not layer["bias"].any()
        assert not np.allclose(*layer["kernel"])

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ecppo
from ecppo.core.distributions import Categorical
from ecppo.core.spaces import Spaces
from ecppo.critics.ensemble import EnsembleCritic
from ecppo.critics.laplace import LaplaceCritic
from ecppo.kernels.rows import Batch
from ecppo.networks.flax_module import FlaxNetwork
from ecppo.networks.perceptron import Perceptron

KEY = jax.random.key(0)
NETWORK = Perceptron((3, 8, 1), "relu", 1.0)
INPUTS = np.float32(np.random.default_rng(0).normal(size=(6, 3)))
BATCH = Batch.of(jnp.asarray(INPUTS))


def laplace(**changes):
    defaults = {"prior_scale": 2.0, "alpha": 0.01, "sigma": 0.1, "fixed_sigma": False}
    return LaplaceCritic(**{"count": 5, "redraw": False} | defaults | changes)


def value_of(params, x):
    first, last = jax.tree.map(lambda leaf: leaf[0], params)
    return (jax.nn.relu(x @ first["kernel"] + first["bias"]) @ last["kernel"] + last["bias"])[0]


@pytest.mark.parametrize("critic", [ecppo.Critic, EnsembleCritic(5, 1.0), laplace(redraw=True)])
def test_built_in_critics_keep_the_contract(critic):
    assert ecppo.check_critic(critic) is None


def test_each_member_has_a_scaled_prior_of_its_own():
    critic = EnsembleCritic(200, 3.0)
    params, priors = critic.init(NETWORK, KEY)
    assert priors[0]["bias"].std() == pytest.approx(0.1, rel=0.1)
    assert not params[0]["bias"].any()
    assert not np.allclose(params[0]["kernel"], priors[0]["kernel"])
    seventh = jax.tree.map(lambda leaf: leaf[7:8], priors)
    expected = [3 * value_of(seventh, x) for x in INPUTS]
    np.testing.assert_allclose(critic.offsets(NETWORK, priors, BATCH)[7], expected, atol=1e-5)


@pytest.mark.parametrize("fixed_sigma", [False, True])
def test_laplace_follows_the_recursion_of_the_method(fixed_sigma):
    critic = laplace(alpha=0.3, fixed_sigma=fixed_sigma)
    params, state = critic.init(NETWORK, KEY)
    flat = lambda tree: np.concatenate([np.float64(x).ravel() for x in jax.tree.leaves(tree)])  # noqa: E731
    scales = [
        {"kernel": np.full((m, n), 2 / m**0.5), "bias": np.full(n, 2)} for m, n in [(3, 8), (8, 1)]
    ]
    prior = 1 / flat(scales) ** 2
    total, mass = prior, 1
    for step in range(4):
        params = jax.tree.map(lambda leaf: leaf + 0.05, params)
        state = critic.after_step(NETWORK, params, state, BATCH)
        squares = np.mean([flat(jax.grad(value_of)(params, x)) ** 2 for x in INPUTS], axis=0)
        sigma = 0.1 * (1 if fixed_sigma else np.mean([value_of(params, x) ** 2 for x in INPUTS]))
        total, mass = 0.7 * total + prior + step * 6 * squares / sigma**2, 0.7 * mass + 1
    np.testing.assert_allclose(flat(critic.precision(state)), total / mass, rtol=1e-4)

    third = jax.tree.map(
        lambda mean, z, p: mean + z[2:3] / p**0.5, params, state.noise, critic.precision(state)
    )
    draws = critic.draws(NETWORK, params, state, BATCH)
    np.testing.assert_allclose(draws[2], [value_of(third, x) for x in INPUTS], atol=1e-5)


@pytest.mark.parametrize("fault", ["dead unit", "zero output"])
def test_laplace_stays_finite_and_above_its_prior(fault):
    critic = laplace()
    params, state = critic.init(NETWORK, KEY)
    prior = critic.precision(state)
    if fault == "dead unit":
        params[0]["bias"] = params[0]["bias"].at[0, 0].set(-1e3)
    else:
        params[1]["kernel"] *= 0
    for steps in (0, 1, 10**9):
        state = critic.after_step(NETWORK, params, state._replace(steps=jnp.int32(steps)), BATCH)
    assert np.isfinite(critic.draws(NETWORK, params, state, BATCH)).all()
    for now, before in zip(*map(jax.tree.leaves, (critic.precision(state), prior)), strict=True):
        assert np.isfinite(now).all() and (now >= before).all()


@pytest.mark.parametrize("redraw", [False, True])
def test_laplace_keeps_its_noise_unless_told_to_redraw(redraw):
    critic = laplace(redraw=redraw)
    _, state = critic.init(NETWORK, KEY)
    later = critic.before_rollout(state, jax.random.key(1))
    assert np.array_equal(later.noise[0]["kernel"], state.noise[0]["kernel"]) != redraw


def test_curvature_of_a_users_network():
    network = FlaxNetwork(nn.Dense(1), Spaces([3], None, 0, Categorical(2)), 1)
    _, squares = network.mean_squared_gradients(network.init(KEY, 1), BATCH)
    np.testing.assert_allclose(squares["kernel"][0, :, 0], (INPUTS**2).mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(squares["bias"], 1)


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("init", lambda self, network, key: None, r"must return \(params, state\)"),
        ("heads", lambda self, n, p, b: n.apply(p, b), r"heads must have shape \[count, 7\]"),
        ("heads", lambda self, n, p, b: jnp.ones((2, 7)), "do not depend on its params"),
        ("offsets", lambda self, n, s, b: jnp.ones(3), "offsets must be a scalar or shaped"),
        ("draws", lambda self, n, p, s, b: jnp.full((2, 7), jnp.nan), "draws are NaN"),
        ("after_step", lambda self, n, p, s, b: (1.0,), "absent after init"),
        ("before_rollout", lambda self, s, k: s if jax.random.bernoulli(k) else (), "jnp.where"),
    ],
)
def test_check_critic_says_what_is_wrong(method, body, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.check_critic(type("Broken", (ecppo.Critic,), {method: body}))

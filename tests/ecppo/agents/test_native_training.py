"""Whole updates on the kernels, against the same updates in plain JAX."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import TINY, TINY_BATCH, Aim

import ecppo

pytestmark = pytest.mark.slow

CNN = {"env": "Catch-bsuite", "network": "cnn"}
GRU = {"memory": "gru", "memory_size": 5}
CUT_OFF = {"env_params": {"max_steps_in_episode": 7}}


def idling():
    """It spends a step on each reset."""
    return gymnasium.make_vec("CartPole-v1", 4, "sync")


def nothing(minibatch, outputs):
    return 0 * outputs.values.sum()


CASES = {
    "cnn, laplace and a norm": CNN | {"agent": "laplace", "layer_norm": True},
    "cnn and gru, in halves": CNN | GRU | {"agent": "ensemble", "num_envs": 18, "hidden": ()},
    "gru with time limits": {"env": "Pendulum-v1", "agent": "laplace", **GRU, **CUT_OFF},
    "gru with idle steps": {"env": idling, "agent": "optimistic", **GRU},
    "a torso under an extra loss": CNN | GRU | {"agent": "laplace", "extra_loss": nothing},
    "acting on standardised states": {
        "env": "Pendulum-v1",
        "normalize_observations": True,
        **CUT_OFF,
    },
    "acting on statistics that hold still": {"env": "CartPole-v1", "keep_sparse": True, **CUT_OFF},
    "pqn with heads on both torsos": CNN | GRU | {"agent": "pqn", "critic": "ensemble"},
    "acting with a mask": {"env": "jumanji:Snake-v1", "action_mask": True, "layer_norm": True},
}


@pytest.mark.parametrize("name", CASES)
def test_two_updates_equal_those_of_plain_jax(name):
    # Adam's usual epsilon would blow the rounding of a tiny gradient up to a whole step.
    settings = TINY | {"adam_eps": 1e-2, "progress": False} | CASES[name]
    settings["steps"] = 2 * TINY_BATCH * settings["num_envs"] // TINY["num_envs"]
    native, plain = (ecppo.train(backend=b, **settings) for b in ("auto", "reference"))
    assert native.backend["network"] == "native"
    assert (native.backend["update"] == "native") == ("extra_loss" not in settings)
    assert (native.backend["acting"] == "native") == name.startswith("acting")
    for metric, expected in plain.metrics.items():
        np.testing.assert_allclose(native.metrics[metric], expected, 1e-3, 1e-5, err_msg=metric)
    weights = native.policy()._weights
    for (path, got), wanted in zip(
        jax.tree.leaves_with_path(weights), jax.tree.leaves(plain.policy()._weights), strict=True
    ):
        tolerance = 1e-3 * abs(np.float32(wanted)).max() + 1e-7
        np.testing.assert_allclose(got, wanted, atol=tolerance, err_msg=str(path))
    alone = ecppo.train(workers=1, **settings).policy()._weights
    jax.tree.map(np.testing.assert_array_equal, alone, weights)


@pytest.mark.parametrize("chance", [0.02, 0.3])
def test_the_acting_kernel_bounds_outliers_as_plain_jax_does(chance):
    class Glitching(Aim):
        def reset(self, key, params):
            return jnp.array([0.5, 1e6]), jnp.int32(0)

        def step(self, key, time, action, params):
            _, *rest, _ = super().step(key, time, action, params)
            draws = jax.random.uniform(key, (2,))
            seen = jnp.where(draws < chance, 1e6, draws).at[1].set(draws[1])
            return seen, *rest, {"final_observation": seen}

    settings = TINY | {"agent": "ppo", "steps": TINY_BATCH, "progress": False}
    native, plain = (ecppo.train(Glitching, backend=b, **settings) for b in ("auto", "reference"))
    assert native.backend["acting"] == "native"
    got, wanted = (run.policy()._weights.observation_moments for run in (native, plain))
    np.testing.assert_allclose([got.mean, got.variance], [wanted.mean, wanted.variance], rtol=1e-3)
    assert got.variance[1] < 1


def test_a_norm_is_refused_for_a_network_of_ones_own():
    with pytest.raises(ecppo.UsageError, match="layer_norm is for the built-in networks"):
        ecppo.train("CartPole-v1", network="flax.linen:Dense", layer_norm=True)

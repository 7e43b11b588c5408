"""Whole updates on the kernels, against the same updates in plain JAX."""

import gymnasium
import jax
import numpy as np
import pytest
from probes import TINY, TINY_BATCH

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
    "gru with idle steps": {"env": idling, "agent": "optimistic", "optimism_gate": "open", **GRU},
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


def test_a_norm_is_refused_for_a_network_of_ones_own():
    with pytest.raises(ecppo.UsageError, match="layer_norm is for the built-in networks"):
        ecppo.train("CartPole-v1", network="flax.linen:Dense", layer_norm=True)

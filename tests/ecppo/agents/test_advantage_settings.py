"""value_lambda, recompute_advantages and initial_std, against values worked by hand."""

import math

import numpy as np
import pytest
from probes import TINY, TINY_BATCH, Counter, EchoAction

import ecppo

ONE_UPDATE = TINY | {"agent": "ppo", "recipe": "none", "steps": TINY_BATCH, "progress": False}


@pytest.mark.parametrize(
    ("settings", "value"),
    [({}, 1.0), ({"value_lambda": 1.0}, 1.75), ({"recompute_advantages": True}, 1.75)],
)
def test_how_far_back_one_update_carries_a_reward(settings, value):
    """Three steps pay 1 each. At λ = 0 a target is one step's reward and half a stale value."""
    sizes = {
        "epochs": 600,
        "rollout_steps": 12,
        "steps": 48,
        "hidden": (32,),
        "scale_values": False,
    }
    run = ONE_UPDATE | sizes | {"gamma": 0.5, "gae_lambda": 0.0, "learning_rate": 0.002}
    before = ecppo.train(Counter, **run | settings | {"learning_rate": 0}).policy()
    after = ecppo.train(Counter, **run | settings).policy()
    stale = 0 if settings else float(before.value([1.0])[0]) / 2
    assert float(after.value([0.0])[0]) == pytest.approx(value + stale, abs=0.03)


def test_under_a_frozen_critic_recomputing_changes_nothing():
    run = ONE_UPDATE | {"minibatches": 1, "epochs": 3, "value_weight": 0, "target_kl": 10}
    once, often = (
        ecppo.train("Pendulum-v1", recompute_advantages=again, **run).metrics
        for again in (False, True)
    )
    assert list(once) == list(often) and often["optimizer_steps"] == 3
    for name in once:
        np.testing.assert_allclose(often[name], once[name], 1e-3, 1e-6, err_msg=name)


def test_the_first_actions_have_the_entropy_of_their_deviation():
    result = ecppo.train(EchoAction, initial_std=0.25, learning_rate=0, **ONE_UPDATE)
    expected = 0.5 * math.log(2 * math.pi * math.e * 0.25**2)
    assert result.metrics["entropy"][0, 0] == pytest.approx(expected, abs=1e-5)

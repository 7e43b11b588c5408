"""A plain function as a baseline."""

import gymnasium
import numpy as np
import pytest
from probes import EchoAction, HostCounter, HostMatch

import ecppo


@pytest.mark.parametrize(
    ("controller", "env", "total"),
    [
        (lambda time: 0.5 * time, EchoAction, 1.5),
        (lambda time: 7, EchoAction, 6),  # It is clipped to the bounds.
        (lambda shown: [None, -1, 0, 1][shown], HostMatch, 1),
        (lambda time: 5, gymnasium.vector.SyncVectorEnv([HostCounter]), 3),
    ],
)
def test_a_function_earns_what_it_should(controller, env, total):
    evaluation = ecppo.evaluate(controller, env, episodes=5)
    np.testing.assert_allclose(evaluation.returns, [total] * 5)
    assert evaluation.value is None


def test_it_sees_a_tuple_of_integers_as_the_environment_gave_it():
    def sticks_at_17(hand):
        assert hand in gymnasium.make("Blackjack-v1").observation_space
        return hand[0] < 17

    first, again = (
        ecppo.evaluate(sticks_at_17, "gymnasium:Blackjack-v1", episodes=30) for _ in "ab"
    )
    assert set(first.returns) >= {-1, 1} and (first.returns == again.returns).all()


@pytest.mark.parametrize(
    ("controller", "env", "message"),
    [
        (lambda seen: 0, HostCounter, "returned 0, which is not in the action space"),
        (lambda seen: 5.5, HostCounter, "not in the action space"),
        (lambda seen: None, EchoAction, "returned None"),
        (lambda seen: [1, 2], EchoAction, r"shape \[1\]"),
        (lambda seen: seen.level, EchoAction, "the controller.*AttributeError"),
        (lambda seen: 0, None, "give env"),
        ("runs/a", EchoAction, "not a str"),
    ],
)
def test_a_fault_is_named(controller, env, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.evaluate(controller, env)

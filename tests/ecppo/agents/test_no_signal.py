"""A run that saw no signal says so."""

import numpy as np
import pytest
from probes import TINY, TINY_BATCH, flags, trajectory_of

from ecppo.agents.configuration import make_config
from ecppo.agents.ppo.agent import has_no_reward_signal
from ecppo.agents.ppo.diagnostics import no_signal_warning
from ecppo.cli import main
from ecppo.learning.episodes import Outcome

FLAT = [np.nan, -200, np.nan, *[-200] * 9]
LEARNING = np.linspace(-200, -100, 12)


def warning(*curves, agent="ppo", uniform=True, **settings):
    config = make_config({"env": "MountainCar-v0", "agent": agent} | settings)
    return no_signal_warning(config, {"episode_return": np.float32(curves)}, lambda _: uniform)


def test_returns_that_never_vary():
    assert warning(FLAT, FLAT).startswith("This run saw no reward signal: the mean return was -200")
    assert warning(FLAT, LEARNING, LEARNING).startswith("1 of 3 seeds saw no reward signal")
    assert "--agent optimistic" in warning([0] * 12)
    assert "--agent optimistic" not in warning(FLAT, agent="optimistic")


def test_a_policy_that_only_learns_to_avoid_costs():
    curve = -np.geomspace(5e-3, 1e-6, 12)
    assert "but costs: the mean return went from -0.005 to -1e-06" in warning(curve)
    assert warning(curve, uniform=False) is None


def test_a_warm_start_that_stays_at_its_best_is_no_fault():
    assert warning([500] * 12, init="solved") is None
    assert "no reward signal" in warning(FLAT, init="unsolved")


@pytest.mark.parametrize(
    "curve", [LEARNING, 1e-9 * LEARNING, [0] * 11 + [1e-6], [np.nan] * 12, [np.nan, 3]]
)
def test_silence_if_there_was_a_signal_or_too_little_to_tell(curve):
    assert warning(curve) is None


@pytest.mark.parametrize(
    ("rewards", "terminated", "idle", "expected"),
    [
        ([-1, -1], [0, 0], [0, 0], True),
        ([-1, 0], [0, 0], [0, 1], True),
        ([-1, -1], [0, 1], [0, 0], False),  # The goal.
        ([-1, -2], [0, 0], [0, 0], False),
        ([1, 1], [0, 0], [0, 0], False),  # Staying alive, which the policy must not unlearn.
        ([0, 0], [0, 0], [0, 0], False),
    ],
)
def test_which_rollouts_teach_the_policy_nothing(rewards, terminated, idle, expected):
    flags = {"terminated": np.bool_(terminated), "idle": np.bool_(idle)}
    flags["outcomes"] = Outcome(None, np.zeros_like(np.float32(rewards)), {})
    assert has_no_reward_signal(trajectory_of(rewards=np.float32(rewards), **flags)) == expected


@pytest.mark.parametrize(
    ("latest", "expected"), [([-500, -500, 0], True), ([-500, -80, 0], False), ([0, 0, 0], True)]
)
def test_a_rollout_without_an_end_teaches_once_episodes_have_differed(latest, expected):
    steps = {"rewards": -np.ones((1, 3), "f4"), "terminated": np.zeros((1, 3), bool)}
    outcomes = Outcome(None, np.float32([latest]), {})
    assert has_no_reward_signal(trajectory_of(outcomes=outcomes, **steps)) == expected


@pytest.mark.slow
def test_the_command_says_it(tmp_path):
    settings = flags(agent="ppo", steps=30 * TINY_BATCH, out=tmp_path / "run", **TINY)
    with pytest.warns(UserWarning, match="This run saw no reward signal.*--agent optimistic"):
        assert main(["train", "MountainCar-v0", *settings]) == 0

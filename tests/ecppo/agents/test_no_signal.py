"""A run that saw no signal says so."""

import numpy as np
import pytest
from probes import TINY, TINY_BATCH, flags, trajectory_of

from ecppo.agents.ppo.agent import only_waited
from ecppo.agents.ppo.diagnostics import no_signal_warning
from ecppo.cli import main
from ecppo.config.reading import make_config

FLAT = [np.nan, -200, np.nan, *[-200] * 9]
LEARNING = np.linspace(-200, -100, 12)


def warning(*curves, agent="ppo"):
    config = make_config({"env": "MountainCar-v0", "agent": agent}, stored=True)
    return no_signal_warning(config, {"episode_return": np.float32(curves)})


def test_returns_that_never_vary():
    assert warning(FLAT, FLAT).startswith("This run saw no reward signal: the mean return was -200")
    assert warning(FLAT, LEARNING, LEARNING).startswith("1 of 3 seeds saw no reward signal")
    assert "--agent optimistic" in warning([0] * 12)
    assert "--agent optimistic" not in warning(FLAT, agent="optimistic")


def test_a_policy_that_only_learns_to_avoid_costs():
    assert "but costs" in warning(-np.geomspace(5e-3, 1e-6, 12))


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
    assert only_waited(trajectory_of(rewards=np.float32(rewards), **flags)) == expected


@pytest.mark.slow
def test_the_command_says_it(tmp_path):
    settings = flags(agent="ppo", steps=30 * TINY_BATCH, out=tmp_path / "run", **TINY)
    with pytest.warns(UserWarning, match="This run saw no reward signal.*--agent optimistic"):
        assert main(["train", "MountainCar-v0", *settings]) == 0

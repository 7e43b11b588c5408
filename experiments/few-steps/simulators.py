"""Two simulators from other projects. They need `pip install pcgym gym-electric-motor`."""

import importlib
from typing import Any

import gymnasium
import numpy as np


class _EndsByTime(gymnasium.Wrapper):
    """pcgym reports its time limit as a termination."""

    def step(self, action: Any) -> Any:
        seen, reward, is_over, _, _ = self.env.step(action)
        return seen, reward, False, is_over, {}


def reactor() -> gymnasium.Env:
    """A stirred tank's coolant steers its concentration through three set points."""
    task = {
        "model": "cstr",
        "N": 60,
        "tsim": 25,
        "SP": {"Ca": np.repeat([0.85, 0.9, 0.87], 20)},
        "x0": np.array([0.8, 330, 0.85]),
        "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
        "a_space": {"low": np.array([295]), "high": np.array([302])},
        "r_scale": {"Ca": 1000},
        "noise": True,
        "noise_percentage": 0.001,
    }
    return _EndsByTime(importlib.import_module("pcgym").make_env(task))


def motor() -> gymnasium.Env:
    """A DC motor's current follows a random reference. An overcurrent ends the episode."""
    env = importlib.import_module("gym_electric_motor").make(
        "Cont-CC-PermExDc-v0", visualization=[]
    )
    return gymnasium.wrappers.TimeLimit(gymnasium.wrappers.FlattenObservation(env), 200)

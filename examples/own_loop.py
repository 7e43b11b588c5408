"""Learning inside a simulator that owns the loop, and calls a controller on every tick."""

from typing import Any

import gymnasium
import numpy as np

import ecppo

CARTS = 32


def simulate(controller: Any, ticks: int) -> None:
    """Stands in for a program that cannot be wrapped as an environment."""
    carts = gymnasium.make_vec(
        "CartPole-v1", CARTS, "sync", {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}
    )
    observations, _ = carts.reset(seed=0)
    for _ in range(ticks):
        observations, rewards, fallen, timed_out, _ = carts.step(controller.act(observations))
        controller.observe(rewards, fallen, timed_out, observations)
        if (ended := fallen | timed_out).any():
            observations, _ = carts.reset(options={"reset_mask": ended})


if __name__ == "__main__":
    spaces = gymnasium.spaces.Box(-np.inf, np.inf, (4,)), gymnasium.spaces.Discrete(2)
    learner = ecppo.Learner(*spaces, num_envs=CARTS, steps=160_000)
    simulate(learner, ticks=160_000 // CARTS)
    print("return:", ecppo.evaluate(learner.policy(), "gymnasium:CartPole-v1", episodes=20).mean)

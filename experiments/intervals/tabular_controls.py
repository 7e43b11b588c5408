"""Simulated logs with continuous states, in tasks whose true values come from long rollouts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular import Transitions

GAMMA = 0.99
_TRUTH_EPISODES, _TRUTH_STEPS = 40_000, 1_000


class Rule(NamedTuple):
    """A controller, from states [n, k] to actions, and its share of random actions."""

    choose: Callable[[NDArray], NDArray]
    epsilon: float

    def probabilities(self, states: NDArray, actions: int) -> NDArray:
        chosen = np.eye(actions)[self.choose(states).astype(int)]
        return (1 - self.epsilon) * chosen + self.epsilon / actions


class Control(NamedTuple):
    names: tuple[str, ...]
    actions: int
    reset: Callable[[np.random.Generator, int], NDArray]
    # From states and actions to rewards, next states and ends.
    step: Callable[[np.random.Generator, NDArray, NDArray], tuple[NDArray, NDArray, NDArray]]
    steps: int  # after which the log cuts an episode off
    logger: Rule
    policies: dict[str, Rule]
    gamma: float = GAMMA

    def play(
        self, rule: Rule, episodes: int, steps: int, rng: np.random.Generator
    ) -> Iterator[tuple]:
        episode, state = np.arange(episodes), self.reset(rng, episodes)
        for _ in range(steps):
            is_random = rng.random(len(state)) < rule.epsilon
            action = np.where(
                is_random, rng.integers(self.actions, size=len(state)), rule.choose(state)
            )
            reward, after, done = self.step(rng, state, action)
            yield episode, state, action, reward, after, done
            episode, state = episode[~done], after[~done]
            if not len(state):
                return

    def value(self, rule: Rule) -> float:
        steps = self.play(rule, _TRUTH_EPISODES, _TRUTH_STEPS, np.random.default_rng(0))
        return sum(self.gamma**t * step[3].sum() for t, step in enumerate(steps)) / _TRUTH_EPISODES

    def simulate(self, rows: int, rng: np.random.Generator) -> tuple[Transitions, NDArray]:
        """Whole episodes, one after another, and the log's states [S, k]."""
        steps = self.play(self.logger, rows // 10, self.steps, rng)
        episode, *columns = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(episode, kind="stable")[:rows]
        state, action, reward, after, done = (column[order] for column in columns)
        states, index = np.unique(np.vstack([state, after[~done]]), axis=0, return_inverse=True)
        next_state = np.full(len(order), -1)
        next_state[~done] = index[len(order) :]
        labels = tuple(map(str, range(len(states)))), tuple(map(str, range(self.actions)))
        named = dict(zip(self.names, states.T, strict=True))
        return Transitions(*labels, index[: len(order)], action, reward, next_state, named), states


def cart_pole_step(_: np.random.Generator, state: NDArray, action: NDArray) -> tuple:
    """Gymnasium's CartPole-v1, for many states at once."""
    _x, speed, angle, spin = state.T
    push = (20 * action - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - np.cos(angle) ** 2 / 11))
    after = state + 0.02 * np.c_[speed, push - 0.05 * turn * np.cos(angle) / 1.1, spin, turn]
    return np.ones(len(state)), after, (abs(after[:, 0]) > 2.4) | (abs(after[:, 2]) > np.pi / 15)


def cart_pole() -> Control:
    def balance(state: NDArray) -> NDArray:
        return state[:, 2] + 0.3 * state[:, 3] > 0

    return Control(
        names=("position", "speed", "angle", "spin"),
        actions=2,
        reset=lambda rng, size: rng.uniform(-0.05, 0.05, (size, 4)),
        step=cart_pole_step,
        steps=500,
        logger=Rule(balance, 0.7),
        policies={"steadier": Rule(balance, 0.4), "by the angle": Rule(lambda s: s[:, 2] > 0, 0.2)},
    )


def mountain_car_step(_: np.random.Generator, state: NDArray, action: NDArray) -> tuple:
    """Gymnasium's MountainCar-v0, for many states at once."""
    position, speed = state.T
    speed = np.clip(speed + 0.001 * (action - 1) - 0.0025 * np.cos(3 * position), -0.07, 0.07)
    position = np.clip(position + speed, -1.2, 0.6)
    speed = np.where((position == -1.2) & (speed < 0), 0, speed)
    return -np.ones(len(state)), np.c_[position, speed], (position >= 0.5) & (speed >= 0)


def mountain_car() -> Control:
    def swing(state: NDArray) -> NDArray:
        return 2 * (state[:, 1] >= 0)

    return Control(
        names=("position", "speed"),
        actions=3,
        reset=lambda rng, size: np.c_[rng.uniform(-0.6, -0.4, size), np.zeros(size)],
        step=mountain_car_step,
        steps=200,
        logger=Rule(swing, 0.3),
        policies={"never random": Rule(swing, 0), "half random": Rule(swing, 0.5)},
    )


def reservoir_step(rng: np.random.Generator, state: NDArray, action: NDArray) -> tuple:
    """Released water earns more from a full reservoir, and water that spills does harm."""
    water, rain = state.T
    released = np.minimum(water, action)
    level = water - released + np.exp(rain)
    reward = released * np.sqrt(water) - 5 * np.maximum(level - 12, 0)
    after = np.c_[np.minimum(level, 12), 0.7 * rain + rng.normal(0, 0.4, len(state))]
    return reward, after, np.zeros(len(state), bool)


def reservoir() -> Control:
    def keeping(level: float) -> Callable[[NDArray], NDArray]:
        return lambda state: np.clip(np.ceil(state[:, 0] - level), 0, 3).astype(int)

    return Control(
        names=("water", "rain"),
        actions=4,
        reset=lambda rng, size: np.c_[rng.uniform(3, 8, size), rng.normal(0, 0.5, size)],
        step=reservoir_step,
        steps=100,
        logger=Rule(keeping(5), 0.3),
        policies={"fuller": Rule(keeping(7), 0)},
        gamma=0.95,
    )

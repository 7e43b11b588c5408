"""The tasks, and the controllers that write their logs."""

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic
from gymnax.environments import spaces

import ecppo

CACHE = Path(__file__).parent / "runs"
# Spelt out, so that the logs do not follow `sac`'s defaults.
_LOGGING_SAC: dict[str, Any] = {
    "n_step": 3,
    "favour_recent": False,
    "final_learning_share": 0.1,
    "pessimism": 1.0,
    "target_pessimism": 0.0,
    "weight_decay": 0.0,
    "target_entropy": -0.5,
    "entropy_backup": False,
    "noise_correlation": 0.0,
}
_ON_PENDULUM: dict[str, Any] = {"n_step": 5, "target_entropy": -2.0}
Shop = runpy.run_path(str(Path(__file__).parents[2] / "examples/fallback.py"))["Shop"]
SIMULATORS = runpy.run_path(str(Path(__file__).parents[1] / "few-steps/simulators.py"))
Controller = Callable[[Any], Any]


class ShopByTheCase(Shop):  # type: ignore[misc, valid-type]
    """The shop orders up to five cases of ten."""

    def action_space(self, params: Any) -> spaces.Discrete:
        return spaces.Discrete(6)

    def step_env(self, key: Any, state: Any, cases: Any, params: Any) -> Any:
        return super().step_env(key, state, 10.0 * cases, params)


class Tank(gymnasium.Env):
    """The tutorial's plant. Nothing but the pump keeps its level from drifting away."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(0, 3, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.level, self.is_dear, self.hour = 5.0, 0, 0
        return np.array([self.level, self.is_dear], np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        pump, rng = float(np.clip(action[0], 0, 3)), self.np_random
        cost = pump * (1 + 2 * self.is_dear) + 0.1 * (self.level - 5) ** 2
        self.level, self.hour = self.level + pump - rng.normal(1, 0.2), self.hour + 1
        self.is_dear = int(rng.integers(2)) if rng.random() < 0.4 else self.is_dear
        return np.array([self.level, self.is_dear], np.float32), -cost, False, self.hour == 600, {}


class Task(NamedTuple):
    env: Any
    logger: Callable[[np.random.Generator], Any]
    """It makes a function or a policy."""
    rows: int
    episodes: int = 100


def order(seen: np.ndarray, days: float) -> float:
    """Order up to so many days' demand. 5 is the textbook rule, and 5.75 the best one."""
    return float(np.clip(days * seen[-1] - seen[:-1].sum(), 0, 100))


def shop_rule(days: float, noise: float) -> Callable[[np.random.Generator], Controller]:
    return lambda rng: lambda seen: order(seen, days) + noise * rng.normal()


def two_shop_rules(rng: np.random.Generator) -> Controller:
    """A wasteful and a thrifty manager take turns, an episode each."""
    days = iter(range(10**9))
    return lambda seen: order(seen, (8, 3.5)[next(days) // 100 % 2]) + 2 * rng.normal()


def by_the_case(rng: np.random.Generator) -> Controller:
    return lambda seen: (
        rng.integers(6) if rng.random() < 0.2 else min(round(order(seen, 10) / 10), 5)
    )


def tank_rule(rng: np.random.Generator) -> Controller:
    return lambda seen: np.clip(rng.normal(1 + 0.3 * (5 - seen[:1]), 0.3), 0, 3)


def reactor_rule(rng: np.random.Generator) -> Controller:
    """A proportional controller with a dither. It undoes the scaling of the observations."""

    def act(seen: np.ndarray) -> np.ndarray:
        excess = 0.15 * seen[:1] - 0.05 * seen[2:]
        return np.clip(15 * excess + rng.uniform(-0.3, 0.3), -1, 1)

    return act


def motor_rule(rng: np.random.Generator) -> Controller:
    """A sluggish proportional controller, on top of the voltage that the motor induces."""
    return lambda seen: 0.275 + 0.1 * (seen[5:] - seen[2:3]) + rng.uniform(-0.03, 0.03)


def lander(share: float) -> Callable[[np.random.Generator], Controller]:
    env = gymnasium.make("LunarLander-v3")
    return lambda rng: (
        lambda seen: rng.integers(4) if rng.random() < share else heuristic(env, seen)
    )


@functools.cache
def trained(env: str, steps: int, stop_at: float = np.inf) -> ecppo.Policy:
    """Train `sac` until its budget is spent, or its recent return has reached `stop_at`."""
    path = CACHE / f"{env.partition(':')[2]}.npz"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        result = ecppo.train(
            env,
            agent="sac",
            steps=steps,
            chunk_updates=20,
            progress=False,
            callback=lambda run: run.recent_return() >= stop_at,
            **_LOGGING_SAC | (_ON_PENDULUM if env == PENDULUM else {}),
        )
        result.policy().save(path)
    return ecppo.load(path)


def half_trained(name: str, stop_at: float) -> Task:
    env = f"gymnasium:{name}-v5"
    return Task(env, lambda rng: trained(env, 100_000, stop_at), 100_000, 20)


PENDULUM, LANDER = "gymnasium:Pendulum-v1", "gymnasium:LunarLander-v3"
TASKS = {
    "shop": Task(Shop, shop_rule(10, 10), 20_000),
    "shop-expert": Task(Shop, shop_rule(5.75, 1), 20_000),
    "shop-no-noise": Task(Shop, shop_rule(10, 0), 20_000),
    "shop-mixed": Task(Shop, two_shop_rules, 20_000),
    "shop-500": Task(Shop, shop_rule(10, 10), 500),
    "shop-discrete": Task(ShopByTheCase, by_the_case, 20_000),
    "shop-discrete-500": Task(ShopByTheCase, by_the_case, 500),
    "tank": Task(Tank, tank_rule, 8000, 20),
    "pendulum-random": Task(PENDULUM, lambda rng: lambda _: rng.uniform(-2, 2, 1), 20_000),
    "pendulum-expert": Task(PENDULUM, lambda rng: trained(PENDULUM, 10_000), 20_000),
    "lander": Task(LANDER, lander(0.3), 50_000, 50),
    "lander-no-noise": Task(LANDER, lander(0), 20_000, 50),
    "halfcheetah": half_trained("HalfCheetah", 2500),
    "hopper": half_trained("Hopper", 900),
    "walker2d": half_trained("Walker2d", 900),
    # These were written after the method was fixed.
    "reactor": Task(SIMULATORS["reactor"], reactor_rule, 20_000, 20),
    "motor": Task(SIMULATORS["motor"], motor_rule, 20_000, 50),
}


def log_of(name: str, seed: int) -> ecppo.Log:
    path, task = CACHE / f"{name}-{seed}.npz", TASKS[name]
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        logger = task.logger(np.random.default_rng(seed))
        ecppo.record(logger, task.env, steps=task.rows, seed=seed).save(path)
    return ecppo.Log.load(path)

"""The speed of `sac` and `dqn` beside their peers, and of the calls in a user's own loop.

Needs Linux, an idle machine with two cores or more, and the `bench` group.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal, get_args

import benchmark_rltools as rltools
import tyro
from benchmark import CORES, Figures, header, in_turn, measure, ratio, row, speed

Part = Literal["peers", "defaults", "act", "learner"]
TASKS = {"sac": "Pendulum-v1", "dqn": "CartPole-v1"}
# An update is 50 steps.
WARM_UP, STEPS = 1000, 4000
_AS_THE_PEERS: dict[str, Any] = {"ensemble_size": 2, "layer_norm": False}


def ours(agent: str, cores: int = 1, **settings: Any) -> Callable[[], Figures]:
    run = {"env": TASKS[agent], "agent": agent, "preset": None, "steps": 10_000, "runs": 1}
    run |= {"warm_up": WARM_UP // 50, "updates": STEPS // 50}
    return lambda: measure("ours", CORES[:cores], **run | settings)


def beside_peers(python: str) -> None:
    header("Peer", "Hidden layers, minibatch", "Its steps/s", "`sac`", "Ratio")
    small = ours("sac", hidden=(64, 64), minibatch_size=100, **_AS_THE_PEERS)
    with rltools.built("rltools_sac.cc", {"minibatch_size": 100}, CORES[0]) as seconds:
        base, own = in_turn(lambda: {"speed": STEPS / seconds(WARM_UP, STEPS)}, small)
    row("RLtools", "64-64, 100", speed(base, -1), speed(own, -1), ratio(own, base))

    peer = functools.partial(measure, python=python, warm_up=500, steps=1000)
    sizes: dict[str, Any] = {"hidden": (256, 256), "minibatch_size": 256}
    *bases, own = in_turn(
        # Its quickest setting: as in `sac`, many gradient steps in one call, and half the actor's.
        lambda: peer("sbx_sac", CORES[:1], train_freq=50, gradient_steps=50, policy_delay=2),
        lambda: peer("sb3_sac", CORES[:1]),
        ours("sac", env="gymnasium:Pendulum-v1", **sizes, **_AS_THE_PEERS),
    )
    for name, base in zip(("SBX", "Stable-Baselines3"), bases, strict=True):
        row(name, "256-256, 256", speed(base, -1), speed(own, -1), ratio(own, base))


def at_the_defaults() -> None:
    header("Agent", "One core, steps/s", "Over `reference`", "Two cores over one")
    for agent in TASKS:
        plain, one, two = in_turn(ours(agent, backend="reference"), ours(agent), ours(agent, 2))
        row(f"`{agent}` on {TASKS[agent]}", speed(one, -1), ratio(one, plain), ratio(two, one))


def one_action() -> None:
    header("Policy", "`act`, µs", "onnxruntime", "Ratio")
    for agent, env in {"ensemble": "CartPole-v1", **TASKS}.items():
        [times] = in_turn(functools.partial(measure, "act", CORES[:1], env=env, agent=agent))
        own, base = times["ours"], times["onnxruntime"]
        row(f"`{agent}` on {env}", f"{own:.0f}", f"{base:.1f}", f"{own / base:.1f}")


def own_loop() -> None:
    header("One environment", "`train`, steps/s", "`Learner`", "Share")
    for agent, env in {"ensemble": "CartPole-v1", **TASKS}.items():
        run = {"env": env, "agent": agent, "steps": 20_000 if agent == "ensemble" else STEPS}
        [speeds] = in_turn(functools.partial(measure, "learner", CORES[:1], **run))
        base, own = ({"speed": speeds[name]} for name in ("train", "learner"))
        row(f"`{agent}` on {env}", speed(base, -1), speed(own, -1), ratio(own, base))


def main(parts: tuple[Part, ...] = get_args(Part), peer_python: str = sys.executable) -> None:
    """Print tables of docs/results/speed.md.

    Args:
        parts: Which tables.
        peer_python: One with Stable-Baselines3 and SBX, for the table peers.
    """
    tables = {
        "peers": lambda: beside_peers(peer_python),
        "defaults": at_the_defaults,
        "act": one_action,
        "learner": own_loop,
    }
    for part in parts:
        tables[part]()


if __name__ == "__main__":
    tyro.cli(main)

"""The speed of training with each kind of a user's own code, as a share of the built-in speed."""

import runpy
import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import tyro

import ecppo

EXAMPLES = Path(__file__).parents[2] / "examples"
FIRST_TIMED, LAST_TIMED = 10, 40


class ScaledPenalty(ecppo.ExtraLoss):
    """Reads both networks' outputs and has a weight, but costs next to nothing itself."""

    def init(self, sizes: Any, key: jax.Array) -> jax.Array:
        return jnp.zeros(sizes.policy)

    def loss(self, params: Any, minibatch: Any, outputs: Any) -> Any:
        size = jnp.mean((outputs.policy - params) ** 2) + jnp.mean(outputs.values**2)
        return 1e-6 * size, {"size": size}


def additions() -> dict[str, dict[str, Any]]:
    rnd, own = (runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in ("rnd", "own_targets"))
    return {
        "built-in": {},
        "extra loss": {"extra_loss": ScaledPenalty},
        "RND": {"intrinsic_reward": rnd["Rnd"]},
        "curriculum": {
            "curriculum": lambda spent: {"max_steps_in_episode": 500 + round(500 * spent)}
        },
        "own targets": {"agent": own["FilteredPpo"]},
    }


def steps_per_second(env: str, settings: dict[str, Any]) -> float:
    times: dict[int, float] = {}

    def note(result: ecppo.Result) -> bool:
        times[result.updates_done] = time.perf_counter()
        return result.updates_done == LAST_TIMED

    settings = settings | {"recipe": "none"}
    result = ecppo.train(env, chunk_updates=FIRST_TIMED, callback=note, progress=False, **settings)
    if result.backend["network"] != "native":
        raise ecppo.UsageError(f"the networks left the kernel: {result.backend['network_reason']}.")
    steps = (LAST_TIMED - FIRST_TIMED) * result.config.batch_size
    return steps / (times[LAST_TIMED] - times[FIRST_TIMED])


def main(envs: tuple[str, ...] = ("CartPole-v1", "Breakout-MinAtar"), repeats: int = 3) -> None:
    """Print the medians, for one seed on the cores that this process may use.

    Args:
        envs: Names in gymnax.
        repeats: Runs of each, taken in turn.
    """
    warnings.simplefilter("ignore")  # About φ, which is beside the point.
    kinds, rows = additions(), []
    critics = {"ppo": {}, "ensemble": {"critic": "ensemble", "schedule": "sigmoid"}}
    for env in envs:
        for agent, critic in critics.items():
            runs = [
                [steps_per_second(env, {"agent": "ppo"} | critic | own) for own in kinds.values()]
                for _ in range(repeats)
            ]
            usual, *others = map(statistics.median, zip(*runs, strict=True))
            rows.append(
                [
                    env,
                    f"`{agent}`",
                    f"{round(usual, -3):,.0f}",
                    *(f"{x / usual:.2f}" for x in others),
                ]
            )
    header = ["Environment", "Agent", "Built-in, steps/s", *list(kinds)[1:]]
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    tyro.cli(main)

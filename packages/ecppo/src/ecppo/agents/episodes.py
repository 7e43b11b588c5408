"""Episode returns in the environment's own units, which every agent reports alike."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ecppo.config.settings import Config
from ecppo.envs.base import Step

EPISODE_METRICS = ("episode_return", "last_return", "episodes")


class Outcome(NamedTuple):
    """What the metrics need of a step. A scan stacks them."""

    done: jax.Array
    last_returns: jax.Array
    scalars: dict[str, jax.Array]


class Returns(NamedTuple):
    """Of each copy's unfinished episode so far, and of its latest finished one."""

    running: jax.Array
    last: jax.Array

    def stored_as(self) -> dict[str, jax.Array]:
        return {"running": self.running, "last": self.last}

    @staticmethod
    def start(count: int) -> "Returns":
        return Returns(jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.float32))

    def restarted(self) -> "Returns":
        return Returns(jnp.zeros_like(self.running), self.last)

    def add(self, step: Step) -> tuple["Returns", Outcome]:
        done, total = step.terminated | step.truncated, self.running + step.reward
        returns = Returns(jnp.where(done, 0.0, total), jnp.where(done, total, self.last))
        return returns, Outcome(done, returns.last, step.scalars)


def info_metrics(config: Config) -> tuple[str, ...]:
    return tuple(f"info/{name}" for name in config.log_info)


def episode_metrics(outcomes: Outcome) -> dict[str, jax.Array]:
    """`EPISODE_METRICS` and `info_metrics`. A mean over nothing is NaN."""
    return {
        "episode_return": outcomes.last_returns.mean(where=outcomes.done),
        "last_return": outcomes.last_returns.mean(),
        "episodes": outcomes.done.sum(dtype=jnp.float32),
    } | {f"info/{name}": jnp.nanmean(values) for name, values in outcomes.scalars.items()}

"""EnvPool. A pool's seed is fixed when it is made, so each of a run's seeds makes its own."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import envpool
import numpy as np

from ecppo.envs.adapters.vector import VectorPool
from ecppo.envs.base import Environment, EnvOptions
from ecppo.envs.copying import deep_copy
from ecppo.envs.host.environment import HostEnvironment
from ecppo.envs.host.pool import Outcome, Pool, Reader, View
from ecppo.envs.host.scores import warn_of_other_returns
from ecppo.envs.names import require_known
from ecppo.errors import UsageError, shown
from ecppo.plugins import blame

_SEEDS = 2**30
"""EnvPool adds each environment's index to the seed, in an int32."""


def make(name: str, options: EnvOptions) -> Environment:
    """Make the environment `envpool:name`, whose `env_args` go to `envpool.make`."""
    require_known("envpool", name, envpool.list_all_envs())
    for setting in options.args.keys() & {"num_envs", "seed"}:
        raise UsageError(f"give {setting} as a setting of the run, not in env_args.")
    args = {"render_mode": "rgb_array"} if options.render else {}
    construct = functools.partial(envpool.make_gymnasium, name, **args | dict(options.args))
    with blame(f"constructing the environment with env_args {shown(dict(options.args))}"):
        # A batch_size must not exceed num_envs, and `read` has the better message for it.
        example = _quietly(construct, num_envs=options.args.get("batch_size", 0) + 1)
    with contextlib.closing(example):
        return EnvPool(construct, EnvPoolPool.read(example, options)).of(example)


class EnvPool(HostEnvironment):
    def __init__(self, construct: Callable[..., Any], reader: Reader) -> None:
        super().__init__(reader)
        self._construct = construct

    def open_pool(self, seeds: np.ndarray) -> Pool:
        vector = _quietly(self._construct, num_envs=len(seeds), seed=int(seeds[0]) % _SEEDS)
        return EnvPoolPool(vector, self.reader)

    def twin(self) -> HostEnvironment:
        return EnvPool(self._construct, self.reader)


class EnvPoolPool(VectorPool):
    takes_seeds = False

    @classmethod
    def read(cls, vector: Any, options: EnvOptions) -> Reader:
        """Refuse a pool unless each step gives one row for each environment, in order."""
        if vector.unwrapped.is_async:
            raise UsageError(
                "PPO steps every environment at once, so leave EnvPool's batch_size out."
            )
        if vector.unwrapped.config["max_num_players"] > 1:
            raise UsageError("ecppo trains one player, but this pool's max_num_players is above 1.")
        reader, config = super().read(vector, options), vector.unwrapped.config
        if "reward_clip" in config:  # Atari, whose info has the game's own rewards and end.
            reader.reads_scores = config["reward_clip"] or config["episodic_life"]
        elif config.get("episodic_life"):
            warn_of_other_returns(
                "those of single lives", "of episodic_life", "Turn it off for games"
            )
        return reader

    @staticmethod
    def copier(vector: Any) -> Callable[[], Any]:
        """Return a function that copies the wrappers around a like pool with another seed."""
        pool = vector.unwrapped
        seed = (pool.config["seed"] + _SEEDS // 2) % _SEEDS
        spec = type(pool.spec)(pool.spec.config._replace(seed=seed, env_seed=[]))
        return lambda: deep_copy(vector, {id(pool): _quietly(type(pool), spec)})

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        raise UsageError(
            "an EnvPool's settings are fixed when it is made, so it cannot follow a curriculum; "
            "use the task's gymnasium: form."
        )

    def resets_in_part(self) -> bool:
        return self.vector is self.vector.unwrapped

    def write_score(self, outcome: Outcome, info: dict[str, Any]) -> None:
        if outcome.game is not None:
            outcome.game.points[:] = np.where(outcome.idle, 0, info["reward"])
            outcome.game.over[:] = (
                outcome.terminated & (info["terminated"] != 0) | outcome.truncated
            )

    def reset_ended(self, view: View, ended: np.ndarray, actions: np.ndarray) -> None:
        """Step the ended environments alone, which resets them. `reset` would forget lost lives."""
        rows = np.flatnonzero(ended).astype(np.int32)
        observations, *_, info = self.vector.step(self._reader.legal(actions[rows]), rows)
        self._reader.write(view.parts, ended, observations)
        if view.masks is not None:
            masks = self._reader.find_mask(observations, info, None)
            view.masks[ended] = [self._reader.flat_mask(mask) for mask in masks]


def _quietly(construct: Callable[..., Any], *arguments: Any, **args: Any) -> Any:
    """Gymnasium warns of float64 bounds when a pool builds its spaces, which users cannot mend."""
    pool = construct(*arguments, **args)
    with warnings.catch_warnings(action="ignore"):
        _ = pool.observation_space, pool.action_space
    return pool

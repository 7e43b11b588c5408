"""Starts a new run from the weights of an earlier one."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecppo.agents.base import Agent
from ecppo.config.declaration import convert
from ecppo.config.settings import SETTINGS
from ecppo.errors import UsageError
from ecppo.run.results import seeds_with_policy, stored_policy
from ecppo.run.stored import StoredRun, is_policy_file
from ecppo.store.arrays import MismatchError, from_arrays, within
from ecppo.store.policy_file import StoredPolicy, read_policy

_SHAPING = [name for name, field in SETTINGS.items() if field.metadata["shapes_policy"]]


def with_inherited(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Where `settings` are silent, take those that give the weights of `init` their meaning."""
    if settings.get("init") is None:
        return dict(settings)
    path = Path(convert("init", SETTINGS["init"].type, settings["init"])).expanduser()
    source = read_policy(path).config if is_policy_file(path) else StoredRun(path, {}).config
    inherited = {name: getattr(source, name) for name in _SHAPING}
    if settings.get("agent", source.agent) != source.agent:
        del inherited["critic"]
    return inherited | dict(settings)


def first_weights(agent: Agent) -> list[Any]:
    """For each seed, the weights of `init`'s seed of that number, or else of its seeds in turn."""
    config = agent.config
    sources, shapes = _policies(Path(str(config.init)).expanduser()), agent._weight_shapes
    try:
        weights = {
            source.seed: from_arrays(within("weights", source.arrays), shapes) for source in sources
        }
    except MismatchError as error:
        causes = _differences(sources[0], agent) or "another observation or action space"
        raise UsageError(
            f"the weights of {config.init} do not fit this run: {error}. They were trained with "
            f"{causes}."
        ) from None
    if differences := _differences(sources[0], agent):
        warnings.warn(
            f"{config.init} was trained with {differences}, so its weights may act otherwise here.",
            stacklevel=1,
        )
    if config.normalize_rewards:
        warnings.warn(
            "A policy does not hold the statistics of normalize_rewards, so they start anew, and "
            "the critic's first values are in another unit.",
            stacklevel=1,
        )
    # By a seed's number alone, so that its start does not depend on the run's other seeds.
    pool = list(weights.values())
    return [weights.get(seed, pool[seed % len(pool)]) for seed in config.seed_ids]


def _policies(path: Path) -> list[StoredPolicy]:
    if is_policy_file(path):
        return [read_policy(path)]
    run = StoredRun(path, {}).result()
    return [stored_policy(run, seed) for seed in seeds_with_policy(run, best=False) or run.seeds]


def _differences(source: StoredPolicy, agent: Agent) -> str:
    pairs = {name: (getattr(source.config, name), getattr(agent.config, name)) for name in _SHAPING}
    return "; ".join(f"{n} {old!r}, not {new!r}" for n, (old, new) in pairs.items() if old != new)

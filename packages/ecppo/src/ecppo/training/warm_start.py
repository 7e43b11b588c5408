"""Starts a new run from the weights of an earlier one."""

import dataclasses
import hashlib
import warnings
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ecppo.agents.base import Agent
from ecppo.agents.configuration import applicable
from ecppo.agents.registry import entry_for
from ecppo.config.declaration import Text, convert, declared
from ecppo.config.logs import LogSettings
from ecppo.config.parts import Parts, own_parts
from ecppo.config.settings import Config, as_dict, differing, env_options
from ecppo.core.arrays import Arrays, MismatchError, from_arrays, leaf_names, within
from ecppo.core.distributions import Gaussian
from ecppo.core.spaces import Spaces
from ecppo.envs.base import EnvOptions
from ecppo.errors import UsageError
from ecppo.plugins import OBJECT_PREFIX
from ecppo.policies.policy import Policy, restore_policy
from ecppo.store.policy_file import StoredPolicy, read_policy
from ecppo.training.results import seeds_with_policy, stored_policy
from ecppo.training.stored import StoredRun, is_policy_file

_RESCALINGS = ("normalize_rewards", "scale_values")


# A Config holds only a label for a Policy that was passed as `init`. Its caller keeps it alive.
_passed: weakref.WeakValueDictionary[str, Policy] = weakref.WeakValueDictionary()


def with_inherited(settings: Mapping[str, Any], *, trust: bool = False) -> dict[str, Any]:
    """Where `settings` are silent, take those that give the weights of `init` their meaning."""
    if (init := settings.get("init")) is None:
        return dict(settings)
    if isinstance(init, Policy):
        source, parts = init.config, init._agent.parts
        init = f"{OBJECT_PREFIX}Policy {_digest([init._stored()])}"
        _passed[init] = settings["init"]
    else:
        stored = _source(init := convert("init", Text, init))
        source = stored.config
        parts = Parts.of_file(init, source, stored.signature, {}, trust=trust)
    if settings.get("agent") is None:
        parts.require_trust(source, "agent")
    values = as_dict(source) | dict(parts.objects)
    agent = {"agent": settings.get("agent") or values["agent"]}
    inherited = {
        n: values[n]
        for n in _policy_settings(entry_for({**values, **settings, **agent}).kind.Settings)
        if n in values
    }
    if agent["agent"] not in (source.agent, values["agent"]):
        inherited.pop("critic", None)
    for given, other in (_RESCALINGS, _RESCALINGS[::-1]):  # They exclude each other.
        if settings.get(given):
            inherited.pop(other, None)
    parts.require_trust(source, *(inherited.keys() - settings.keys()) & set(own_parts(source)))
    own = {**settings, **agent, "init": init}
    return applicable(inherited, own) | own


def _policy_settings(kind: type[Config]) -> list[str]:
    return [name for name, each in declared(kind).items() if each.shapes_policy]


def options_for(config: Config, stored: Spaces | None = None) -> EnvOptions:
    """Return environment options that encode observations as a `stored` run or `init` did."""
    return env_options(config).continuing(stored or spaces_of_init(config))


def spaces_of_init(config: Config) -> Spaces | None:
    return None if config.init is None else _source(config.init).spaces


def init_digest(config: Config) -> str | None:
    """Hash the weights of `init`, which change when that run is extended."""
    return None if config.init is None else _digest(_policies(config.init))


def require_first_weights(config: Config, digests: Iterable[str | None]) -> None:
    """Raise a UsageError unless `init` still has the weights that `digests` were made from."""
    known = set(digests) - {None}
    if known and config.init is not None and known != {init_digest(config)}:
        raise UsageError(
            f"the weights of {config.init} have changed since the stored runs began from them, so "
            "new runs could not be compared with those. Restore it, or choose another folder. A "
            "file from `ecppo export` makes an init that stays as it is."
        )


def first_weights(agent: Agent) -> list[Any]:
    """Return for each seed the weights of `init`'s seed of that number, or of its seeds in turn."""
    config = agent.config
    sources, shapes = _policies(str(config.init)), agent.weight_shapes
    if isinstance(sources[0].config, LogSettings) and sources[0].config.agent != config.agent:
        return _as_clones(agent, sources)
    try:
        weights = {
            source.seed: from_arrays(_weights_for(source, shapes), shapes) for source in sources
        }
    except MismatchError as error:
        causes = _differences(sources[0], agent) or "another observation or action space"
        raise UsageError(
            f"the weights of {config.init} do not fit this run: {error}. They were trained with "
            f"{causes}."
        ) from None
    _require_same_meaning(sources[0], agent)
    if differences := _differences(sources[0], agent):
        warnings.warn(
            f"{config.init} was trained with {differences}, so its weights may act otherwise here.",
            stacklevel=1,
        )
    if getattr(config, "normalize_rewards", False):
        warnings.warn(
            "A policy does not hold the statistics of normalize_rewards, so they start anew, and "
            "the critic's first values are in another unit.",
            stacklevel=1,
        )
    # By a seed's number alone, so that its start does not depend on the run's other seeds.
    pool = list(weights.values())
    return [weights.get(seed, pool[seed % len(pool)]) for seed in config.seed_ids]


def _as_clones(agent: Agent, sources: list[StoredPolicy]) -> list[Any]:
    """Start another kind of agent as the logger, which each of the sources has cloned."""
    if sources[0].spaces.shaped_like(agent.spaces) is None:
        _require_same_meaning(sources[0], agent)
    policies = {source.seed: restore_policy(source, Parts()) for source in sources}
    weights, pool = [], list(policies.values())
    for seed in agent.config.seed_ids:
        policy = policies.get(seed, pool[seed % len(pool)])
        if (clone := policy._agent.cloned_logger(policy._weights)) is None:
            raise UsageError(
                f"{agent.config.init} has left its log behind, so only {policy.config.agent} can "
                "start from it. Give a policy that was trained from the log alone."
            )
        weights.append(agent.start_as(jax.jit(agent.init_weights)(jax.random.key(seed)), clone))
    return weights


def _require_same_meaning(source: StoredPolicy, agent: Agent) -> None:
    """Refuse weights that fit in shape but not in meaning, as when the action bounds moved."""
    old, new = source.spaces, agent.spaces
    # The settings choose these, and `_differences` reports them.
    chosen = ["masked", "bytes_kept", "byte_parts"]
    chosen += ["one_hot"] * (source.config.one_hot_parts != agent.config.one_hot_parts)
    harmless = ["dtype"]
    if isinstance(old.actions, Gaussian) and isinstance(new.actions, Gaussian):
        harmless += ["shape", "scaled"] + ["low", "high"] * (not old.actions.scaled)
    actions = dataclasses.replace(old.actions, **{n: getattr(new.actions, n) for n in harmless})
    old = dataclasses.replace(old, actions=actions, **{n: getattr(new, n) for n in chosen})
    if old != new:
        raise UsageError(
            f"the environment does not fit the policy {agent.config.init}, which was trained for "
            f"{old.differences(new)}."
        )


def _digest(policies: Iterable[StoredPolicy]) -> str:
    digest = hashlib.sha256()
    for source in policies:
        for _, array in sorted(within("weights", source.arrays).items()):
            digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _source(init: str) -> StoredPolicy | StoredRun:
    if init.startswith(OBJECT_PREFIX):
        if (policy := _passed.get(init)) is None:
            raise UsageError(
                "init was a Policy object, which another process cannot reach. Save it with "
                "policy.save, and start from that file."
            )
        return policy._stored()
    path = Path(init).expanduser()
    return read_policy(path) if is_policy_file(path) else StoredRun(path, {})


def _weights_for(source: StoredPolicy, shapes: Any) -> Arrays:
    """Return the source's weights, with `value_unit` added or dropped to suit `scale_values`.

    A unit of 0 is replaced at the first rewards.
    """
    arrays = within("weights", source.arrays)
    unit = arrays.pop("value_unit", np.zeros((), np.float32))
    return arrays | ({"value_unit": unit} if "value_unit" in leaf_names(shapes) else {})


def _policies(init: str) -> list[StoredPolicy]:
    if not isinstance(source := _source(init), StoredRun):
        return [source]
    run = source.result()
    return [stored_policy(run, seed) for seed in seeds_with_policy(run, best=False) or run.seeds]


def _differences(source: StoredPolicy, agent: Agent) -> str:
    old, new = as_dict(source.config), as_dict(agent.config)
    read = set(_policy_settings(type(agent.config))) - agent.config.unused().keys()
    return "; ".join(f"{n} {old[n]!r}, not {new[n]!r}" for n in differing(old, new) if n in read)

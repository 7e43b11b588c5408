"""An agent's checked settings are made from what a caller gave, or from what a file holds."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ecppo.agents.registry import AGENTS, DEFAULT_AGENT, FROM_LOG, entry_for
from ecppo.config.declaration import allows_none, convert, declared
from ecppo.config.parts import Parts
from ecppo.config.presets import PAPER_UPDATES, time_limits_of
from ecppo.config.reading import merge
from ecppo.config.settings import Config, StoredSettings, as_dict
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.envs.names import canonical_name
from ecppo.errors import UsageError, suggest
from ecppo.plugins import name_of_object

_MAX_ROUNDS = 20


def draft_config(settings: Mapping[str, Any]) -> Config:
    """Check all that can be before the environment exists. The result serves to make that."""
    config = _resolved(settings, None)
    for name, reason in config.unused().items():
        if getattr(config, name) != declared(type(config))[name].default:
            raise UsageError(f"{name} has no effect {reason}; leave it out.")
    config.check()
    return config


def make_config(settings: Mapping[str, Any], spaces: Spaces | None = None) -> Config:
    """Check `settings`, and fill in the agent's defaults for these spaces.

    Raises:
        UsageError: It names the setting at fault.
    """
    draft_config(settings)
    config = _resolved(settings, spaces)
    config.check()
    config.check_sizes()
    return config


def config_for(settings: Mapping[str, Any], env: Environment) -> Config:
    """Make a new run's settings, with the defaults that depend on its environment."""
    draft, fixed = draft_config(settings), dict[str, Any]()
    if env.fixed_size is not None:
        fixed["num_envs"] = draft.num_envs
    if env.task is not None and settings.get("time_limits") is None and draft.preset is None:
        # An object or a factory of a gymnax task has the time limits that its name has.
        fixed["time_limits"] = time_limits_of(env.task)
    return make_config({**settings, **fixed}, env.spaces)


def parts_of(settings: Mapping[str, Any]) -> Parts:
    """Take the parts that were given as objects. A Config holds only their labels."""
    known = declared(entry_for(settings).kind.Settings)
    names = ["env", "agent", *(name for name, each in known.items() if each.built_in is not None)]
    return Parts({n: settings[n] for n in names if not isinstance(settings.get(n), str | None)})


def applicable(optional: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `optional` settings that the agent uses, with `settings` on top."""
    known = declared(entry_for(merge(optional, settings)).kind.Settings)
    kept = {name: value for name, value in optional.items() if name in known}
    unused = _resolved(merge({"env": "object:", "steps": 1}, kept, settings), None).unused()
    return {name: value for name, value in kept.items() if name not in unused}


def require_known(name: str, settings: Mapping[str, Any]) -> None:
    """Raise a UsageError unless the agent of `settings` has a setting `name`."""
    if name in (known := declared(entry_for(settings).kind.Settings)):
        return
    if not (owners := agents_with(name)):
        raise UsageError(f"unknown setting {name!r}. {suggest(name, known)}")
    agent = settings.get("agent") or DEFAULT_AGENT
    if agent in owners:
        raise UsageError(f"{name} has no effect without a log; give data, or leave it out.")
    remedy = "leave it out"
    if not isinstance(agent, str) or ":" in agent:
        remedy += ", or declare it in the agent's Settings"
    raise UsageError(
        f"{getattr(agent, '__name__', agent)} has no use for {name}, which is a setting of "
        f"{', '.join(owners)}; {remedy}."
    )


def agents_with(setting: str) -> list[str]:
    kinds = {name: FROM_LOG.get(entry.kind, entry.kind) for name, entry in AGENTS.items()}
    return [name for name, kind in kinds.items() if setting in declared(kind.Settings)]


def stored_config(stored: Mapping[str, Any], lacking: Iterable[str] = ()) -> Config:
    """Read stored settings of today's format. It imports nothing, and applies no default or limit.

    Raises:
        KeyError: If a setting is missing, other than the run's that this kind of file is `lacking`.
    """
    stored = {name: declared(Config)[name].default for name in lacking} | dict(stored)
    is_own = ":" in stored["agent"]
    kind = Config if is_own else entry_for(stored).kind.Settings
    values = {name: convert(name, each.type, stored[name]) for name, each in declared(kind).items()}
    others = {name: value for name, value in stored.items() if name not in values}
    if others and not is_own:
        require_known(next(iter(others)), stored)
    config = StoredSettings(**values, others=others) if is_own else kind(**values)
    config.check_sizes()
    return config


def with_its_class(config: Config, parts: Parts) -> Config:
    """Convert the stored settings of a user's agent to the class that it declares now."""
    if not isinstance(config, StoredSettings):
        return config
    kind, stored = entry_for({"agent": parts.get(config, "agent")}).kind.Settings, as_dict(config)
    known = {name: each for name, each in declared(kind).items() if name in stored}
    return kind(**{name: convert(name, each.type, stored[name]) for name, each in known.items()})


def _resolved(settings: Mapping[str, Any], spaces: Spaces | None) -> Config:
    """Merge the user's values over the agent's defaults, and those over the declared ones."""
    agent, own = entry_for(settings)
    kind, given = agent.Settings, _given(settings)
    pinned = {name: each.default for name, each in declared(kind).items() if each.is_pinned}
    config = kind(**merge(own, pinned, given))
    for _ in range(_MAX_ROUNDS):  # A default may depend on another.
        last, config = config, kind(**merge(config.defaults_for(spaces), own, pinned, given))
        if config == last:
            return config
    raise UsageError(
        f"the defaults_for of agent {config.agent} never settles on one set of values."
    )


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert each value to its declared type. None means unset, unless the type has it."""
    known = declared(entry_for(settings).kind.Settings)
    labels = {name: name_of_object(part) for name, part in parts_of(settings).objects.items()}
    given = {"agent": DEFAULT_AGENT}
    for name, value in {**settings, **labels}.items():
        if value is not None or not agents_with(name):
            require_known(name, settings)
        if value is not None or (name in known and allows_none(known[name].type)):
            given[name] = convert(name, known[name].type, value)
    if "env" not in given:
        raise UsageError(
            "env is missing; name an environment, such as CartPole-v1, or a log as data."
        )
    for name, each in known.items():
        if name not in given and each.default is dataclasses.MISSING:
            raise UsageError(
                f"{name} is missing, and agent {given['agent']} has no default for it."
            )
        try:
            json.dumps(given.get(name, each.default))
        except TypeError:
            raise UsageError(
                f"{name} must be numbers, text or lists, so that it can be stored."
            ) from None
    given["env"] = canonical_name(given["env"])
    if given.get("preset") and "steps" not in given and given["env"] not in PAPER_UPDATES:
        raise UsageError(f"the paper has no budget for {given['env']}; set steps as well.")
    return given

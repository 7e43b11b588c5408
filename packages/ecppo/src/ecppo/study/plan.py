"""A study's plan: which agents train on which environments, with what settings."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ecppo.agents.configuration import applicable, config_for, draft_config, parts_of, stored_config
from ecppo.agents.registry import AGENTS, PAPER_AGENTS
from ecppo.config.declaration import declared
from ecppo.config.logs import refuse_log
from ecppo.config.reading import merge
from ecppo.config.settings import INCIDENTAL, Config, as_dict, differing
from ecppo.envs.base import Environment
from ecppo.envs.names import canonical_name
from ecppo.errors import UsageError, prefix_errors, shown, suggest
from ecppo.migrations.studies import stored_defaults
from ecppo.policies.policy import Policy
from ecppo.training.warm_start import with_inherited

DEFAULT_SEEDS = 5

_PPO_WITH_CLIP = re.compile(r"ppo-c(\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Cell:
    """One agent on one environment, under the names that the plan gives them."""

    env: str
    agent: str
    config: Config
    agent_settings: dict[str, Any]
    """What the agent's name stands for on every environment."""
    requested: dict[str, Any]
    """The settings that the plan gives. The rest of `config` are defaults."""
    keep_policies: bool = True
    """Whether the study saves each finished seed's policy."""

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Cell":
        """Give this cell with those of `defaults` on which the plan is silent, as a draft."""
        settings = applicable(defaults, self.requested) | self.requested
        return dataclasses.replace(self, config=draft_config(settings), requested=settings)

    def on(self, env: Environment) -> "Cell":
        """Return this cell with the defaults that depend on its environment."""
        return dataclasses.replace(self, config=config_for(self.requested, env))

    def continuing(self, stored: Mapping[str, Any], named: Iterable[str] = ()) -> "Cell":
        """Keep what an earlier release stored, whose defaults may have been others.

        The `named` settings were no defaults then, so a plan that drops one has changed.
        """
        return self.with_defaults(stored_defaults(stored, named))


def make_plan(
    table: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, *, trust: bool = False
) -> list[Cell]:
    """Return the cells of a plan, environment by environment, or raise a UsageError.

    An environment's settings win over the shared ones, an agent's over both, `overrides` over all.
    One that is not an agent's own goes to the agents that use it.
    """
    shared = {"seeds": DEFAULT_SEEDS, **table}
    for name in ("env", "agent"):
        if name in shared:
            raise UsageError(f"a plan lists several: write {name}s = [...] in place of {name}.")
    envs = _entries("envs", shared.pop("envs", None))
    agents = _entries("agents", shared.pop("agents", PAPER_AGENTS))
    envs = _unique("envs", [(_env_name(name, own), own) for name, own in envs.items()])
    limits = {
        name: _envs_of_agent(name, own.pop("envs", None), envs) for name, own in agents.items()
    }
    agents = {name: _agent_settings(name, own) for name, own in agents.items()}
    cells, common = [], {}
    for env, env_settings in envs.items():
        for agent, own in agents.items():
            if env in limits[agent]:
                common[env, agent] = merge(shared, {"env": env, **env_settings}, overrides or {})
                cells.append(_cell(env, agent, common[env, agent], own, overrides or {}, trust))
    used = {"keep_policies"}.union(*(cell.requested for cell in cells))
    for cell in cells:
        if unused := {n: x for n, x in common[cell.env, cell.agent].items() if n not in used}:
            with prefix_errors(f"{cell.agent} on {cell.env}"):
                draft_config(cell.requested | unused)  # It says why no agent takes them.
    return cells


def select(cells: list[Cell], envs: Iterable[str] = (), agents: Iterable[str] = ()) -> list[Cell]:
    """Return the cells with these names, in the order of `envs`. No names select all."""
    known_envs = list(dict.fromkeys(cell.env for cell in cells))
    known_agents = list(dict.fromkeys(cell.agent for cell in cells))
    chosen_envs = dict.fromkeys(_match_env(name, known_envs) for name in envs) or known_envs
    chosen_agents = list(agents) or known_agents
    for name in chosen_agents:
        if name not in known_agents:
            raise UsageError(f"the plan has no agent {name!r}. {suggest(name, known_agents)}")
    chosen = [c for env in chosen_envs for c in cells if c.env == env and c.agent in chosen_agents]
    if not chosen:
        raise UsageError(
            f"the plan runs none of {', '.join(chosen_agents)} on {', '.join(chosen_envs)}; "
            "choose other agents or environments."
        )
    return chosen


def defining_settings(config: Config) -> dict[str, Any]:
    """Give the settings that decide a seed's results, as they read back from JSON."""
    defining = {name: value for name, value in as_dict(config).items() if name not in INCIDENTAL}
    if config.env == "MNISTBandit-bsuite":  # The digits lie elsewhere on each machine.
        defining["env_args"].pop("data_dir", None)
    return json.loads(json.dumps(defining))


def changed_settings(stored: Mapping[str, Any], config: Config) -> list[str]:
    """Name the settings that decide results, and that `config` has otherwise than `stored`."""
    old = defining_settings(stored_config(stored, lacking=INCIDENTAL))
    new, unused = defining_settings(config), {"recipe", *config.unused()}
    scouts = ["optimism"] * (("optimism" in old) != ("optimism" in new) and ":" not in config.agent)
    return [name for name in differing(old, new) if name not in unused] + scouts


def _cell(
    env: str,
    agent: str,
    common: dict[str, Any],
    own: dict[str, Any],
    overrides: Mapping[str, Any],
    trust: bool,
) -> Cell:
    with prefix_errors(f"{agent} on {env}"):
        settings = merge(common, own, overrides)
        refuse_log(settings, "a study")
        if not isinstance(keep := settings.pop("keep_policies", True), bool):
            raise UsageError(f"keep_policies must be true or false, not {shown(keep)}.")
        if isinstance(settings.get("init"), Policy) or parts_of(settings).objects:
            raise UsageError(
                "a study's workers cannot be given objects. Name a part as module:name, and write "
                "a policy for init with policy.save."
            )
        given = {n: value for n, value in settings.items() if n in own or n in declared(Config)}
        settings = with_inherited(applicable(settings, given) | given, trust=trust)
        return Cell(env, agent, draft_config(settings), own, settings, keep)


def _entries(key: str, value: Any) -> dict[str, dict[str, Any]]:
    """Return names with their settings, from a list of names or a table of tables."""
    pairs: list[tuple[Any, dict[str, Any]]]
    if isinstance(value, list | tuple) and value:
        pairs = [(name, {}) for name in value]
    elif isinstance(value, Mapping) and value:
        pairs = [(name, _own_settings(key, name, own)) for name, own in value.items()]
    else:
        example = '["CartPole-v1"]' if key == "envs" else '["ppo", "ensemble"]'
        found = "is missing" if value is None else f"cannot be {shown(value)}"
        raise UsageError(f"{key} {found}; give a list, such as {example}, or [{key}.NAME] tables.")
    return _unique(key, pairs)


def _own_settings(key: str, name: str, own: Any) -> dict[str, Any]:
    if not isinstance(own, Mapping):
        raise UsageError(f"{key}.{name} must be a table of settings, not {shown(own)}.")
    settings = {setting.replace("-", "_"): value for setting, value in own.items()}
    if len(settings) < len(own):
        raise UsageError(f"{key}.{name} has a key twice, with - and with _; keep one.")
    for setting, value in own.items():
        if isinstance(value, Mapping) and setting[:1].isdigit():
            raise UsageError(f'a name with a dot needs quotes: write [{key}."{name}.{setting}"].')
    return settings


def _unique(key: str, pairs: list[tuple[Any, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    seen = set()
    for name, _ in pairs:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UsageError(f"each name in {key} must be one line of text, not {name!r}.")
        if name.casefold() in seen:
            raise UsageError(f"{key} has {name!r} twice; keep one.")
        seen.add(name.casefold())
    return dict(pairs)


def _env_name(name: str, own: Mapping[str, Any]) -> str:
    """A table that sets `env` is named by a free label."""
    if "agent" in own:
        raise UsageError(f"envs.{name} cannot set agent; list agents under agents.")
    return name if "env" in own else canonical_name(name)


def _agent_settings(name: str, own: dict[str, Any]) -> dict[str, Any]:
    if "env" in own:
        raise UsageError(f"agents.{name} cannot set env; limit it with envs = [...].")
    if "agent" in own:
        return own
    if name in AGENTS or ":" in name:
        return {"agent": name, **own}
    if match := _PPO_WITH_CLIP.fullmatch(name):
        return {"agent": "ppo", "clip": float(match[1]), **own}
    raise UsageError(
        f"unknown agent {name!r}. {suggest(name, [*AGENTS, 'ppo-c0.1'])} For a name of your own, "
        'give it a table in the plan with a line such as agent = "ppo".'
    )


def _envs_of_agent(agent: str, names: Any, envs: Mapping[str, Any]) -> list[str]:
    if names is None:
        return list(envs)
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise UsageError(f"envs of agents.{agent} must be a list of names, not {shown(names)}.")
    return [_match_env(name, list(envs)) for name in names]


def _match_env(name: str, known: list[str]) -> str:
    if name in known:
        return name
    try:
        canonical = canonical_name(name)
    except UsageError:
        canonical = name
    if canonical not in known:
        raise UsageError(f"the plan has no environment {name!r}. {suggest(name, known)}")
    return canonical

"""A study's plan: which agents train on which environments, with what settings."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ecppo.config.presets import AGENTS
from ecppo.config.reading import config_for, make_config, merge
from ecppo.config.settings import INCIDENTAL, OF_PQN, SETTINGS, Config, FilledConfig
from ecppo.envs.base import Environment
from ecppo.envs.names import canonical_name
from ecppo.errors import UsageError, shown, suggest
from ecppo.run.policy import Policy
from ecppo.run.warm_start import with_inherited
from ecppo.store.migrations import inherit, upgrade_settings

DEFAULT_SEEDS = 5
_PAPER_AGENTS = ("ppo", "ensemble", "laplace")

_PPO_WITH_CLIP = re.compile(r"ppo-c(\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Cell:
    """One agent on one environment, under the names that the plan gives them."""

    env: str
    agent: str
    config: FilledConfig
    agent_settings: dict[str, Any]
    """What the agent's name stands for on every environment."""
    requested: dict[str, Any]
    """The settings that the plan gives. The rest of `config` are defaults."""
    keep_policies: bool = True
    """Whether the study saves each finished seed's policy."""

    def asking_for(self, settings: Mapping[str, Any]) -> "Cell":
        """With a draft of its config, which `on` completes."""
        draft = make_config(settings, draft=True)
        return dataclasses.replace(self, config=draft, requested=dict(settings))

    def on(self, env: Environment) -> "Cell":
        """This cell, with the defaults that depend on its environment."""
        return dataclasses.replace(self, config=config_for(self.requested, env))

    def continuing(self, stored: Mapping[str, Any]) -> "Cell":
        """This cell, with the stored value in place of each default that has changed since."""
        return self.asking_for(inherit(self.requested, stored))


def make_plan(
    table: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, *, trust: bool = False
) -> list[Cell]:
    """The cells of a plan, environment by environment. Raises UsageError on any mistake.

    An environment's settings win over the shared ones, an agent's over both, `overrides` over all.
    """
    shared = {"seeds": DEFAULT_SEEDS, **table}
    for name in ("env", "agent"):
        if name in shared:
            raise UsageError(f"a plan lists several: write {name}s = [...] in place of {name}.")
    envs = _entries("envs", shared.pop("envs", None))
    agents = _entries("agents", shared.pop("agents", _PAPER_AGENTS))
    envs = _unique("envs", [(_env_name(name, own), own) for name, own in envs.items()])
    limits = {name: _limit(name, own.pop("envs", None), envs) for name, own in agents.items()}
    agents = {name: _agent_settings(name, own) for name, own in agents.items()}
    return [
        _cell(
            env,
            agent,
            merge(shared, {"env": env, **env_settings}, own, overrides or {}),
            own,
            trust,
        )
        for env, env_settings in envs.items()
        for agent, own in agents.items()
        if env in limits[agent]
    ]


def select(cells: list[Cell], envs: Iterable[str] = (), agents: Iterable[str] = ()) -> list[Cell]:
    """The cells with these names, in the order of `envs`. No names select all."""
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


def defining_settings(settings: Config | Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a seed's results, as they read back from JSON."""
    if not isinstance(settings, Config):
        settings = make_config(upgrade_settings(settings), stored=True)
    defining = {k: v for k, v in dataclasses.asdict(settings).items() if k not in INCIDENTAL}
    if settings.agent != "pqn":  # They decide nothing, so a new default of theirs is no change.
        defining |= {name: SETTINGS[name].default for name in OF_PQN}
    if settings.env == "MNISTBandit-bsuite":  # The digits lie elsewhere on each machine.
        defining["env_args"].pop("data_dir", None)
    return json.loads(json.dumps(defining))


def _cell(env: str, agent: str, settings: dict[str, Any], own: dict[str, Any], trust: bool) -> Cell:
    try:
        if isinstance(settings.get("init"), Policy):
            raise UsageError("a study's workers read init from a file; write one with policy.save.")
        if not isinstance(keep := settings.pop("keep_policies", True), bool):
            raise UsageError(f"keep_policies must be true or false, not {shown(keep)}.")
        settings = with_inherited(settings, trust=trust)
        return Cell(env, agent, make_config(settings, draft=True), own, settings, keep)
    except UsageError as error:
        raise UsageError(f"{agent} on {env}: {error}") from None


def _entries(key: str, value: Any) -> dict[str, dict[str, Any]]:
    """Names with their settings, from a list of names or a table of tables."""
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


def _limit(agent: str, names: Any, envs: Mapping[str, Any]) -> list[str]:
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

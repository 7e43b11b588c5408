"""The registry finds an agent's class by its name."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from ecppo.agents.base import Agent, definer
from ecppo.agents.dqn.agent import Dqn
from ecppo.agents.from_log.dqn import DqnFromLog
from ecppo.agents.from_log.sac import SacFromLog
from ecppo.agents.optimism.agent import Optimistic
from ecppo.agents.ppo.agent import Ppo
from ecppo.agents.pqn.agent import Pqn
from ecppo.agents.sac.agent import Sac
from ecppo.config.settings import Config
from ecppo.errors import UsageError, suggest
from ecppo.plugins import find


class Entry(NamedTuple):
    kind: type[Agent]
    defaults: Mapping[str, Any] = {}


AGENTS = {
    "ppo": Entry(Ppo, {"critic": "point"}),
    "ensemble": Entry(Ppo, {"critic": "ensemble", "schedule": "sigmoid"}),
    "laplace": Entry(Ppo, {"critic": "laplace", "schedule": "sigmoid"}),
    "optimistic": Entry(Optimistic, {"critic": "ensemble"}),
    "pqn": Entry(Pqn),
    "sac": Entry(Sac),
    "dqn": Entry(Dqn),
}
DEFAULT_AGENT = "ensemble"
CONTINUOUS_LOG_AGENT, DISCRETE_LOG_AGENT = "sac", "dqn"
FROM_LOG: dict[type[Agent], type[Agent]] = {Sac: SacFromLog, Dqn: DqnFromLog}
PAPER_AGENTS = ("ppo", "ensemble", "laplace")


def entry_for(settings: Mapping[str, Any]) -> Entry:
    """Find the agent that `settings` name or hold. This imports one that is `module:name`."""
    agent = DEFAULT_AGENT if settings.get("agent") is None else settings["agent"]
    if not isinstance(agent, str) or ":" in agent:
        return Entry(_checked(find("agent", agent) if isinstance(agent, str) else agent))
    if agent not in AGENTS:
        raise UsageError(f"agent {agent!r} is unknown. {suggest(agent, [*AGENTS, 'module:name'])}")
    entry = AGENTS[agent]
    if entry.kind in FROM_LOG and any(settings.get(n) is not None for n in ("data", "reach")):
        return entry._replace(kind=FROM_LOG[entry.kind])
    has_scouts = entry.kind is Ppo and settings.get("optimism") is not None
    return entry._replace(kind=Optimistic) if has_scouts else entry


def _checked(kind: Any) -> type[Agent]:
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise UsageError(f"agent must be a subclass of ecppo.Agent or ecppo.Ppo, not {kind!r}.")
    missing = set(kind.__abstractmethods__)
    if definer(kind, "update") is definer(kind, "learn") is Agent:
        missing.add("update or learn")
    if definer(kind, "init") is not Agent and definer(kind, "restart_episodes") is Agent:
        missing.add("restart_episodes")
    if missing:
        raise UsageError(f"agent {kind.__name__} must define {', '.join(sorted(missing))}.")
    settings = kind.Settings
    if not (isinstance(settings, type) and issubclass(settings, Config)) or (
        inspect.get_annotations(settings).keys() - {f.name for f in dataclasses.fields(settings)}
    ):
        raise UsageError(
            f"the Settings of {kind.__name__} must be a frozen dataclass that subclasses "
            "ecppo.Config, or the Settings of the agent that it builds on."
        )
    return kind

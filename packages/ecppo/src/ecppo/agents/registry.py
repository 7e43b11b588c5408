"""From a Config to its agent."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from typing import Any

from ecppo.agents.base import Agent
from ecppo.config.parts import Parts
from ecppo.config.presets import AGENTS
from ecppo.config.settings import Config
from ecppo.core.spaces import Spaces


def agent_class(config: Config) -> type[Agent]:
    return pkgutil.resolve_name(AGENTS[config.agent].implementation)


def build_agent(config: Config, parts: Parts, spaces: Spaces) -> Agent:
    return agent_class(config)(config, parts, spaces)


def with_rates(agent: Agent, rates: Mapping[str, Any]) -> Agent:
    """The same agent with other values, which may be traced, for some rates."""
    return dataclasses.replace(agent, config=dataclasses.replace(agent.config, **rates))

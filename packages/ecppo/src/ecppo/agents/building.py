"""These functions construct the agent of a Config, to act or to train."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ecppo.agents.base import Agent
from ecppo.agents.configuration import with_its_class
from ecppo.agents.contract import trace_contract
from ecppo.agents.registry import entry_for
from ecppo.config.parts import Parts, is_own
from ecppo.config.settings import Config
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.plugins import blame


def build_agent(config: Config, parts: Parts, spaces: Spaces) -> Agent:
    """Make an agent that can act. This loads no kernel."""
    if not is_own(config, "agent"):
        return entry_for(vars(config)).kind(config, parts, spaces)
    kind = entry_for({"agent": parts.get(config, "agent")}).kind
    config = with_its_class(config, parts)
    with blame(f"constructing {kind.__name__}, which must keep the constructor of ecppo.Agent,"):
        return dataclasses.replace(kind(config, parts, spaces))


def training_agent(config: Config, parts: Parts, env: Environment) -> Agent:
    """Make an agent whose parts are checked, with its plan for the default device."""
    agent = build_agent(config, parts, env.spaces)
    agent = _replaced(agent, plan=agent.make_plan())
    if is_own(config, "agent"):
        trace_contract(agent, env)
    return agent


def with_config(agent: Agent, config: Config) -> Agent:
    """Return the same agent and plan, under settings that have the same sizes."""
    return _replaced(agent, config=config)


def with_traced(agent: Agent, values: Mapping[str, Any]) -> Agent:
    """Return the same agent with other values of some traced hyperparameters."""
    return with_config(agent, dataclasses.replace(agent.config, **values))


def _replaced(agent: Agent, **changes: Any) -> Agent:
    """Replace fields that leave the weights' shapes alone, which are then not traced again."""
    twin = dataclasses.replace(agent, **changes)
    if "weight_shapes" in vars(agent):
        vars(twin)["weight_shapes"] = agent.weight_shapes
    return twin

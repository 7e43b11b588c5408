"""From a Config to its agent."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from ecppo.agents.base import Agent
from ecppo.agents.contract import trace_contract
from ecppo.agents.optimism.agent import Optimistic
from ecppo.agents.ppo.agent import Ppo
from ecppo.agents.pqn.agent import Pqn
from ecppo.config.parts import Parts, is_own
from ecppo.config.settings import FilledConfig
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.plugins import blame


def build_agent(config: FilledConfig, parts: Parts, spaces: Spaces) -> Agent:
    """An agent that can act. It loads no kernel."""
    if not is_own(config, "agent"):
        usual = Pqn if config.agent == "pqn" else Ppo
        return (usual if config.optimism is None else Optimistic)(config, parts, spaces)
    kind = parts.get(config, "agent")
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise UsageError(f"agent must be a subclass of ecppo.Agent or ecppo.Ppo, not {kind!r}.")
    if inspect.isabstract(kind):
        missing = ", ".join(sorted(kind.__abstractmethods__))
        raise UsageError(f"agent {kind.__name__} must define {missing}.")
    with blame(f"constructing {kind.__name__}, which must keep the constructor of ecppo.Agent,"):
        return dataclasses.replace(kind(config, parts, spaces))


def training_agent(config: FilledConfig, parts: Parts, env: Environment) -> Agent:
    """An agent whose parts are checked, with its plan for the default device."""
    agent = build_agent(config, parts, env.spaces)
    agent._check()
    agent = _replaced(agent, _plan=agent._make_plan())
    if is_own(config, "agent"):
        trace_contract(agent, env)
    return agent


def with_config(agent: Agent, config: FilledConfig) -> Agent:
    """The same agent and plan, under settings that have the same sizes."""
    return _replaced(agent, config=config)


def with_rates(agent: Agent, rates: Mapping[str, Any]) -> Agent:
    """The same agent with other values, which may be traced, for some rates."""
    return with_config(agent, dataclasses.replace(agent.config, **rates))


def _replaced(agent: Agent, **changes: Any) -> Agent:
    """None of these changes the weights' shapes, so they are not traced again."""
    twin = dataclasses.replace(agent, **changes)
    if "_weight_shapes" in vars(agent):
        vars(twin)["_weight_shapes"] = agent._weight_shapes
    return twin

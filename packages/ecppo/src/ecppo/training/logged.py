"""The log of a run: how it settles the agent and the spaces, and how it reaches the agent."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ecppo.agents.configuration import draft_config, parts_of, require_known
from ecppo.agents.registry import CONTINUOUS_LOG_AGENT, DISCRETE_LOG_AGENT
from ecppo.config.declaration import declared
from ecppo.config.logs import LogSettings, is_offline
from ecppo.config.parts import Parts
from ecppo.core.distributions import Gaussian
from ecppo.core.spaces import Logged, Spaces
from ecppo.envs.host.spaces import spaces_of_gymnasium
from ecppo.errors import UsageError
from ecppo.learning.transitions import Transitions
from ecppo.logs.log import Log, digest_of
from ecppo.logs.reading import named, read_log
from ecppo.logs.verdict import split
from ecppo.training.warm_start import options_for, spaces_of_init


class RunLog(NamedTuple):
    training: Log
    held_out: Log | None
    digest: str

    @property
    def spaces(self) -> Spaces:
        log = self.training
        logged = Logged(len(log) + int(log.truncated.sum()), int(log.terminated.sum()))
        return dataclasses.replace(log._spaces, logged=logged)

    def transitions(self) -> Transitions:
        """Return the rows to train on, as the steps of one environment."""
        log, spaces = self.training, self.training._spaces
        seen, following = (
            spaces.flatten(spaces.from_raw_rows(rows)) if spaces.integer_ranges() else rows
            for rows in (log.observations, log.next_observations)
        )
        actions = log.actions.reshape(len(log), *spaces.actions.shape)
        numbers = seen.astype(np.float32, copy=False), None, actions, log.rewards.astype(np.float32)
        ends = log.terminated, log.truncated
        rows = Transitions(
            *numbers, *ends, following.astype(np.float32, copy=False), None, None, None
        )
        return jax.tree.map(lambda array: array[:, None], rows)


def reading_config(given: Mapping[str, Any]) -> LogSettings:
    """Check the settings that say how to read the log, and to make an environment for it.

    Only then do the actions tell which agent it is, unless that is given.
    """
    if given.get("agent") is not None:
        require_known("data", given)
    common = {name: value for name, value in given.items() if name in declared(LogSettings)}
    draft = draft_config(common | {"agent": given.get("agent") or CONTINUOUS_LOG_AGENT})
    if not isinstance(draft, LogSettings):
        raise UsageError(f"agent {draft.agent} cannot learn from a log; leave out agent.")
    return draft


def open_log(
    config: LogSettings, parts: Parts, spaces: Spaces | None, agent: str | None = None
) -> RunLog:
    """Read a run's log. If it brings its own spaces, they suit any `agent` that was asked for."""
    parts.require_trust(config, "data")
    data = named(parts.objects["data"]) if "data" in parts.objects else config.data
    is_discrete = None if agent is None else agent == DISCRETE_LOG_AGENT
    log = read_log(data, config, spaces, is_discrete=is_discrete)
    return RunLog(*split(log, config.held_out if is_offline(config) else 0), digest_of(log))


def open_offline_log(
    given: Mapping[str, Any], draft: LogSettings, observation_space: Any, action_space: Any
) -> RunLog:
    """Read a log whose spaces are its own, but for those of `init` and those that are given."""
    parts = parts_of({**given, "agent": draft.agent})
    if observation_space is None and action_space is None:
        return open_log(draft, parts, spaces_of_init(draft), given.get("agent"))
    if observation_space is None or action_space is None:
        raise UsageError("give observation_space and action_space together, or neither.")
    return open_log(
        draft, parts, spaces_of_gymnasium(options_for(draft), observation_space, action_space)
    )


def with_agent_for(spaces: Spaces, given: Mapping[str, Any]) -> dict[str, Any]:
    is_continuous = isinstance(spaces.actions, Gaussian)
    fitting = CONTINUOUS_LOG_AGENT if is_continuous else DISCRETE_LOG_AGENT
    return {**given, "agent": given.get("agent") or fitting}

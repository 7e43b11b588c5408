"""Every run has these settings. An agent's own are a subclass, in its own folder."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le

from ecppo.config.declaration import (
    Count,
    NonNegative,
    Share,
    Switch,
    Table,
    Text,
    Whole,
    Width,
    bounds,
    declared,
    setting,
    with_role,
)
from ecppo.config.presets import DEFAULT_STEPS, paper_settings, time_limits_of
from ecppo.core.spaces import Spaces
from ecppo.envs.base import EnvOptions
from ecppo.errors import UsageError, suggest
from ecppo.kernels.backend import Backend
from ecppo.kernels.perceptron import Activation

MAX_SEEDS = 10_000
MAX_BATCH_SIZE = 2**24
MAX_METRIC_ROWS = 20_000_000
MAX_LAYERS = 100


@dataclass(frozen=True, kw_only=True)
class _Run:
    """The run"""

    env: Text = setting(
        MISSING, "A gymnax name, LIBRARY:ID such as gymnasium:Taxi-v4, or module:factory."
    )
    agent: Text = setting(
        MISSING,
        "Which agent to train: a built-in one, or module:name of your own.",
        role="host",
        shapes_policy=True,
    )
    steps: Whole = setting(
        DEFAULT_STEPS,
        "Environment steps per seed, rounded down to whole updates; 1,000,000 without a preset.",
        role="host",
        varies=True,
    )
    seeds: Annotated[Whole, Ge(1), Le(MAX_SEEDS)] = setting(
        1, "How many seeds to train.", role="incidental"
    )
    seed: Annotated[Whole, Ge(0), Le(2**31 - 1)] = setting(0, "The first seed.", role="incidental")
    preset: Literal["paper"] | None = setting(
        None, "The paper's budgets, time limits, activations and environments.", role="host"
    )
    init: Text | None = setting(
        None,
        "A run folder, a policy file or a Policy whose weights this run starts from.",
        role="host",
    )
    backend: Backend = setting(
        "auto", "auto uses the native kernels wherever they load.", role="incidental"
    )
    num_envs: Count = setting(64, "Parallel environments per seed.")
    rollout_steps: Count = setting(128, "Steps of each environment per update.")
    gamma: Share = setting(0.99, "γ: the discount.", role="traced")


@dataclass(frozen=True, kw_only=True)
class _Environment:
    """The environment"""

    env_args: Table = setting({}, "Arguments of the environment's constructor.")
    env_params: Table = setting({}, "Fields to replace in a gymnax environment's parameters.")
    env_processes: Count = setting(1, "Processes that step a gymnasium: environment's instances.")
    time_limits: Literal["bootstrap", "terminal"] = setting(
        "bootstrap",
        "Whether the value after a time limit counts: bootstrap, but terminal where the limit is "
        "the task's own end, and under the paper preset.",
        varies=True,
    )
    action_mask: Switch = setting(
        False, "Take only the actions that the environment's mask allows.", shapes_policy=True
    )
    scale_actions: Switch = setting(
        True,
        "Learn continuous actions in [-1, 1], and stretch them onto their bounds. On, except under "
        "the paper preset.",
        shapes_policy=True,
        varies=True,
    )
    one_hot_parts: Switch = setting(
        True,
        "Give networks the discrete parts of dict and tuple observations one-hot. On, except for a "
        "network of your own.",
        shapes_policy=True,
        varies=True,
    )
    curriculum: Text | None = setting(
        None,
        "module:name of a function from the share of the budget that is spent to the "
        "environment's parameters or attributes.",
        built_in=(),
    )


@dataclass(frozen=True, kw_only=True)
class _Watching:
    """Watching and saving"""

    log_info: tuple[Text, ...] = setting(
        (), "Scalars in the environment's info, whose means are logged as info/NAME."
    )
    eval_every: Annotated[Whole, Ge(0)] = setting(
        0,
        "Evaluate every this many updates, and keep each seed's best policy. 0 never does.",
        role="incidental",
    )
    eval_episodes: Count = setting(
        64, "Episodes per seed in each such evaluation.", role="incidental"
    )
    checkpoint_seconds: NonNegative = setting(
        10.0, "Seconds of training between checkpoints.", role="incidental"
    )
    chunk_updates: Count | None = setting(
        None, "Updates between reports; else about a second's worth.", role="incidental"
    )
    workers: Count | None = setting(
        None, "Cores to train on, on a CPU; else all.", role="incidental"
    )
    tensorboard: Switch = setting(
        False, "Write TensorBoard events into the run folder.", role="incidental"
    )


# Dataclasses gather fields from the last base to the first.
@dataclass(frozen=True, kw_only=True)
class Config(_Watching, _Environment, _Run):
    """These are the settings of every run, and the base of each agent's `Settings`.

    Each field is a keyword of `train`, a key of a TOML file and a flag. `Result.config` and
    `Policy.config` are instances of the agent's subclass, checked and with every default filled in.
    """

    @property
    def batch_size(self) -> int:
        """Return the number of environment steps per update and seed."""
        return self.num_envs * self.rollout_steps

    @property
    def updates(self) -> int:
        """Return the number of updates per seed."""
        return self.steps // self.batch_size

    @property
    def seed_ids(self) -> range:
        """Return the seeds that the run trains."""
        return range(self.seed, self.seed + self.seeds)

    @property
    def keeps_bytes(self) -> bool:
        """Return whether the agent takes an image of bytes as bytes."""
        return False

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        """Choose the defaults that depend on the task or on other settings.

        It is called again with its result filled in, until that no longer changes. It cannot see
        which values the user gave, so spelling out a default changes nothing.

        Args:
            spaces: The task's, or None before its environment has been made.

        Returns:
            Values by name. What the user gave wins over them.
        """
        if self.preset == "paper":
            return paper_settings(self.env)
        return {"time_limits": time_limits_of(self.env)}

    def unused(self, spaces: Spaces | None = None) -> dict[str, str]:
        """Find the settings that nothing would read. A value other than the default is refused.

        Args:
            spaces: The task's, if they are known.

        Returns:
            By name, the reason, such as "with critic point".
        """
        needs = {name: each.needs for name, each in declared(type(self)).items() if each.needs}
        return {
            name: f"with {other} {getattr(self, other)}"
            for name, (other, value) in needs.items()
            if getattr(self, other) != value
        }

    def check(self) -> None:
        """Raise a UsageError if the settings of a new run do not go together."""
        if len(set(self.log_info)) < len(self.log_info):
            raise UsageError(f"log_info has a name twice, in {list(self.log_info)}; keep one.")
        for name, each in declared(type(self)).items():
            if (value := getattr(self, name)) is None:
                continue
            if each.built_in is not None and value not in each.built_in and ":" not in value:
                remedy = suggest(value, [*each.built_in, "module:name"])
                raise UsageError(f"{name} {value!r} is unknown. {remedy}")
            if each.role == "traced" and abs(value) > float(np.finfo(np.float32).max):
                raise UsageError(f"{name} must be a finite number in float32, not {value!r}.")
            is_positive = each.role == "traced" and bounds(each.type) == "above 0"
            if is_positive and value < float(np.finfo(np.float32).tiny):
                raise UsageError(
                    f"{name} must be above 0, and {value!r} is 0 in float32; use 1.2e-38 or more."
                )

    def check_sizes(self) -> None:
        """Raise a UsageError if the sizes do not fit. This waits until the spaces are known."""
        batch = f"num_envs × rollout_steps = {self.batch_size:,}"
        if self.batch_size > MAX_BATCH_SIZE:
            raise UsageError(f"{batch} is past the limit of {MAX_BATCH_SIZE:,}; lower either.")
        if self.updates < 1:
            raise UsageError(f"steps must be at least one update, {batch}, not {self.steps:,}.")
        if self.updates * self.seeds > MAX_METRIC_ROWS:
            raise UsageError(
                f"steps and seeds make {self.updates * self.seeds:,} rows of metrics, past the "
                f"limit of {MAX_METRIC_ROWS:,}; lower either, or raise num_envs."
            )


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Config):
    """Any agent with networks"""

    learning_rate: NonNegative = setting(0.005, "The optimiser's first step size.", role="traced")
    hidden: tuple[Width, ...] = setting(
        (64, 64), "Widths of each network's hidden layers.", shapes_policy=True
    )
    activation: Activation = setting(
        "relu",
        "What follows each hidden layer. Laplace has leaky_relu under the paper preset.",
        shapes_policy=True,
    )

    def check(self) -> None:
        super().check()
        if len(self.hidden) > MAX_LAYERS:
            raise UsageError(
                f"hidden has {len(self.hidden)} layers, past the limit of {MAX_LAYERS}."
            )


@dataclass(frozen=True, kw_only=True)
class StoredSettings(Config):
    """These are a user's agent's stored settings, before its class is imported."""

    others: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("others", {}):
            raise AttributeError(name)
        return self.others[name]


INCIDENTAL = frozenset(with_role(Config, "incidental"))


def as_dict(config: Config) -> dict[str, Any]:
    """Return every setting by name, as it is stored."""
    flat = dataclasses.asdict(config)
    return flat.pop("others") | flat if isinstance(config, StoredSettings) else flat


def traced_values(config: Config) -> dict[str, Any]:
    """Return the traced hyperparameters that are set."""
    values = {name: getattr(config, name) for name in with_role(type(config), "traced")}
    return {name: value for name, value in values.items() if value is not None}


def differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Name the settings that both have, and that JSON would store differently."""
    return [name for name in new if name in old and _plain(old[name]) != _plain(new[name])]


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def env_options(config: Config) -> EnvOptions:
    """Return what the environment layer needs to know of a run."""
    return EnvOptions(
        args=config.env_args,
        params=config.env_params,
        num_envs=config.num_envs,
        action_mask=config.action_mask,
        instances=config.num_envs * config.seeds,
        processes=config.env_processes,
        log_info=config.log_info,
        keep_bytes=config.keeps_bytes,
        one_hot_parts=config.one_hot_parts,
        scale_actions=config.scale_actions,
    )

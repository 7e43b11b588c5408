"""The plan says which ops run on a native kernel. The code and the records both follow it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import jax

from ecppo.config.parts import ADDITIONS, is_own, own_parts, reads_next_observations
from ecppo.config.settings import Config
from ecppo.core.clipping import SigmoidSchedule
from ecppo.critics.check import runs_on_the_kernel
from ecppo.kernels.backend import Choice, Op, choose, has_kernel
from ecppo.kernels.objective import size_obstacle
from ecppo.kernels.rows import PackedRows
from ecppo.learning import fused
from ecppo.learning.model import Model, Weights
from ecppo.learning.optimizers import Optimizer
from ecppo.learning.settings import OnPolicySettings
from ecppo.learning.terms import LossTerm
from ecppo.learning.trajectory import Features
from ecppo.networks.perceptron import Perceptron

PlannedOp = Literal["objective", "network", "acting", "adam", "update", "shuffle", "random"]


@dataclass(frozen=True)
class Plan:
    """Without a choice, an op runs in plain JAX."""

    choices: Mapping[PlannedOp, Choice] = field(default_factory=dict)

    def native(self, op: PlannedOp) -> bool:
        return op in self.choices and self.choices[op].native

    def report(self) -> dict[str, str]:
        """Return the plan as `run.json` and `Result.backend` hold it."""
        entries: dict[str, str] = {}
        for op, choice in self.choices.items():
            entries[op] = "native" if choice.native else "reference"
            entries[f"{op}_reason"] = choice.reason
        return entries

    def warn_of_plain_jax(self, backend: str) -> None:
        """Warn of fallbacks under the backend "native", except for random bits, which are equal."""
        if backend != "native":
            return
        ops: Sequence[PlannedOp] = ["objective"]
        if has_kernel("network"):
            ops = ["objective", "network", "update"]
        reasons = {op: self.choices.get(op, _NO_PLAN).reason for op in ops if not self.native(op)}
        if reasons:
            warnings.warn(
                f"backend is 'native', but plain JAX computes the {' and the '.join(reasons)}: "
                f"{'; '.join(dict.fromkeys(reasons.values()))}. Use backend 'auto' to accept that.",
                stacklevel=1,
            )


_NO_PLAN = Choice(False, "the agent is not built on ecppo.Ppo")


def make_plan(
    config: OnPolicySettings,
    model: Model,
    terms: Sequence[LossTerm],
    optimizer: Optimizer,
    weights: Weights,
) -> Plan:
    """Load the kernels and plan for the default device. `weights` may be shapes."""
    objective = unless(choose("objective", config.backend), _objective_obstacle(terms))
    samples = config.batch_size // config.minibatches
    objective = unless(objective, size_obstacle(samples, config.backend))
    network = unless(choose("network", config.backend), _network_obstacle(config, model))
    adam = unless(network, _adam_obstacle(optimizer, weights.params))
    update = unless(adam, fused.obstacle(terms) if adam.native else None)
    if update.native:
        objective = Choice(True, "it is part of the update kernel")
    random = unless(network, random_obstacle(config))
    return Plan(
        {
            "objective": objective,
            "network": network,
            "acting": unless(network, _acting_obstacle(config, model, weights)),
            "adam": adam,
            "update": update,
            "shuffle": network,
            "random": random,
        }
    )


def loading_advice(backend: str) -> str | None:
    """Say how to get the kernels that are written for this device, if they are not in use."""
    ops = [op for op in get_args(Op) if has_kernel(op) and backend != "reference"]
    faults = [choice.reason for op in ops if not (choice := choose(op, backend)).native]
    if not faults:
        return None
    if "No module named 'ecppo_kernels" in faults[0]:  # They are optional, so that is no fault.
        return f"optional kernels can make this faster: {faults[0].rpartition('); ')[2]}"
    return f"running in plain JAX, since {faults[0]}"


def unless(choice: Choice, obstacle: str | None) -> Choice:
    return Choice(False, obstacle) if choice.native and obstacle is not None else choice


def _objective_obstacle(terms: Sequence[LossTerm]) -> str | None:
    # Not isinstance: a subclass may compute another φ than the kernel's.
    schedules = [
        type(vars(term.loss)["schedule"]) for term in terms if hasattr(term.loss, "schedule")
    ]
    if not schedules:
        return "the agent has no clipped objective"
    if SigmoidSchedule in schedules:
        return None
    return "the kernel computes the sigmoid φ only"


def _network_obstacle(config: OnPolicySettings, model: Model) -> str | None:
    if type(model.value_network) is not Perceptron:
        return "the kernel computes the built-in networks only"
    sizes = (Features.capacity(config), model.features), (config.batch_size, model.spaces.features)
    if not all(PackedRows.can_hold(*size) for size in sizes):
        return "a rollout's observations are past the kernel's 2^30 values"
    critic = model.critic, model.value_network, model.features
    if is_own(config, "critic") and not runs_on_the_kernel(*critic):
        return "the critic takes a derivative that the kernel lacks, such as jax.jvp"
    return None


def _acting_obstacle(config: OnPolicySettings, model: Model, weights: Weights) -> str | None:
    if model.acting_network(weights) is None:
        return "the kernel acts by one network only"
    if model.torso is not None or reads_next_observations(config):
        return "a torso or a part of your own reads the standardised observations too"
    return None


def _adam_obstacle(optimizer: Optimizer, params: Any) -> str | None:
    if optimizer.own is not None:
        return "the kernel computes Adam only"
    if any(leaf.dtype != "float32" for leaf in jax.tree.leaves(params)):
        return "the kernel computes float32 only"
    return None


def random_obstacle(config: Config) -> str | None:
    """Name a user's part that may need JAX's own keys. The additions always get those."""
    own = [name for name in own_parts(config) if name not in ADDITIONS]
    return f"the {own[0]} is not built in, and may need JAX's own random keys" if own else None

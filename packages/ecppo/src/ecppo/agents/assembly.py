"""Builds a model and a learner from a Config and the user's own parts."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import optax

from ecppo.agents.ppo.agent import Learner
from ecppo.agents.ppo.model import Model
from ecppo.agents.ppo.rollout import Collector, store_capacity
from ecppo.config.settings import Config
from ecppo.core.clipping import Schedule, SigmoidSchedule
from ecppo.core.spaces import Spaces
from ecppo.critics.base import Critic
from ecppo.critics.ensemble import EnsembleCritic
from ecppo.critics.laplace import LaplaceCritic
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.kernels.backend import Choice, choose
from ecppo.kernels.rows import PackedRows
from ecppo.networks.base import FlaxNetwork, Network, Perceptron
from ecppo.plugins import blame, find, name_of_object

PARTS = ("env", "network", "optimizer", "critic", "schedule")


@dataclass(frozen=True, eq=False)
class Parts:
    """The parts that were passed as Python objects, which a Config can only label."""

    objects: Mapping[str, Any] = field(default_factory=dict)

    def get(self, config: Config, setting: str) -> Any:
        part = self.objects.get(setting, getattr(config, setting))
        return find(setting, part) if isinstance(part, str) else part


def split_parts(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Parts]:
    """Take the objects out of `settings`, and leave their labels."""
    objects = {
        name: settings[name] for name in PARTS if not isinstance(settings.get(name), str | None)
    }
    labels = {name: name_of_object(part) for name, part in objects.items()}
    return {**settings, **labels}, Parts(objects)


def build_model(config: Config, parts: Parts, spaces: Spaces) -> Model:
    def network(outputs: int, last_gain: float) -> Network:
        if config.network is None:
            assert config.activation is not None
            return Perceptron(
                (spaces.features, *config.hidden, outputs), config.activation, last_gain
            )
        factory = parts.get(config, "network")
        with blame(f"network({outputs}), which must make a flax module with that many outputs,"):
            return FlaxNetwork(factory(outputs), spaces, outputs)

    actor, value_network = network(spaces.actions.size, 0.01), network(1, 1.0)
    return Model(
        spaces, actor, value_network, _critic(config, parts), config.normalize_observations
    )


def choose_backends(config: Config, parts: Parts, spaces: Spaces) -> dict[str, Choice]:
    """How each op of this run is computed, and why."""
    objective, network = choose("objective", config.backend), choose("network", config.backend)
    if objective.native and type(build_schedule(config, parts)) is not SigmoidSchedule:
        objective = Choice(False, "the kernel computes the sigmoid φ only")
    if network.native and config.network is not None:
        network = Choice(False, "the kernel computes the built-in network only")
    if network.native and not PackedRows.can_hold(store_capacity(config), spaces.features):
        network = Choice(False, "a rollout's observations are past the kernel's 2^30 values")
    return {"objective": objective, "network": network}


def build_learner(
    config: Config, parts: Parts, env: Environment, rates: Mapping[str, jax.Array]
) -> Learner:
    """`rates` holds "total_updates", and traced values for the rates of `config`."""
    choices = choose_backends(config, parts, env.spaces)
    native = choices["network"].native
    traced: dict[str, Any] = dict(rates)
    total_updates = traced.pop("total_updates")
    traced["backend"] = "native" if choices["objective"].native else "reference"
    config = dataclasses.replace(config, **traced)
    model = build_model(config, parts, env.spaces)
    return Learner(
        config=config,
        total_updates=total_updates,
        model=model,
        collector=Collector(config, env, model, packed=native),
        schedule=build_schedule(config, parts),
        make_optimizer=_optimizer_factory(config, parts),
        native_shuffle=native,
    )


def build_schedule(config: Config, parts: Parts) -> Schedule:
    if config.schedule == "constant":
        return SigmoidSchedule(low=1.0, high=1.0)
    if config.schedule == "sigmoid":
        return SigmoidSchedule(
            config.phi_low, config.phi_high, config.phi_slope, config.phi_midpoint
        )
    return parts.get(config, "schedule")


def as_critic(part: Any) -> Critic:
    """An instance of a user's critic, which may be given as its class."""
    with blame("constructing the critic without arguments"):
        critic = part() if callable(part) and not isinstance(part, Critic) else part
    if not isinstance(critic, Critic):
        raise UsageError(f"critic must be a subclass of ecppo.Critic or an instance, not {part!r}.")
    return critic


def _critic(config: Config, parts: Parts) -> Critic:
    if config.critic == "point":
        return Critic()
    if config.critic == "ensemble":
        return EnsembleCritic(config.ensemble_size, config.prior_scale)
    if config.critic == "laplace":
        return LaplaceCritic(
            count=config.laplace_draws,
            prior_scale=config.laplace_prior_scale,
            alpha=config.laplace_alpha,
            sigma=config.laplace_sigma,
            fixed_sigma=config.laplace_fixed_sigma,
            redraw=config.laplace_redraw,
        )
    return as_critic(parts.get(config, "critic"))


def _optimizer_factory(
    config: Config, parts: Parts
) -> Callable[[Any], optax.GradientTransformation]:
    def make(learning_rate: Any) -> optax.GradientTransformation:
        if config.optimizer is None:
            optimizer = optax.adam(learning_rate, eps=config.adam_eps)
        else:
            optimizer = parts.get(config, "optimizer")
            with blame("optimizer(learning_rate)"):
                optimizer = (
                    optimizer(jnp.float32(learning_rate)) if callable(optimizer) else optimizer
                )
            if not isinstance(optimizer, optax.GradientTransformation):
                raise UsageError(
                    f"optimizer must be or make an optax optimiser, not {optimizer!r}."
                )
        return optax.chain(optax.clip_by_global_norm(config.max_grad_norm), optimizer)

    return make

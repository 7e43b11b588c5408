"""These warnings name the likely cause of a plateau in the return, and the setting to try."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ecppo.agents.base import Agent, Ending
from ecppo.config.settings import Config
from ecppo.core.distributions import Gaussian
from ecppo.learning.model import Model, Weights, standardise
from ecppo.learning.settings import OnPolicySettings
from ecppo.networks.perceptron import Perceptron

_MIN_RETURNS = 20
# The share of a curve's range that its last quarter must gain over its second.
_MIN_PROGRESS = 0.1
_LARGE_INPUT = 50.0
_DEAD_SHARE = 0.9
# Healthy runs stay below 0.05.
_LARGE_KL = 0.2
# Bounds look like placeholders from this far from their centre, if actions use this share at most.
_WIDE_RADIUS, _USED_SHARE = 10.0, 0.1


class FinalActions(NamedTuple):
    """These are a seed's last policy's actions on its last observations, in environment units."""

    greedy: np.ndarray
    """The greedy actions are [envs, action dimensions]."""
    noise: np.ndarray
    """This is each action dimension's standard deviation, or 0 for discrete actions."""

    @staticmethod
    def of(agent: Agent, weights: Weights, observations: np.ndarray) -> "FinalActions":
        memory, actions = agent.initial_memory(len(observations)), agent.spaces.actions
        greedy, _ = jax.jit(agent.act)(weights, memory, observations, None, None)
        noise = np.zeros(1)
        if isinstance(actions, Gaussian):
            noise = actions.affine()[1] * np.exp(weights.params.distribution["log_std"])
        return FinalActions(np.reshape(greedy, (len(observations), -1)), noise)

    def is_uniform(self) -> bool:
        """Say whether the observations move its actions no more than its noise does."""
        return bool((self.greedy.std(axis=0) <= self.noise).all())


def has_stalled(returns: np.ndarray) -> bool:
    curve = returns[np.isfinite(returns)]
    if len(curve) < _MIN_RETURNS:
        return False
    _, second, _, last = np.array_split(curve, 4)
    return bool(last.mean() - second.mean() <= _MIN_PROGRESS * np.ptp(curve))


def bounds_warning(
    agent: Agent, metrics: dict[str, np.ndarray], final_actions: Callable[[int], FinalActions]
) -> str | None:
    """Describe the first seed that has stalled while it uses a sliver of wide bounds."""
    if not isinstance(actions := agent.spaces.actions, Gaussian):
        return None
    centre, radius = actions.affine()
    for position in _stalled(metrics) if radius.max() >= _WIDE_RADIUS else ():
        greedy, noise = final_actions(position)
        reach = np.abs(greedy - centre).max(axis=0)
        # Noise far below the actions does no harm, however wide the bounds are.
        is_noise_dominated = (reach <= _USED_SHARE * radius) & (noise >= _USED_SHARE * reach)
        if (entries := np.flatnonzero(is_noise_dominated & (radius >= _WIDE_RADIUS))).size:
            at, plateau = entries[0], _describe_plateau(agent.config, metrics, position)
            return (
                f"{plateau}, and the actions' scale may be too "
                f"large: its last actions lay within {reach[at]:.2g} of the middle of the bounds "
                f"{actions.low[at]:g} to {actions.high[at]:g}, which scale its noise, now "
                f"{noise[at]:.2g}. If those are placeholders, narrow them or try "
                "--no-scale-actions."
            )
    return None


def stall_warning(
    config: OnPolicySettings, model: Model, metrics: dict[str, np.ndarray], ending: Ending
) -> str | None:
    """Describe the first seed that has stalled for a visible cause."""
    hidden_units = jax.jit(functools.partial(_hidden_units, model))
    for position in _stalled(metrics):
        kls = metrics["approx_kl"][position] if "approx_kl" in metrics else None
        weights, observations = ending(position)
        # A simple solution needs few units, so dead ones are no fault in a run that is at its best.
        is_at_best = _ends_at_its_best(metrics["episode_return"][position])
        units = [] if is_at_best else hidden_units(weights, observations)
        if cause := _cause(config, model, observations, kls, units):
            return f"{_describe_plateau(config, metrics, position)}, and {cause}"
    return None


def _stalled(metrics: dict[str, np.ndarray]) -> list[int]:
    """Return the positions of the seeds that have stalled without failing."""
    is_alive = np.isfinite(metrics["value_loss"][:, -1])
    return [n for n, c in enumerate(metrics["episode_return"]) if is_alive[n] and has_stalled(c)]


def _ends_at_its_best(returns: np.ndarray) -> bool:
    curve = returns[np.isfinite(returns)]
    return bool(curve.max() - np.array_split(curve, 4)[-1].mean() < _MIN_PROGRESS * np.ptp(curve))


def _describe_plateau(config: Config, metrics: dict[str, np.ndarray], position: int) -> str:
    returns = metrics["episode_return"][position]
    last = returns[np.isfinite(returns)][-1]
    return f"Seed {config.seed_ids[position]}'s curve has levelled off at a return of {last:.4g}"


def _cause(
    config: OnPolicySettings,
    model: Model,
    observations: np.ndarray,
    kls: np.ndarray | None,
    units: list,
) -> str | None:
    """Diagnose one seed from its last observations, its KL in each update and its ReLU units."""
    is_raw = not config.normalize_observations and not model.spaces.bytes_kept
    size = float(np.abs(observations).mean(axis=0, dtype=float).max())
    if is_raw and not config.has_own_network and size > _LARGE_INPUT:
        return (
            f"its inputs are badly scaled: one is about {size:,.0f} in size. "
            "Try --normalize-observations."
        )
    if kls is not None and (kl := np.nanmedian(kls)) > _LARGE_KL:
        return (
            f"its updates are far too large, with a median KL of {kl:.2g}. Try --target-kl 0.02, "
            f"or a --learning-rate below {config.learning_rate:g}."
        )
    dead = max((np.mean(~np.asarray(layer).any(axis=0)) for layer in units), default=0.0)
    if dead >= _DEAD_SHARE:
        remedy = "--activation tanh" if config.layer_norm else "--layer-norm"
        return (
            f"{dead:.0%} of a hidden layer's units are dead. Try {remedy}, or a --learning-rate "
            f"below {config.learning_rate:g}."
        )
    return None


def _hidden_units(model: Model, weights: Weights, observations: jax.Array) -> list[jax.Array]:
    """Return the activations of each ReLU layer of the acting network."""
    network, layers = model.acting_network(weights) or (None, [])
    if not isinstance(network, Perceptron) or network.activation != "relu":
        return []
    inputs = standardise(weights.observation_moments, observations)
    features, _ = model.apply_torso(weights.params, model.initial_memory(len(inputs)), inputs)
    return network._hidden_units(layers, features)

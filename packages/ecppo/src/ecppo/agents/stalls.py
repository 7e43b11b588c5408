"""Names the likely cause of a return that has stopped rising, and the setting to try."""

import functools

import jax
import numpy as np

from ecppo.agents.base import Ending
from ecppo.config.settings import Config
from ecppo.learning.model import Model, Weights, standardise
from ecppo.networks.perceptron import Perceptron

_FEWEST_RETURNS = 20
# Of the whole range of a curve, what its last quarter must gain over its second.
_PROGRESS = 0.1
_LARGE_INPUT = 50.0
_DEAD_SHARE = 0.9
# Healthy runs stay below 0.05.
_LARGE_KL = 0.2


def has_stalled(returns: np.ndarray) -> bool:
    curve = returns[np.isfinite(returns)]
    if len(curve) < _FEWEST_RETURNS:
        return False
    _, second, _, last = np.array_split(curve, 4)
    return bool(last.mean() - second.mean() <= _PROGRESS * np.ptp(curve))


def stall_warning(
    config: Config, model: Model, metrics: dict[str, np.ndarray], ending: Ending
) -> str | None:
    """About the first seed that has stalled for a cause that shows."""
    hidden_units = jax.jit(functools.partial(_hidden_units, model))
    for position, returns in enumerate(metrics["episode_return"]):
        if has_stalled(returns) and np.isfinite(metrics["value_loss"][position, -1]):
            kls = metrics["approx_kl"][position] if "approx_kl" in metrics else None
            weights, observations = ending(position)
            units = hidden_units(weights, observations)
            if cause := _cause(config, model, observations, kls, units):
                return f"Seed {config.seed_ids[position]} has stopped improving, and {cause}"
    return None


def _cause(
    config: Config, model: Model, observations: np.ndarray, kls: np.ndarray | None, units: list
) -> str | None:
    """From one seed's last observations, its KL estimate in each update, and its ReLU units."""
    is_raw = not config.normalize_observations and not model.spaces.bytes_kept
    size = float(np.abs(observations).mean(axis=0, dtype=float).max())
    if is_raw and config.network in (None, "cnn") and size > _LARGE_INPUT:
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
    """Of each ReLU layer of the network that acts."""
    network, layers = model.actor, model.acting_layers(weights)
    if not isinstance(network, Perceptron) or network.activation != "relu" or layers is None:
        return []
    inputs = standardise(weights.observation_moments, observations)
    features, _ = model.perceive(weights.params, model.initial_memory(len(inputs)), inputs)
    return network._hidden_units(layers, features)

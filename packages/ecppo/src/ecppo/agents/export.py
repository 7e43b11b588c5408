"""An actor and its critic as the plain arrays that ONNX is written from."""

from typing import Any

import jax
import numpy as np

from ecppo.agents.base import Feedforward, Stack
from ecppo.config.settings import FilledConfig
from ecppo.critics.base import Critic
from ecppo.critics.ensemble import EnsembleCritic
from ecppo.critics.laplace import LaplaceCritic
from ecppo.errors import UsageError
from ecppo.learning.model import Model, Weights
from ecppo.learning.rewards import usable


def as_feedforward(
    config: FilledConfig, model: Model, weights: Weights, *, with_value: bool
) -> Feedforward:
    for name in ("memory", "network"):
        if (value := getattr(config, name)) is not None:
            raise UsageError(
                f"a policy with {name} {value} cannot be exported to ONNX; export it to .npz."
            )
    moments, ones = weights.observation_moments, np.ones(model.spaces.features, np.float32)
    inputs = (0 * ones, ones, np.inf * ones) if moments is None else moments.as_affine()
    shift, scale, limit = jax.tree.map(np.asarray, inputs)
    heads, draws = _critic(config, model.critic, weights) if with_value else ([], [])
    actor = _stack(weights.params.actor, 1)
    return Feedforward(shift, scale, limit, config.activation, actor, heads, draws)


def _critic(
    config: FilledConfig, critic: Critic, weights: Weights
) -> tuple[list[Stack], list[Stack]]:
    params, state, unit = weights.params.critic, weights.critic_state, usable(weights.value_unit)
    kind, methods = type(critic), ("heads", "offsets", "draws")
    if isinstance(critic, EnsembleCritic) and kind is EnsembleCritic:
        return [_stack(params, unit), _stack(state, unit * critic.prior_scale)], []
    if isinstance(critic, LaplaceCritic) and kind is LaplaceCritic:
        return [_stack(params, unit)], [_stack(critic.sampled(params, state), unit)]
    if all(getattr(kind, method) is getattr(Critic, method) for method in methods):
        return [_stack(params, unit)], []
    raise UsageError(
        f"the values of critic {config.critic} cannot be exported to ONNX; leave out with_value, "
        "or export to .npz."
    )


def _stack(layers: Any, factor: Any) -> Stack:
    """With its outputs times `factor`."""
    *hidden, last = ((np.asarray(layer["kernel"]), np.asarray(layer["bias"])) for layer in layers)
    return [*hidden, (np.float32(factor) * last[0], np.float32(factor) * last[1])]

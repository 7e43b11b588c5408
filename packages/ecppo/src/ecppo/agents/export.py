"""An actor and its critic are exported as the plain arrays that ONNX is written from."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.plain import Encoder, PlainPolicy, Stack
from ecppo.critics.base import Critic
from ecppo.critics.ensemble import EnsembleCritic
from ecppo.critics.laplace import LaplaceCritic
from ecppo.errors import UsageError
from ecppo.learning.model import Model, Weights, as_affine
from ecppo.learning.rewards import unit_or_one
from ecppo.learning.settings import OnPolicySettings
from ecppo.networks.convolutional import shrinking_factor
from ecppo.networks.torso import Torso


def as_plain_policy(
    config: OnPolicySettings, model: Model, weights: Weights, *, with_value: bool
) -> PlainPolicy:
    if config.has_own_network:
        raise UsageError(
            f"a policy with network {config.network} cannot be exported to ONNX; export it to .npz."
        )
    shift, scale, limit = map(
        np.asarray, as_affine(weights.observation_moments, model.spaces.features)
    )
    heads, draws = _critic(config, model.critic, weights) if with_value else ([], [])
    actor = None if weights.params.actor is None else scaled_stack(weights.params.actor, 1)
    torso = jax.tree.map(np.asarray, weights.params.torso or {})
    shared = plain_encoder(model.torso, torso), torso.get("memory")
    return PlainPolicy(
        shift, scale, limit, *shared, config.activation, actor, heads, draws, with_value
    )


def plain_encoder(torso: Torso | None, params: Any) -> Encoder | None:
    if torso is None or (network := torso.encoder) is None:
        return None
    layers = jax.tree.map(np.asarray, params["encoder"])
    pixels, others = map(np.asarray, network.parts(jnp.arange(network.spaces.features)))
    shrinking, strides = shrinking_factor(pixels.shape), network.windows[:, 1].tolist()
    return Encoder(pixels, others, shrinking, network.spaces.bytes_kept, strides, layers)


def _critic(
    config: OnPolicySettings, critic: Critic, weights: Weights
) -> tuple[list[Stack], list[Stack]]:
    params, state, unit = (
        weights.params.critic,
        weights.critic_state,
        unit_or_one(weights.value_unit),
    )
    kind, methods = type(critic), ("heads", "offsets", "draws")
    if isinstance(critic, EnsembleCritic) and kind is EnsembleCritic:
        return [scaled_stack(params, unit), scaled_stack(state, unit * critic.prior_scale)], []
    if isinstance(critic, LaplaceCritic) and kind is LaplaceCritic:
        return [scaled_stack(params, unit)], [scaled_stack(critic.sampled(params, state), unit)]
    if all(getattr(kind, method) is getattr(Critic, method) for method in methods):
        return [scaled_stack(params, unit)], []
    raise UsageError(
        f"the values of critic {config.critic} cannot be exported to ONNX; leave out with_value, "
        "or export to .npz."
    )


def scaled_stack(layers: Any, factor: Any) -> Stack:
    """Convert layers to NumPy, with their outputs scaled by `factor`."""
    *hidden, last = jax.tree.map(np.asarray, layers)
    return [*hidden, {name: np.float32(factor) * array for name, array in last.items()}]

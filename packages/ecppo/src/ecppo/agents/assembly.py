"""A model is built from the settings and the user's own parts."""

from typing import Any

from ecppo.config.parts import Parts
from ecppo.core.spaces import Spaces
from ecppo.critics.base import Critic
from ecppo.critics.check import as_critic
from ecppo.critics.ensemble import EnsembleCritic
from ecppo.critics.laplace import LaplaceCritic
from ecppo.learning.model import ActorCritic
from ecppo.learning.settings import LaplaceSettings, OnPolicySettings
from ecppo.networks.base import Network
from ecppo.networks.convolutional import Convolutional
from ecppo.networks.flax_module import FlaxNetwork
from ecppo.networks.perceptron import Perceptron
from ecppo.networks.torso import Torso
from ecppo.plugins import blame


def build_network(
    config: OnPolicySettings,
    parts: Parts,
    spaces: Spaces,
    features: int,
    outputs: int,
    last_gain: float,
) -> Network:
    """Build a network on the torso's `features`, or else on the observation."""
    if not config.has_own_network:
        widths = features, *config.hidden, outputs
        return Perceptron(widths, config.activation, last_gain, config.layer_norm)
    factory = parts.get(config, "network")
    with blame(f"network({outputs}), which must make a flax module with that many outputs,"):
        return FlaxNetwork(factory(outputs), spaces, outputs)


def model_fields(
    config: OnPolicySettings, parts: Parts, spaces: Spaces, values: int
) -> dict[str, Any]:
    """Build the fields of a `Model`, each of whose heads has so many `values`."""
    torso = _torso(config, spaces)
    features = spaces.features if torso is None else torso.outputs
    return {
        "spaces": spaces,
        "torso": torso,
        "value_network": build_network(config, parts, spaces, features, values, last_gain=1.0),
        "critic": _critic(config, parts),
        "normalize_observations": config.normalize_observations,
        "keep_sparse": config.keep_sparse,
        "scale_values": config.scale_values,
    }


def build_actor_critic(config: OnPolicySettings, parts: Parts, spaces: Spaces) -> ActorCritic:
    fields = model_fields(config, parts, spaces, 1)
    features = spaces.features if fields["torso"] is None else fields["torso"].outputs
    actor = build_network(config, parts, spaces, features, spaces.actions.size, last_gain=0.01)
    return ActorCritic(**fields, actor=actor)


def _torso(config: OnPolicySettings, spaces: Spaces) -> Torso | None:
    encoder = Convolutional(spaces, config.layer_norm) if config.network == "cnn" else None
    memory_size = config.memory_size if config.memory else 0
    return Torso(spaces.features, encoder, memory_size) if encoder or memory_size else None


def _critic(config: OnPolicySettings, parts: Parts) -> Critic:
    if config.critic == "point":
        return Critic()
    if config.critic == "ensemble":
        return EnsembleCritic(config.ensemble_size, config.prior_scale)
    if isinstance(config, LaplaceSettings) and config.critic == "laplace":
        return LaplaceCritic(
            count=config.laplace_draws,
            prior_scale=config.laplace_prior_scale,
            alpha=config.laplace_alpha,
            sigma=config.laplace_sigma,
            fixed_sigma=config.laplace_fixed_sigma,
            redraw=config.laplace_redraw,
        )
    return as_critic(parts.get(config, "critic"))

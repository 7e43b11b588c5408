"""The memory that one seed of PPO needs is estimated from shapes alone."""

from typing import Any

import jax

from ecppo.kernels.backend import choose
from ecppo.learning.model import Model, Weights
from ecppo.learning.settings import LaplaceSettings, OnPolicySettings
from ecppo.learning.trajectory import Features

_FLOAT = 4


def bytes_needed(config: OnPolicySettings, model: Model, weights: Weights) -> dict[str, int]:
    """Estimate from below, so that no run is refused that would have fitted."""
    trained, frozen = bytes_of(weights.params), bytes_of(weights.critic_state)
    members = config.ensemble_size if config.critic == "ensemble" else 1
    units = (1 + members) * sum(config.hidden)
    # The kernel's store touches only the non-zeros, so only a torso's inputs are certain.
    row = _FLOAT * (2 * members + model.spaces.actions.size)
    if model.torso is not None:
        row += model.spaces.features * (1 if model.spaces.bytes_kept else _FLOAT)
        units += model.torso.encoder.activations if model.torso.encoder else 0
    minibatch = config.batch_size // config.minibatches
    return {
        "the critic's draws (lower laplace_draws)": _bytes_of_draws(config, weights),
        # The weights, their gradient and Adam's two moments.
        "the networks (lower hidden or ensemble_size)": 4 * trained + frozen,
        "a minibatch (lower hidden, or raise minibatches)": _FLOAT * minibatch * units,
        "a rollout (lower num_envs or rollout_steps)": Features.capacity(config) * row,
        "the shuffles (lower epochs)": 2 * _FLOAT * config.epochs * config.batch_size,
    }


def bytes_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _bytes_of_draws(config: OnPolicySettings, weights: Weights) -> int:
    """Each draw has weights, and values a whole rollout. Plain JAX keeps a layer of that."""
    if not isinstance(config, LaplaceSettings) or config.critic != "laplace":
        return 0
    own = sum(leaf.size for leaf in jax.tree.leaves(weights.params.critic))
    is_plain = not config.has_own_network and not choose("network", config.backend).native
    per_row = max(config.hidden, default=1) if is_plain else 1
    return _FLOAT * config.laplace_draws * (own + per_row * Features.capacity(config))

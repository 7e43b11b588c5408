"""PPO's first weights from the clone of a log's policy. The critic starts untrained."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.plain import Clone
from ecppo.core.distributions import Categorical, Distribution, Gaussian
from ecppo.errors import UsageError
from ecppo.learning.model import Weights

# An action that the log's table lacked starts at this logit. The others' are about 0 or below.
_UNLOGGED = -20.0


def cloned_weights(weights: Weights, clone: Clone, actions: Distribution) -> Weights:
    (*hidden, last), params, moments = clone.actor, weights.params, weights.observation_moments
    if isinstance(actions, Gaussian):
        (centre, radius), (old_centre, old_radius) = actions.affine(), clone.actions.affine()
        radius = np.where(radius > 0, radius, 1)
        factor, shift = old_radius / radius, (old_centre - centre) / radius
        last = {"kernel": last["kernel"] * factor, "bias": last["bias"] * factor + shift}
        log_std = np.log(np.maximum(clone.deviations * factor, np.finfo(np.float32).tiny))
        params = params._replace(distribution=actions.project({"log_std": jnp.asarray(log_std)}))
    elif isinstance(actions, Categorical):
        before = clone.actions.start - actions.start
        added = before, actions.size - clone.actions.size - before
        last = {
            "kernel": np.pad(last["kernel"], [(0, 0), (0, 0), added]),
            "bias": np.pad(last["bias"], [(0, 0), added], constant_values=_UNLOGGED),
        }
    actor, logged = [*hidden, last], clone.observation_moments
    if (
        _shapes(actor) != _shapes(params.actor)
        or params.torso
        or (moments is None) != (logged is None)
    ):
        raise UsageError(
            "a policy from a log can start only an actor like its own; leave out hidden, network, "
            "memory, layer_norm and normalize_observations."
        )
    if moments is not None:
        shift, scale, _ = logged.as_affine()
        binary = None if moments.binary is None else logged.binary
        moments = moments._replace(
            weight=logged.weight, mean=shift, variance=scale**-2, binary=binary
        )
    return weights._replace(params=params._replace(actor=actor), observation_moments=moments)


def _shapes(tree: Any) -> Any:
    return jax.tree.map(np.shape, tree)

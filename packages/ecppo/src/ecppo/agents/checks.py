"""The user's own parts of a run are checked before training."""

from typing import Any

import jax
import numpy as np

from ecppo.config.parts import Parts, is_own
from ecppo.critics.check import trace_critic
from ecppo.errors import UsageError
from ecppo.learning.model import Model
from ecppo.learning.settings import OnPolicySettings
from ecppo.plugins import blame


def check_parts(config: OnPolicySettings, parts: Parts, model: Model) -> None:
    if is_own(config, "optimizer"):
        parts.get(config, "optimizer")  # Or its module would first be imported inside a trace.
    if is_own(config, "network"):
        with blame("the network, on one observation,"):
            jax.eval_shape(lambda key: model.value_network.init(key, 1), jax.random.key(0))
    if is_own(config, "critic"):
        trace_critic(model.critic, model.value_network, model.features)
    if is_own(config, "schedule"):
        _check_schedule(parts.get(config, "schedule"))


def _check_schedule(schedule: Any) -> None:
    uncertainties = np.linspace(0, 3, 31, dtype=np.float32)
    with blame("schedule(uncertainty)"):
        scales = np.asarray(jax.jit(lambda u: schedule(u))(uncertainties))
    if scales.shape != uncertainties.shape:
        raise UsageError(f"schedule must keep its argument's shape, but gives {scales.shape}.")
    if not (valid := np.isfinite(scales) & (scales > 0)).all():
        at = valid.argmin()
        raise UsageError(
            f"schedule must be finite and positive, but φ({uncertainties[at]:.1f}) = {scales[at]}."
        )

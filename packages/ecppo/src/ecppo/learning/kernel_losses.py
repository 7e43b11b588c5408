"""A loss declares here which loss of csrc/update/losses.cc computes it.

tests/kernels/test_fused_update.py holds each marked loss to its kernel.
"""

import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.distributions import Gaussian
from ecppo.kernels.named import Named, float_scalars
from ecppo.learning.terms import Samples
from ecppo.learning.trajectory import Trajectory

Function = TypeVar("Function", bound=Callable[..., Any])


class LossKernel(NamedTuple):
    inputs: Callable[[Any, Trajectory, Samples], Named]
    """It makes the kernel's operands from the loss and a rollout."""
    metrics: tuple[str, ...]


# By function and not by class, so that a loss that is overridden or patched runs as it is written.
_KERNELS: dict[Callable[..., Any], LossKernel] = {}


def on_the_kernel(kernel: LossKernel) -> Callable[[Function], Function]:
    """Declare that `kernel` computes what the decorated `__call__` does."""

    def mark(function: Function) -> Function:
        _KERNELS[function] = kernel
        return function

    return mark


def kernel_of(loss: Any) -> LossKernel | None:
    return _KERNELS.get(type(loss).__call__)


def _policy_inputs(loss: Any, trajectory: Trajectory, samples: Samples) -> Named:
    actions, phi = loss.distribution, loss.schedule
    if isinstance(actions, Gaussian):
        taken = {"actions": _rows(trajectory.actions)}
    else:
        groups = actions.groups
        choices = _rows(trajectory.actions, jnp.int32).reshape(-1, len(groups))
        taken = {"actions": choices, "groups": np.array(groups, np.int32)}
    own = samples.policy_advantages
    tables = {
        "masks": _rows(trajectory.masks, jnp.bool_),
        "log_probs": _rows(trajectory.log_probs),
        "advantages": _rows(samples.advantages if own is None else own),
        "draws": _rows(samples.draw_advantages),
        "sample_weights": _rows(samples.policy_weights),
    }
    scalars = float_scalars(clip=loss.clip, entropy_weight=loss.entropy_weight)
    scalars |= float_scalars(
        phi_low=phi.low, phi_high=phi.high, phi_slope=phi.slope, phi_midpoint=phi.midpoint
    )
    return taken | tables | scalars


def _value_inputs(loss: Any, trajectory: Trajectory, samples: Samples) -> Named:
    return float_scalars(clip=loss.clip, weight=loss.weight) | {
        "old_values": _rows(samples.old_values),
        "advantages": _rows(samples.advantages),
        "sample_weights": _rows(samples.value_weights),
    }


def _q_inputs(loss: Any, trajectory: Trajectory, samples: Samples) -> Named:
    unclipped = types.SimpleNamespace(clip=np.inf, weight=1.0)
    actions = _rows(trajectory.actions, jnp.int32)
    return _value_inputs(unclipped, trajectory, samples) | {"actions": actions}


def _rows(by_step: jax.Array | None, dtype: Any = jnp.float32) -> Any:
    return None if by_step is None else by_step.astype(dtype).reshape(-1, *by_step.shape[2:])


POLICY_KERNEL = LossKernel(
    _policy_inputs,
    ("policy_loss", "uncertainty", "clip_scale", "clip_fraction", "approx_kl", "entropy"),
)
VALUE_KERNEL = LossKernel(_value_inputs, ("value_loss",))
Q_KERNEL = LossKernel(_q_inputs, ("value_loss",))

"""Hands a list of tasks to the update kernel, and says which lists the kernel cannot take.

The kernel knows a loss by a digest of its code. A loss that has been edited, overridden or patched
is therefore unknown, and runs as it is written. To change one on the kernel too, change
csrc/update/losses.cc until tests/kernels/test_fused_update.py passes, and then its digest here.
"""

import ast
import functools
import hashlib
import inspect
import textwrap
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ecppo.core.clipping import SigmoidSchedule
from ecppo.core.distributions import Gaussian
from ecppo.critics.base import Critic
from ecppo.critics.laplace import SIGMA_FLOOR, LaplaceCritic
from ecppo.kernels.adam import AdamState
from ecppo.kernels.named import Named, float_scalars
from ecppo.kernels.update import KernelTask, KernelTorso, Parameters, TaskState, fused_update
from ecppo.learning.minibatches import Minibatches
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.state import Metrics
from ecppo.learning.tasks import Learning, Samples, Task
from ecppo.learning.trajectory import Trajectory
from ecppo.networks.perceptron import Perceptron
from ecppo.networks.torso import Torso

_POLICY_LOSS, _VALUE_LOSS, _Q_LOSS = "dfc037f456e4", "b233fce6ef6c", "8980935f4cd5"
_POLICY_METRICS = (
    "policy_loss",
    "uncertainty",
    "clip_scale",
    "clip_fraction",
    "approx_kl",
    "entropy",
)


def obstacle(tasks: Sequence[Task]) -> str | None:
    """Why the kernel cannot train these tasks with its Adam, if so."""
    for name, network, loss, critic in tasks:
        digest = digest_of(loss)
        if digest not in _INPUTS:
            return f"the update kernel does not know the {name} loss as it is written"
        if digest == _POLICY_LOSS and type(vars(loss)["schedule"]) is not SigmoidSchedule:
            return "the update kernel computes the sigmoid φ only"
        if critic is not None and not _trains_as_known(critic):
            return "the critic has its own heads or after_step"
        if type(network) is not Perceptron:
            return "the update kernel needs perceptrons"
    return None


def digest_of(loss: Any) -> str | None:
    """Of the code that calling `loss` runs, whatever its comments and layout."""
    return _digest(type(loss).__call__)


@functools.cache
def _digest(function: Callable[..., Any]) -> str | None:
    try:
        # The code object's, since `getsource` would look through a wrapper of the function.
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
    except (AttributeError, OSError, SyntaxError):
        return None
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:12]


def _trains_as_known(critic: Critic) -> bool:
    kind = type(critic)
    is_plain = kind.heads is Critic.heads and kind.after_step is Critic.after_step
    return is_plain or kind is LaplaceCritic


def learn_on_the_kernel(
    tasks: Sequence[Task],
    optimizer: Optimizer,
    kl_limit: ArrayLike,
    learning: Learning,
    minibatches: Minibatches,
    samples: Samples,
    orders: jax.Array,
) -> tuple[Learning, Metrics]:
    """What `Trainer`'s loop gives, with "optimizer_steps" among the metrics."""
    adam: Any = learning.optimizer.adam
    trees = [learning.params, adam.mean, adam.variance]
    rates = {
        "learning_rate": optimizer.learning_rate,
        "adam_eps": optimizer.adam_eps,
        "max_grad_norm": optimizer.max_grad_norm,
        "kl_limit": kl_limit,
    }
    trajectory, torso = minibatches.trajectory, minibatches.torso
    source = (
        trajectory.features.store if torso is None else _shared(torso, trees, trajectory, orders)
    )
    states, of_torso, count, metrics = fused_update(
        [_for_the_kernel(task, trees, learning, trajectory, samples) for task in tasks],
        adam.count,
        source,
        trajectory.rewards.size,
        jax.vmap(minibatches.steps)(orders),
        rates,
    )
    if torso is not None:
        trees = [tree._replace(torso=new) for tree, new in zip(trees, of_torso, strict=True)]
    critic_states = dict(learning.critic_states)
    for task, state in zip(tasks, states, strict=True):
        trees = [_with(tree, task.name, new) for tree, new in zip(trees, state[:3], strict=True)]
        if state.curvature is not None:
            critic_states[task.name] = critic_states[task.name]._replace(
                curvature=state.curvature.layers,
                mass=state.curvature_mass,
                steps=state.curvature_steps,
            )
    params, mean, variance = trees
    optimizer_state = OptimizerState(AdamState(count, mean, variance), None)
    return Learning(params, optimizer_state, critic_states), metrics


def _shared(
    torso: Torso, trees: list[Any], trajectory: Trajectory, orders: jax.Array
) -> KernelTorso:
    state, rows = [tree.torso for tree in trees], trajectory.torso_inputs
    if trajectory.memories is None:
        return KernelTorso(state, torso.kernel_inputs(rows), None)
    inputs = torso.kernel_inputs(rows, trajectory.memories[0], trajectory.ends)
    return KernelTorso(state, inputs, orders.astype(jnp.int32))


def _with(tree: Any, name: str, new: Any) -> Any:
    distribution = {} if new.log_std is None else {"distribution": {"log_std": new.log_std}}
    return tree._replace(**{name: new.layers}, **distribution)


def _for_the_kernel(
    task: Task, trees: list[Any], learning: Learning, trajectory: Trajectory, samples: Samples
) -> KernelTask:
    is_policy, critic = digest_of(task.loss) == _POLICY_LOSS, task.critic
    parameters, mean, variance = (
        Parameters(
            getattr(tree, task.name), tree.distribution.get("log_std") if is_policy else None
        )
        for tree in trees
    )
    state = TaskState(parameters, mean, variance)
    inputs = _INPUTS[digest_of(task.loss)](task.loss, trajectory, samples)
    if isinstance(critic, LaplaceCritic):
        kept = learning.critic_states[task.name]
        state = state._replace(
            curvature=Parameters(kept.curvature),
            curvature_mass=kept.mass,
            curvature_steps=kept.steps,
        )
        inputs |= float_scalars(alpha=critic.alpha, sigma=critic.sigma, sigma_floor=SIGMA_FLOOR)
        inputs["fixed_sigma"] = np.int32(critic.fixed_sigma)
    network: Any = task.network
    metrics = _POLICY_METRICS if is_policy else ("value_loss",)
    return KernelTask(state, network.activation, inputs, metrics)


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
    rates = float_scalars(clip=loss.clip, entropy_weight=loss.entropy_weight)
    rates |= float_scalars(
        phi_low=phi.low, phi_high=phi.high, phi_slope=phi.slope, phi_midpoint=phi.midpoint
    )
    return taken | tables | rates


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


_INPUTS: dict[str | None, Callable[[Any, Trajectory, Samples], Named]] = {
    _POLICY_LOSS: _policy_inputs,
    _VALUE_LOSS: _value_inputs,
    _Q_LOSS: _q_inputs,
}


def _rows(by_step: jax.Array | None, dtype: Any = jnp.float32) -> Any:
    return None if by_step is None else by_step.astype(dtype).reshape(-1, *by_step.shape[2:])

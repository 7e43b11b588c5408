"""This module hands loss terms to the update kernel, and says which it cannot take."""

from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ecppo.core.clipping import SigmoidSchedule
from ecppo.critics.base import Critic
from ecppo.critics.laplace import SIGMA_FLOOR, LaplaceCritic
from ecppo.kernels.adam import AdamState
from ecppo.kernels.named import float_scalars
from ecppo.kernels.update import KernelTerm, KernelTorso, Parameters, TermState, fused_update
from ecppo.learning.kernel_losses import POLICY_KERNEL, LossKernel, kernel_of
from ecppo.learning.minibatches import Minibatches
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.state import Metrics
from ecppo.learning.terms import Learning, LossTerm, Samples
from ecppo.learning.trajectory import Trajectory
from ecppo.networks.perceptron import Perceptron
from ecppo.networks.torso import Torso


def obstacle(terms: Sequence[LossTerm]) -> str | None:
    """Return why the kernel cannot train these terms with its Adam, or None."""
    for name, network, loss, critic in terms:
        if (kernel := kernel_of(loss)) is None:
            return f"the {name} loss declares no kernel"
        if kernel is POLICY_KERNEL and type(vars(loss)["schedule"]) is not SigmoidSchedule:
            return "the update kernel computes the sigmoid φ only"
        if critic is not None and not _kernel_can_train(critic):
            return "the critic has its own heads or after_step"
        if type(network) is not Perceptron:
            return "the update kernel needs perceptrons"
    return None


def _kernel_can_train(critic: Critic) -> bool:
    kind = type(critic)
    is_plain = kind.heads is Critic.heads and kind.after_step is Critic.after_step
    return is_plain or kind is LaplaceCritic


def learn_on_the_kernel(
    terms: Sequence[LossTerm],
    optimizer: Optimizer,
    kl_limit: ArrayLike,
    learning: Learning,
    minibatches: Minibatches,
    samples: Samples,
    orders: jax.Array,
) -> tuple[Learning, Metrics]:
    """Compute what `Trainer`'s loop does, with "optimizer_steps" among the metrics."""
    adam: Any = learning.optimizer.adam
    trees = [learning.params, adam.mean, adam.variance]
    hyperparameters = {
        "learning_rate": optimizer.learning_rate,
        "adam_eps": optimizer.adam_eps,
        "max_grad_norm": optimizer.max_grad_norm,
        "kl_limit": kl_limit,
    }
    trajectory, torso = minibatches.trajectory, minibatches.torso
    source = (
        trajectory.features.store
        if torso is None
        else _kernel_torso(torso, trees, trajectory, orders)
    )
    states, torso_state, count, metrics = fused_update(
        [_kernel_term(term, trees, learning, trajectory, samples) for term in terms],
        adam.count,
        source,
        trajectory.rewards.size,
        jax.vmap(minibatches.steps)(orders),
        hyperparameters,
    )
    if torso is not None:
        trees = [tree._replace(torso=new) for tree, new in zip(trees, torso_state, strict=True)]
    critic_states = dict(learning.critic_states)
    for term, state in zip(terms, states, strict=True):
        trees = [
            _replace_term(tree, term.name, new) for tree, new in zip(trees, state[:3], strict=True)
        ]
        if state.curvature is not None:
            critic_states[term.name] = critic_states[term.name]._replace(
                curvature=state.curvature.layers,
                mass=state.curvature_mass,
                steps=state.curvature_steps,
            )
    params, mean, variance = trees
    optimizer_state = OptimizerState(AdamState(count, mean, variance), None)
    return Learning(params, optimizer_state, critic_states), metrics


def _kernel_torso(
    torso: Torso, trees: list[Any], trajectory: Trajectory, orders: jax.Array
) -> KernelTorso:
    state, rows = [tree.torso for tree in trees], trajectory.torso_inputs
    if trajectory.memories is None:
        return KernelTorso(state, torso.kernel_inputs(rows), None)
    inputs = torso.kernel_inputs(rows, trajectory.memories[0], trajectory.ends)
    return KernelTorso(state, inputs, orders.astype(jnp.int32))


def _replace_term(tree: Any, name: str, new: Any) -> Any:
    distribution = {} if new.log_std is None else {"distribution": {"log_std": new.log_std}}
    return tree._replace(**{name: new.layers}, **distribution)


def _kernel_term(
    term: LossTerm, trees: list[Any], learning: Learning, trajectory: Trajectory, samples: Samples
) -> KernelTerm:
    kernel = cast(LossKernel, kernel_of(term.loss))
    is_policy, critic = kernel is POLICY_KERNEL, term.critic
    parameters, mean, variance = (
        Parameters(
            getattr(tree, term.name), tree.distribution.get("log_std") if is_policy else None
        )
        for tree in trees
    )
    state = TermState(parameters, mean, variance)
    inputs = kernel.inputs(term.loss, trajectory, samples)
    if isinstance(critic, LaplaceCritic):
        kept = learning.critic_states[term.name]
        state = state._replace(
            curvature=Parameters(kept.curvature),
            curvature_mass=kept.mass,
            curvature_steps=kept.steps,
        )
        inputs |= float_scalars(alpha=critic.alpha, sigma=critic.sigma, sigma_floor=SIGMA_FLOOR)
        inputs["fixed_sigma"] = np.int32(critic.fixed_sigma)
    network: Any = term.network
    return KernelTerm(state, network.activation, inputs, kernel.metrics)

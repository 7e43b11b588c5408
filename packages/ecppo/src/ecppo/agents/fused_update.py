"""Hands an update's minibatch steps to the kernel, if it has no part that the kernel lacks."""

import jax
from jax.typing import ArrayLike

from ecppo.agents.ppo.loss import value_clip
from ecppo.agents.ppo.model import Model, Params, Weights
from ecppo.agents.ppo.samples import Samples
from ecppo.config.settings import Config
from ecppo.core.clipping import SigmoidSchedule
from ecppo.core.distributions import Categorical, Gaussian
from ecppo.critics.base import Critic
from ecppo.critics.laplace import SIGMA_FLOOR, LaplaceCritic
from ecppo.kernels import update
from ecppo.kernels.adam import AdamState
from ecppo.kernels.rows import Rows
from ecppo.networks.mlp import Perceptron


def can_fuse(model: Model, params: Params, store: Rows) -> bool:
    """Whether the kernel computes these networks and this critic."""
    kind = type(model.critic)
    # A user's critic qualifies too, if it trains as PPO's does.
    plain = kind.heads is Critic.heads and kind.after_step is Critic.after_step
    return (
        (plain or kind is LaplaceCritic)
        and model.torso is None
        and type(model.actor) is type(model.value_network) is Perceptron
        and update.can_update(store, params.actor, params.critic)
    )


def fused_update(
    config: Config,
    model: Model,
    schedule: SigmoidSchedule,
    kl_limit: ArrayLike,
    learning: tuple[Weights, AdamState],
    store: Rows,
    samples: Samples,
    orders: jax.Array,
) -> tuple[Weights, AdamState, dict[str, jax.Array]]:
    """What `Trainer`'s loop gives, with "optimizer_steps" among the metrics."""
    (weights, adam), critic, actions = learning, model.critic, model.spaces.actions
    params, state = weights.params, weights.critic_state
    assert isinstance(model.actor, Perceptron)

    def to_kernel(tree: Params) -> update.Networks:
        return update.Networks(tree.actor, tree.distribution.get("log_std"), tree.critic)

    def from_kernel(networks: update.Networks) -> Params:
        distribution = {} if networks.log_std is None else {"log_std": networks.log_std}
        return Params(networks.actor, distribution, networks.critic)

    curvature = None
    if isinstance(critic, LaplaceCritic):
        settings = critic.alpha, critic.sigma, SIGMA_FLOOR, critic.fixed_sigma
        curvature = update.Curvature(state.curvature, state.mass, state.steps, *settings)
    groups: tuple[int, ...] = ()
    if not isinstance(actions, Gaussian):
        groups = (actions.size,) if isinstance(actions, Categorical) else actions.sizes
    networks, adam, curvature, metrics = update.ppo_update(
        to_kernel(params),
        AdamState(adam.count, to_kernel(adam.mean), to_kernel(adam.variance)),
        curvature,
        store,
        update.Table(
            actions=samples.actions,
            masks=samples.masks,
            log_probs=samples.log_probs,
            old_values=samples.old_values,
            advantages=samples.advantages,
            policy_advantages=samples.policy_advantages,
            draws=samples.draw_advantages,
        ),
        orders,
        _rates(config, schedule, kl_limit),
        groups,
        model.actor.activation,
    )
    if curvature is not None:
        state = state._replace(curvature=curvature.sums, mass=curvature.mass, steps=curvature.steps)
    weights = weights._replace(params=from_kernel(networks), critic_state=state)
    adam = AdamState(adam.count, from_kernel(adam.mean), from_kernel(adam.variance))
    return weights, adam, metrics


def _rates(config: Config, schedule: SigmoidSchedule, kl_limit: ArrayLike) -> update.Rates:
    assert config.learning_rate is not None
    return update.Rates(
        learning_rate=config.learning_rate,
        adam_eps=config.adam_eps,
        max_norm=config.max_grad_norm,
        clip=config.clip,
        value_clip=value_clip(config),
        value_weight=config.value_weight,
        entropy_weight=config.entropy_weight,
        kl_limit=kl_limit,
        phi_low=schedule.low,
        phi_high=schedule.high,
        phi_slope=schedule.slope,
        phi_midpoint=schedule.midpoint,
    )

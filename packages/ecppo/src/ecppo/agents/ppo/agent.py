"""The training loop of every agent: pure, for one seed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ecppo.agents.ppo.loss import Samples, make_samples, minibatch_loss
from ecppo.agents.ppo.model import Model, Weights
from ecppo.agents.ppo.rollout import Collector, EnvsState, Rollout, store_capacity
from ecppo.config.settings import Config
from ecppo.core.clipping import Schedule
from ecppo.kernels.permutation import permutations
from ecppo.kernels.rows import Batch, Rows

METRICS = (
    "episode_return",
    "last_return",
    "uncertainty",
    "clip_scale",
    "clip_fraction",
    "approx_kl",
    "entropy",
    "policy_loss",
    "value_loss",
    "explained_variance",
    "episodes",
)


class TrainState(NamedTuple):
    """All that one seed carries from update to update."""

    weights: Weights
    optimizer_state: Any
    envs: EnvsState
    key: jax.Array
    update: jax.Array


@dataclass(frozen=True)
class Learner:
    """The rates in `config` may be traced, and so may `total_updates`."""

    config: Config
    total_updates: jax.Array
    model: Model
    collector: Collector
    schedule: Schedule
    make_optimizer: Callable[[Any], optax.GradientTransformation]
    native_shuffle: bool

    def init(self, key: jax.Array) -> TrainState:
        model_key, env_key, key = jax.random.split(key, 3)
        weights, envs = self.collector.start(env_key, self.model.init(model_key))
        optimizer_state = self.make_optimizer(self.config.learning_rate).init(weights.params)
        return TrainState(weights, optimizer_state, envs, key, jnp.int32(0))

    def update(self, state: TrainState) -> tuple[TrainState, dict[str, jax.Array]]:
        """Collect a rollout, value it once, and train on it for all epochs."""
        key, critic_key, rollout_key, shuffle_key = jax.random.split(state.key, 4)
        critic_state = self.model.critic.before_rollout(state.weights.critic_state, critic_key)
        weights, envs, rollout = self.collector.collect(
            rollout_key, state.weights._replace(critic_state=critic_state), state.envs
        )
        every_row = Batch(rollout.store, jnp.arange(store_capacity(self.config), dtype=jnp.int32))
        values = self.model.values(weights, every_row)
        samples = make_samples(self.config, rollout, values)
        state = state._replace(weights=weights, envs=envs)
        state, metrics = self._optimise(shuffle_key, state, rollout.store, samples)

        errors = samples.advantages.mean(axis=1)
        returns = errors + values.heads[:, : len(errors)].mean(axis=0)
        metrics["explained_variance"] = jnp.where(
            returns.var() > 0, 1 - errors.var() / returns.var(), jnp.nan
        )
        return state._replace(key=key, update=state.update + 1), metrics | _episode_metrics(rollout)

    def _optimise(
        self, key: jax.Array, state: TrainState, store: Rows, samples: Samples
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        config, model = self.config, self.model
        remaining = 1 - state.update / self.total_updates if config.anneal_learning_rate else 1
        optimizer = self.make_optimizer(jnp.float32(config.learning_rate * remaining))

        def step(carry: tuple[Weights, Any], rows: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
            (params, critic_state, moments), optimizer_state = carry
            batch = Batch(store, rows)
            chosen = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
            gradients, metrics = jax.grad(minibatch_loss, has_aux=True)(
                params, config, model, self.schedule, batch, chosen
            )
            changes, optimizer_state = optimizer.update(gradients, optimizer_state, params)
            params = optax.apply_updates(params, changes)
            critic_state = model.critic.after_step(
                model.value_network, params.critic, critic_state, batch
            )
            return (Weights(params, critic_state, moments), optimizer_state), metrics

        orders = permutations(key, config.epochs, config.batch_size, native=self.native_shuffle)
        (weights, optimizer_state), metrics = jax.lax.scan(
            step,
            (state.weights, state.optimizer_state),
            orders.reshape(config.epochs * config.minibatches, -1),
        )
        state = state._replace(weights=weights, optimizer_state=optimizer_state)
        return state, jax.tree.map(jnp.mean, metrics)


def _episode_metrics(rollout: Rollout) -> dict[str, jax.Array]:
    done = rollout.terminated | rollout.truncated
    return {
        "episode_return": rollout.last_returns.mean(where=done),  # NaN if no episode ended.
        "last_return": rollout.last_returns.mean(),
        "episodes": done.sum(dtype=jnp.float32),
    }

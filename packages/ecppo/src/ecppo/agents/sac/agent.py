"""SAC (Haarnoja et al., 2018) whose critics each back up their own values, and take no minimum.

So they are draws from the epistemic Bellman operator that evaluates the actor, and their spread is
its uncertainty. The actor maximises their lower confidence bound, plus entropy. Where episodes can
terminate, each backup is lowered by a share of that spread too.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ecppo.agents.base import definer
from ecppo.agents.export import scaled_stack
from ecppo.agents.off_policy.agent import OffPolicy, Weights
from ecppo.agents.plain import PlainPolicy
from ecppo.agents.sac.settings import SacSettings
from ecppo.core import squashed
from ecppo.core.distributions import Gaussian
from ecppo.core.ring import Ring
from ecppo.errors import UsageError
from ecppo.kernels import replay as kernel
from ecppo.kernels.adam import AdamState, adam_init
from ecppo.kernels.named import float_scalars
from ecppo.kernels.perceptron import Layers
from ecppo.kernels.replay import Trained
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Moment
from ecppo.networks.perceptron import Perceptron

# The logarithm of the temperature moves by at most so many learning rates in a step.
_TEMPERATURE_RATE = 2.0
_VARIANCE_FLOOR, _ROUNDING = 1e-8, 1e-4
# A lone random action is large and is held for about so many steps, or it would lead nowhere. With
# more actions both shrink: flailing teaches only that it pays to end the episode.
_RANDOM_SIZE, _HELD_STEPS = 1.5, 30
# Without `n_step`, returns have one step, or this many once there is a fall to pass back quickly.
_STEPS_BEFORE_A_FALL = 3


class Networks(NamedTuple):
    actor: Layers
    critics: Layers
    log_temperature: jax.Array


class Training(NamedTuple):
    actor_adam: AdamState
    critic_adam: AdamState
    target_critics: Layers


class Minibatch(NamedTuple):
    rows: jax.Array
    actions: jax.Array
    weights: jax.Array
    returns: jax.Array
    discounts: jax.Array
    next_rows: jax.Array
    next_noise: jax.Array


class Rates(NamedTuple):
    """These hold throughout an update."""

    learning_rate: jax.Array
    temperature_rate: jax.Array
    weight_decay: ArrayLike
    target_entropy: ArrayLike
    target_pessimism: jax.Array


class Sac(OffPolicy):
    Settings = SacSettings
    config: SacSettings

    def _critic_targets(
        self, next_values: jax.Array, bonus: jax.Array, pessimism: Any, batch: Minibatch
    ) -> jax.Array:
        """Back each member up from its own target network's `next_values` [members, B]."""
        lowered = next_values - pessimism * next_values.std(axis=0)
        return batch.returns + batch.discounts * (lowered + bonus)

    def _actor_loss(
        self,
        actor: Layers,
        critics: Layers,
        temperature: Any,
        inputs: Any,
        noise: Any,
        weights: Any,
    ) -> tuple[jax.Array, jax.Array]:
        """Return the loss, and the policy's entropy."""
        actions, log_probs = squashed.sample(self._policy(actor, inputs), noise)
        values = self._q_values(critics, inputs, actions)
        deviation = jnp.sqrt(values.var(axis=0) + _VARIANCE_FLOOR)
        lower_bound = values.mean(axis=0) - self.config.pessimism * deviation
        entropy = -(weights * log_probs).sum() / jnp.maximum(weights.sum(), 1)
        return (weights * (temperature * log_probs - lower_bound)).mean(), entropy

    def _gradient_step(
        self, inputs_at: Any, rates: Rates, carry: Any, drawn: tuple[Minibatch, Any]
    ) -> tuple[Any, tuple[jax.Array, jax.Array]]:
        """Train the critics on two minibatches, then the actor and temperature on the second."""
        (actor, critics, log_temperature), (two, actor_noise) = carry, drawn

        def train_critics(critics: Trained, batch: Minibatch) -> tuple[Trained, jax.Array]:
            following = inputs_at(batch.next_rows)
            policy = self._policy(actor.params, following)
            actions, log_probs = squashed.sample(policy, batch.next_noise)
            # Less its target, the entropy is 0 on average, and the values remain returns.
            bonus = -jnp.exp(log_temperature) * (log_probs + rates.target_entropy)
            targets = self._critic_targets(
                self._q_values(critics.target, following, actions),
                self.config.entropy_backup * bonus,
                rates.target_pessimism,
                batch,
            )

            def summed_loss(params: Layers) -> jax.Array:
                errors = self._q_values(params, inputs_at(batch.rows), batch.actions) - targets
                return (0.5 * batch.weights * errors**2).mean(axis=-1).sum()

            loss, gradients = jax.value_and_grad(summed_loss)(critics.params)
            kept = 1 - rates.learning_rate * rates.weight_decay
            decayed = [layer | {"kernel": kept * layer["kernel"]} for layer in critics.params]
            critics = critics._replace(params=decayed)
            return self._descend(critics, gradients, rates.learning_rate, self.config.polyak), loss

        critics, losses = jax.lax.scan(train_critics, critics, two)
        gradients, entropy = jax.grad(self._actor_loss, has_aux=True)(
            actor.params,
            critics.params,
            jnp.exp(log_temperature),
            inputs_at(two.rows[1]),
            actor_noise,
            two.weights[1],
        )
        log_temperature += rates.temperature_rate * jnp.tanh(rates.target_entropy - entropy)
        carry = self._descend(actor, gradients, rates.learning_rate), critics, log_temperature
        return carry, (losses / self.config.ensemble_size, entropy)

    def _gradient_steps(
        self,
        weights: Weights,
        training: Training,
        replay: Ring,
        key: jax.Array,
        learning_rate: jax.Array,
    ) -> tuple[Networks, Training, Metrics]:
        config, networks, scale = self.config, weights.networks, weights.return_scale
        draw_key, next_key, actor_key = jax.random.split(key, 3)
        rows, can_end = self._draw(replay, draw_key), replay.rows.terminal.any()
        steps = config.n_step or _STEPS_BEFORE_A_FALL
        backup = self._backup(replay, rows, steps, scale.unit, scale.reward_limit)
        if config.n_step is None:
            short = self._backup(replay, rows, 1, scale.unit, scale.reward_limit)
            backup = jax.tree.map(functools.partial(jnp.where, can_end), backup, short)
        batches = Minibatch(
            rows,
            self._taken_actions(weights, replay, rows),
            jnp.float32(replay.rows.is_transition[rows]),
            *backup,
            self._actions.noise(next_key, rows.shape),
        )
        actor_noise = self._actions.noise(actor_key, rows[::2].shape)
        actor = Trained(networks.actor, training.actor_adam)
        critics = Trained(networks.critics, training.critic_adam, training.target_critics)
        rates = Rates(
            learning_rate,
            _TEMPERATURE_RATE * learning_rate,
            config.weight_decay,
            config.target_entropy * self._actions.size,
            config.target_pessimism * can_end,
        )
        if self.plan.native("update"):
            inputs = batches._asdict() | {"actor_noise": actor_noise}
            inputs |= float_scalars(
                polyak=config.polyak,
                pessimism=config.pessimism,
                entropy_backup=config.entropy_backup,
                **rates._asdict(),
            )
            trained, results = kernel.gradient_steps(
                kernel.SAC,
                self._kernel_observations(weights, replay),
                {"actor": actor, "critics": critics},
                config.activation,
                inputs,
                {"log_temperature": networks.log_temperature},
                {"losses": (config.ensemble_size,), "entropy": ()},
            )
            actor, critics = trained.values()
            log_temperature = results["log_temperature"]
            losses, entropy = results["losses"], results["entropy"]
        else:
            inputs_at = functools.partial(self._inputs_at, weights, replay)
            pairs = jax.tree.map(lambda x: x.reshape(-1, 2, *x.shape[1:]), batches)
            (actor, critics, log_temperature), (losses, entropy) = jax.lax.scan(
                functools.partial(self._gradient_step, inputs_at, rates),
                (actor, critics, networks.log_temperature),
                (pairs, actor_noise),
            )
        metrics = {"value_loss": losses.mean(), "entropy": entropy.mean()}
        return (
            Networks(actor.params, critics.params, log_temperature),
            Training(actor.adam, critics.adam, critics.target),
            metrics | {"temperature": jnp.exp(log_temperature)},
        )

    def _kernel_obstacle(self) -> str | None:
        """If you edit the three methods above in the source, return a reason here."""
        if definer(type(self), "_critic_targets", "_actor_loss", "_gradient_step") is not Sac:
            return "the agent has a gradient step of its own"
        return None

    def _action_range(self, weights: Weights, inputs: jax.Array) -> tuple[Any, Any]:
        """Return the centre and radius of the actions that the networks see as -1 to 1."""
        return 0.0, 1.0

    def _taken_actions(self, weights: Weights, replay: Ring, rows: jax.Array) -> jax.Array:
        return replay.rows.action[rows]

    def begin_rollout(self, state: State, carry: Any) -> jax.Array:
        """Carry each environment's latest noise."""
        shape = self.config.num_envs, self._actions.size
        return jnp.zeros(shape, jnp.float32) if carry is None else carry

    def explore(self, state: State, carry: Any, moment: Moment) -> tuple[jax.Array, Any, Any]:
        """Sample from the policy, once the first steps' random actions are over."""
        noise_key, hold_key = jax.random.split(moment.key)
        is_random, size = self._is_random(state, moment), self._actions.size
        is_held = jax.random.uniform(hold_key, carry.shape) > size**2 / _HELD_STEPS
        noise = self._actions.noise(noise_key, carry.shape[:1])
        kept = jnp.where(is_random, is_held, self.config.noise_correlation)
        kept = jnp.where(moment.is_first[:, None], 0, kept)
        noise = kept * carry + jnp.sqrt(1 - kept**2) * noise
        inputs = self.network_inputs(state.weights, moment.observations)
        sampled, _ = squashed.sample(
            self._actor.apply(state.learner.networks.actor, inputs)[0], noise
        )
        random = jnp.tanh(_RANDOM_SIZE / size**0.5 * noise)
        centre, radius = self._action_range(state.weights, inputs)
        actions = jnp.where(is_random, random, centre + radius * sampled)
        return self._actions.to_env(actions), None, noise

    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        inputs = self.network_inputs(weights, observations)
        noise = 0.0 if key is None else self._actions.noise(key, inputs.shape[:1])
        sampled, _ = squashed.sample(
            self._policy(weights.networks.actor, inputs), jnp.asarray(noise)
        )
        centre, radius = self._action_range(weights, inputs)
        return self._actions.to_env(centre + radius * sampled), None

    def values(
        self, weights: Any, memory: Any, observations: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        (actor, critics, _), inputs = weights.networks, self.network_inputs(weights, observations)
        actions, _ = squashed.sample(self._policy(actor, inputs), jnp.float32(0))
        draws = weights.return_scale.unit * self._q_values(critics, inputs, actions).T
        return draws.mean(axis=-1), draws

    def log_prob(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, actions: jax.Array
    ) -> jax.Array:
        inputs, stretch = self.network_inputs(weights, observations), self._actions.affine()[1]
        centre, radius = self._action_range(weights, inputs)
        seen = (self._actions.from_env(actions) - centre) / radius
        density = squashed.log_density(self._policy(weights.networks.actor, inputs), seen)
        density -= jnp.log(radius * np.where(stretch > 0, stretch, 1)).sum(axis=-1)
        (low, high), flat = (
            self._actions.bounds("float32", inward=False),
            actions.reshape(seen.shape),
        )
        is_outside = (flat < low) | (flat > high) | (abs(seen) > 1 + _ROUNDING / radius)
        return jnp.where(is_outside.any(axis=-1), -jnp.inf, density)

    def export(self, weights: Weights, *, with_value: bool) -> PlainPolicy:
        *hidden, last = scaled_stack(weights.networks.actor, 1)
        means = {name: array[..., : self._actions.size] for name, array in last.items()}
        critics = scaled_stack(weights.networks.critics, weights.return_scale.unit)
        shift, scale, limit = map(np.asarray, self._affine(weights))
        return PlainPolicy(
            shift,
            scale,
            limit,
            None,
            None,
            self.config.activation,
            [*hidden, means],
            [critics],
            [],
            with_value,
            is_squashed=True,
        )

    def _init_networks(self, key: jax.Array) -> Networks:
        actor_key, critic_key = jax.random.split(key)
        return Networks(
            self._actor.init(actor_key),
            self._critic.init(critic_key, self.config.ensemble_size),
            jnp.log(jnp.float32(self.config.initial_temperature)),
        )

    def _init_training(self, networks: Networks) -> Training:
        return Training(adam_init(networks.actor), adam_init(networks.critics), networks.critics)

    def _policy(self, actor: Layers, inputs: jax.Array) -> jax.Array:
        return self._actor.apply(actor, self._batch(inputs))[0]

    def _q_values(self, critics: Layers, inputs: jax.Array, actions: jax.Array) -> jax.Array:
        return self._critic.apply(critics, self._batch(jnp.concatenate([inputs, actions], -1)))[
            ..., 0
        ]

    @property
    def _actor(self) -> Perceptron:
        widths = self.spaces.features, *self.config.hidden, 2 * self._actions.size
        return Perceptron(widths, self.config.activation, 0.01, self.config.layer_norm)

    @property
    def _critic(self) -> Perceptron:
        widths = self.spaces.features + self._actions.size, *self.config.hidden, 1
        return Perceptron(widths, self.config.activation, 1.0, self.config.layer_norm)

    @property
    def _actions(self) -> Gaussian:
        actions = self.spaces.actions
        if not isinstance(actions, Gaussian):
            raise UsageError("sac needs continuous actions, and these are discrete; use agent dqn.")
        if not (actions.scaled and actions.is_bounded.all()):
            raise UsageError(
                "sac squashes its actions into their bounds. Give each action finite bounds, and "
                "leave scale_actions on."
            )
        return actions

"""DQN among the actions that the logger takes often enough, as in BCQ (Fujimoto et al., 2019).

The policy takes the logger's likeliest action, unless the members' lower confidence bound on
another's gain over it is positive.
"""

from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.dqn.agent import Dqn, Turn
from ecppo.agents.export import scaled_stack
from ecppo.agents.from_log.agent import FromLog, with_last_bias
from ecppo.agents.from_log.settings import DqnFromLogSettings
from ecppo.agents.off_policy.agent import Weights
from ecppo.agents.plain import TIE, PlainPolicy, Support
from ecppo.core.ring import Ring
from ecppo.kernels.perceptron import Layers
from ecppo.learning.model import masked
from ecppo.learning.return_scale import ReturnScale
from ecppo.learning.state import State
from ecppo.learning.transitions import Moment, Transitions

# The share of the rows that an action which is never logged is taken to have.
_NEVER = 1e-9


class DqnFromLog(FromLog, Dqn):
    Settings = DqnFromLogSettings
    config: DqnFromLogSettings

    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        logits = self._logits(weights, observations, mask)
        values = self._policy_values(weights, observations)
        gains = values - jnp.take_along_axis(values, logits.argmax(-1)[None, :, None], axis=-1)
        lower_bound = gains.mean(axis=0) - self._pessimism(weights) * gains.std(axis=0)
        return self._greedy(lower_bound, self._supported(weights, observations, logits)), None

    def masked_values(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any
    ) -> tuple[jax.Array, jax.Array]:
        allowed = self._allowed(weights, observations, mask)
        return super().masked_values(weights, memory, observations, allowed)

    def explore(self, state: State, carry: Turn, moment: Moment) -> tuple[jax.Array, Any, Turn]:
        """Follow the policy at first, and a sampled member in ever more of the steps."""
        weights, (seen, mask, *_) = state.weights, moment
        own_key, key = jax.random.split(moment.key)
        moment = moment._replace(mask=self._allowed(weights, seen, mask), key=key)
        sampled, extras, carry = super().explore(state, carry, moment)
        is_sampled = jax.random.uniform(own_key) < weights.logger.released
        return (
            jnp.where(is_sampled, sampled, self.act(weights, None, seen, mask, None)[0]),
            extras,
            carry,
        )

    def _remember(self, state: State, steps: Transitions) -> tuple[State, jax.Array]:
        allowed = jax.vmap(self._allowed, (None, 1, 1), 1)
        masks = allowed(state.weights, steps.observations, steps.masks)
        next_masks = allowed(state.weights, steps.next_observations, steps.next_masks)
        return super()._remember(state, steps._replace(masks=masks, next_masks=next_masks))

    def _init_logger(self, key: jax.Array) -> Layers:
        return self._logger.init(key)

    def _clone(self, weights: Weights, replay: Ring, key: jax.Array) -> Weights:
        def surprise(logits: jax.Array, inputs: jax.Array, taken: jax.Array) -> jax.Array:
            return -self._actions.log_prob_and_entropy({}, logits, taken)[0]

        is_logged = jnp.float32(replay.rows.is_transition)
        counts = jnp.zeros(self._actions.size).at[replay.rows.action].add(is_logged)
        first = with_last_bias(weights.logger.network, jnp.log(counts / counts.sum() + _NEVER))
        network = self._fit_logger(first, surprise, weights, replay, key)
        # The priors are standardised as they are before any step has been seen.
        inputs = self._inputs_at(weights, replay, self._draw(replay, key)[0])
        unseen = self._with_fresh_priors(
            weights._replace(return_scale=ReturnScale.start()), inputs, key
        )
        logger = weights.logger._replace(network=network)
        return weights._replace(networks=unseen.networks, logger=logger)

    def export(self, weights: Weights, *, with_value: bool) -> PlainPolicy:
        limits = float(self._least_log_ratio(weights)), float(self._pessimism(weights))
        network, box, released = weights.logger
        support = Support(scaled_stack(network, 1), box, *limits, float(released))
        return super().export(weights, with_value=with_value)._replace(near_logger=support)

    def _logits(self, weights: Weights, observations: jax.Array, mask: Any) -> jax.Array:
        inputs = self.network_inputs(weights, observations)
        return masked(self._logger.apply(weights.logger.network, inputs)[0], mask)

    def _allowed(self, weights: Weights, observations: jax.Array, mask: Any) -> jax.Array:
        return self._supported(weights, observations, self._logits(weights, observations, mask))

    def _supported(self, weights: Weights, observations: jax.Array, logits: jax.Array) -> jax.Array:
        evidence = weights.logger.box.evidence(self.network_inputs(weights, observations))
        share = jnp.maximum(evidence, weights.logger.released)
        log_ratios = logits - logits.max(axis=-1, keepdims=True)
        return log_ratios > jnp.minimum(share * self._least_log_ratio(weights), -TIE)

    def _least_log_ratio(self, weights: Weights) -> jax.Array:
        return -0.5 * self.config.reach**2 / (1 - weights.logger.released)

    def _pessimism(self, weights: Weights) -> jax.Array:
        return self.config.pessimism * (1 - weights.logger.released)

    @property
    def _keeps_masks(self) -> bool:
        return True

"""The agents that `sac` and `dqn` are compared with, each with one part changed."""

from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.dqn.agent import Dqn, Turn
from ecppo.agents.off_policy.agent import Weights
from ecppo.agents.sac.agent import Minibatch, Sac
from ecppo.learning.state import State
from ecppo.learning.transitions import Moment


class EpsilonGreedy(Dqn):
    """The Double-Q members' mean acts. ε falls from 1 to 0.05 over a fifth of the budget."""

    def explore(self, state: State, carry: Turn, moment: Moment) -> tuple[jax.Array, Any, Turn]:
        chance_key, action_key = jax.random.split(moment.key)
        spent = state.weights.return_scale.weight / self.config.steps
        greedy, _ = self.act(self._trained(state), None, moment.observations, None, None)
        random = jax.random.randint(action_key, greedy.shape, 0, self.spaces.actions.size)
        is_random = jax.random.uniform(chance_key, greedy.shape) < jnp.maximum(1 - 5 * spent, 0.05)
        return jnp.where(is_random, random, greedy), carry, carry


class PlainOperator(Dqn):
    """The explorers play every episode, and their mean is the policy."""

    def _explorer_share(self, state: State) -> jax.Array:
        return jnp.float32(1)

    def _policy_values(self, weights: Weights, observations: jax.Array) -> jax.Array:
        networks = weights.networks.of_members(slice(self.config.ensemble_size, None))
        inputs = self.network_inputs(weights, observations)
        return self._units(weights)[1] * self._q_values(networks, inputs)


class SharedMinimum(Sac):
    """Every critic's target is the least of their values, as in the usual SAC."""

    def _critic_targets(
        self, next_values: jax.Array, bonus: jax.Array, pessimism: Any, batch: Minibatch
    ) -> jax.Array:
        return batch.returns + batch.discounts * (next_values.min(axis=0) + bonus)


ABLATIONS: dict[str, dict[str, Any]] = {
    "no-priors": {"agent": "dqn", "prior_scale": 0, "explorer_prior_scale": 0},
    "epsilon-greedy": {"agent": EpsilonGreedy, "explorers": 0},
    "double-q-alone": {"agent": "dqn", "explorers": 0},
    "plain-alone": {"agent": PlainOperator},
    # The mean of two, less their deviation, is their minimum too.
    "minimum-of-two": {"agent": SharedMinimum, "ensemble_size": 2},
    "no-pessimism": {"agent": "sac", "pessimism": 0, "target_pessimism": 0},
}

"""One update's optimism: the gate, the bonus, and the network that learns the bonus's value."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.base import Metrics
from ecppo.agents.optimism.bonus import bonus_advantages, mean_spread, mixed_advantages
from ecppo.agents.optimism.gate import Gate
from ecppo.agents.optimism.visits import has_frontier, no_visits, visit
from ecppo.agents.ppo.model import Values
from ecppo.agents.ppo.rollout import Rollout, every_row
from ecppo.agents.ppo.samples import Samples
from ecppo.config.settings import Config
from ecppo.kernels.adam import AdamState, adam_init, adam_step
from ecppo.kernels.permutation import permutations
from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network

SEARCH_METRICS = ("bonus", "bonus_gate")


class BonusValue(NamedTuple):
    """The network that predicts the discounted bonus. No policy holds it, and no head sees it."""

    params: Any
    adam: AdamState

    def stored_as(self) -> dict[str, Any]:
        return {"weights": self.params, "adam": self.adam}


class SearchState(NamedTuple):
    gate: Gate
    visits: jax.Array
    bonus_value: BonusValue

    def stored_as(self) -> dict[str, Any]:
        return {"gate": self.gate, "visits": self.visits, "bonus_value": self.bonus_value}


@dataclass(frozen=True)
class Search:
    config: Config
    network: Network
    native: bool

    def init(self, key: jax.Array) -> SearchState:
        params = self.network.init(key, 1)
        value = BonusValue(params, adam_init(params))
        return SearchState(Gate.start(self.config.num_envs), no_visits(), value)

    def watch(
        self, state: SearchState, rollout: Rollout, running: jax.Array, spent: jax.Array
    ) -> tuple[SearchState, jax.Array]:
        """Whether to search, after `rollout` and with the share `spent` of the budget gone."""
        config, steps = self.config, rollout.steps
        assert steps.cells is not None
        gate = state.gate.after(steps.outcomes, running, config.optimism_patience)
        visits = visit(state.visits, steps.cells)
        wanted = config.optimism_gate == "open" or gate.is_open(running, has_frontier(visits))
        allowed = (spent < config.optimism_until) & (jnp.asarray(config.optimism) > 0)
        return state._replace(gate=gate, visits=visits), wanted & allowed

    def steer(
        self,
        key: jax.Array,
        state: SearchState,
        is_open: jax.Array,
        rollout: Rollout,
        values: Values,
        samples: Samples,
    ) -> tuple[SearchState, Samples, Metrics]:
        """Give the samples their policy's advantages. A closed gate leaves them the reward's."""
        config, steps = self.config, rollout.steps
        spread, real = values.samples.std(axis=0), steps.real.ravel()

        def search(value: BonusValue) -> tuple[BonusValue, jax.Array]:
            assert config.optimism is not None
            predicted = self.network.apply(value.params, every_row(config, rollout))[0, :, 0]
            advantages = bonus_advantages(config, steps, spread, predicted)
            targets = predicted[: config.batch_size] + advantages
            mixed = mixed_advantages(samples.advantages, advantages, config.optimism, real)
            return self._fit(key, value, rollout, targets, real), mixed

        value, advantages = jax.lax.cond(
            is_open, search, lambda value: (value, samples.advantages), state.bonus_value
        )
        return (
            state._replace(bonus_value=value),
            samples._replace(policy_advantages=advantages),
            {"bonus": mean_spread(config, steps, spread), "bonus_gate": jnp.float32(is_open)},
        )

    def _fit(
        self,
        key: jax.Array,
        value: BonusValue,
        rollout: Rollout,
        targets: jax.Array,
        real: jax.Array,
    ) -> BonusValue:
        """One epoch, at a rate that is never annealed, since the bonus never stops moving."""
        config = self.config

        def loss(params: Any, rows: jax.Array) -> jax.Array:
            errors = self.network.apply(params, Batch(rollout.store, rows))[0, :, 0] - targets[rows]
            return 0.5 * jnp.mean(real[rows] * errors**2)

        def step(value: BonusValue, rows: jax.Array) -> tuple[BonusValue, None]:
            gradients = jax.grad(loss)(value.params, rows)
            assert config.learning_rate is not None
            rates = config.learning_rate, config.adam_eps, config.max_grad_norm
            return BonusValue(*adam_step(value.params, gradients, value.adam, *rates)), None

        order = permutations(key, 1, config.batch_size, native=self.native)
        return jax.lax.scan(step, value, order.reshape(config.minibatches, -1))[0]

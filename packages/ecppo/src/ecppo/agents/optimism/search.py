"""One update's optimism: the gate, the bonus, and the network that learns the bonus's value."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.optimism.bonus import bonus_advantages, mean_spread, mixed_advantages
from ecppo.agents.optimism.gate import Gate
from ecppo.agents.optimism.visits import has_frontier, no_visits, visit
from ecppo.agents.ppo.agent import ValueLoss
from ecppo.config.settings import FilledConfig
from ecppo.kernels.adam import AdamState, adam_init
from ecppo.learning.learn import Trainer
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.plan import Plan
from ecppo.learning.state import Metrics
from ecppo.learning.tasks import Learning, Samples, Task
from ecppo.learning.trajectory import Along, Trajectory
from ecppo.networks.base import Network


class _Params(NamedTuple):
    bonus_value: Any

    def _stored_as(self) -> Any:
        return self.bonus_value


class BonusValue(NamedTuple):
    """The network that predicts the discounted bonus. No policy holds it, and no head sees it."""

    params: _Params
    adam: AdamState

    def _stored_as(self) -> dict[str, Any]:
        return {"weights": self.params, "adam": self.adam}


class SearchState(NamedTuple):
    gate: Gate
    visits: jax.Array
    bonus_value: BonusValue

    def _stored_as(self) -> dict[str, Any]:
        return {"gate": self.gate, "visits": self.visits, "bonus_value": self.bonus_value}


@dataclass(frozen=True)
class Search:
    config: FilledConfig
    plan: Plan
    network: Network

    def init(self, key: jax.Array) -> SearchState:
        params = _Params(self.network.init(key, 1))
        value = BonusValue(params, adam_init(params))
        return SearchState(Gate.start(self.config.num_envs), no_visits(), value)

    def watch(
        self, state: SearchState, trajectory: Trajectory, running: jax.Array, spent: jax.Array
    ) -> tuple[SearchState, jax.Array]:
        """Whether to search, after `trajectory` and with the share `spent` of the budget gone."""
        config = self.config
        gate = state.gate.after(trajectory.outcomes, running, config.optimism_patience)
        visits = visit(state.visits, trajectory.notes)
        wanted = config.optimism_gate == "open" or gate.is_open(running, has_frontier(visits))
        allowed = (spent < config.optimism_until) & (jnp.asarray(config.optimism) > 0)
        return state._replace(gate=gate, visits=visits), wanted & allowed

    def steer(
        self,
        key: jax.Array,
        state: SearchState,
        is_open: jax.Array,
        trajectory: Trajectory,
        values: Along,
        samples: Samples,
    ) -> tuple[SearchState, Samples, Metrics]:
        """Give the samples their policy's advantages. A closed gate leaves them the reward's."""
        config, weight = self.config, jnp.asarray(self.config.optimism)
        spread = Along(*(part.samples.std(axis=-1) for part in values))

        def search(value: BonusValue) -> tuple[BonusValue, jax.Array]:
            layers = value.params.bonus_value
            predicted = trajectory.along(lambda batch: self.network.apply(layers, batch)[0, :, 0])
            advantages = bonus_advantages(config, trajectory, spread, predicted)
            targets = Samples(predicted.before[..., None], advantages[..., None])
            mixed = mixed_advantages(samples.advantages, advantages, weight, trajectory.real)
            return self._fit(key, value, trajectory, targets), mixed

        value, advantages = jax.lax.cond(
            is_open, search, lambda value: (value, samples.advantages), state.bonus_value
        )
        return (
            state._replace(bonus_value=value),
            samples._replace(policy_advantages=advantages),
            {"bonus": mean_spread(trajectory, spread), "bonus_gate": jnp.float32(is_open)},
        )

    def _fit(
        self, key: jax.Array, value: BonusValue, trajectory: Trajectory, targets: Samples
    ) -> BonusValue:
        """One epoch, at a rate that is never annealed, since the bonus never stops moving."""
        config = dataclasses.replace(self.config, epochs=1, target_kl=None)
        adam = Optimizer(config.learning_rate, config.adam_eps, config.max_grad_norm)
        tasks = [Task("bonus_value", self.network, ValueLoss(weight=1.0))]
        learning = Learning(value.params, OptimizerState(value.adam, None), {})
        learned: Any = Trainer(config, self.plan, tasks, adam).learn(
            key, learning, trajectory, targets
        )[0]
        return BonusValue(learned.params, learned.optimizer.adam)

"""PPO whose policy follows a bonus too, while a search is on."""

import dataclasses

import jax

from ecppo.agents.actor_critic import Keys, LearnerState
from ecppo.agents.assembly import build_network
from ecppo.agents.optimism.search import Search
from ecppo.agents.optimism.visits import cells_of
from ecppo.agents.ppo.agent import Ppo
from ecppo.errors import UsageError
from ecppo.learning.collect import Collector
from ecppo.learning.model import Weights
from ecppo.learning.state import Metrics, State
from ecppo.learning.tasks import Samples
from ecppo.learning.trajectory import Along, Trajectory

# Folded into a key, so that optimism leaves PPO's own random numbers as they are.
_SEARCH_STREAM = 2**31


class Optimistic(Ppo):
    def _learn(
        self,
        state: State,
        trajectory: Trajectory,
        values: Along,
        samples: Samples,
        remaining: jax.Array,
    ) -> tuple[State, Metrics]:
        search, running = self._search, state.episodes.returns.running
        found, searching = search.watch(state.learner.search, trajectory, running, 1 - remaining)
        key = jax.random.fold_in(Keys.of(state).shuffle, _SEARCH_STREAM)
        found, samples, metrics = search.steer(key, found, searching, trajectory, values, samples)
        state = state._replace(learner=state.learner._replace(search=found))
        ppo = self._with_more_entropy(searching * self.config.optimism_entropy)
        state, loss_metrics = ppo._learn(state, trajectory, values, samples, remaining)
        return state, metrics | loss_metrics

    def _with_more_entropy(self, more: jax.Array) -> Ppo:
        weights = {n: getattr(self.config, n) for n in ("entropy_weight", "final_entropy_weight")}
        raised = {name: weight + more for name, weight in weights.items() if weight is not None}
        return Ppo(dataclasses.replace(self.config, **raised), self._parts, self.spaces, self._plan)

    def _init_learner(self, weights: Weights, key: jax.Array) -> LearnerState:
        search = self._search.init(jax.random.fold_in(key, _SEARCH_STREAM))
        return super()._init_learner(weights, key)._replace(search=search)

    @property
    def _collector(self) -> Collector:
        return dataclasses.replace(super()._collector, note=lambda step: cells_of(step.observation))

    @property
    def _search(self) -> Search:
        features = self._model.features
        network = build_network(self.config, self._parts, self.spaces, features, 1, last_gain=0.01)
        return Search(self.config, self._plan, network)

    def _check(self) -> None:
        super()._check()
        observation = jax.ShapeDtypeStruct((1, self.spaces.features), "float32")
        inputs = self._weight_shapes, self.initial_memory(1), observation
        if jax.eval_shape(self.values, *inputs)[1].size < 2:
            raise UsageError(
                "optimism follows the disagreement of a critic's draws, and critic "
                f"{self.config.critic} has only one; use the ensemble or laplace critic, with 2 or "
                "more."
            )

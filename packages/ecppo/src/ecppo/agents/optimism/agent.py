"""PPO that explores with RND and visit counts, and self-imitates what beats its value estimate.

A second policy, the scout, plays some of the environments, and learns from the novelty bonus alone.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.footprint import bytes_of
from ecppo.agents.on_policy import Keys, LearnerState
from ecppo.agents.optimism.history import History, Steps, blank_steps
from ecppo.agents.optimism.imitation import Imitation, imitated
from ecppo.agents.optimism.novelty import Novelty
from ecppo.agents.optimism.paths import MIN_ADVANTAGE, NO_BASELINE, Paths, baselines, returns_of
from ecppo.agents.optimism.progress import Progress
from ecppo.agents.optimism.scout import Scout
from ecppo.agents.optimism.search import Search, for_scouts
from ecppo.agents.optimism.settings import OptimisticSettings
from ecppo.agents.optimism.team import Roles, Scouting, Team
from ecppo.agents.optimism.visits import cells_of
from ecppo.agents.ppo.agent import Ppo
from ecppo.core.reductions import flat
from ecppo.kernels.adam import adam_init
from ecppo.learning.model import Params, Weights, standardise
from ecppo.learning.optimizers import Optimizer
from ecppo.learning.rewards import unit_ratio
from ecppo.learning.state import Metrics, State
from ecppo.learning.terms import Samples
from ecppo.learning.trajectory import Along, Trajectory

# Folded into a key, so that the search leaves PPO's own random numbers as they are.
_SEARCH_STREAM = 2**31
_IMITATION_RATE = 0.003
# The strength of imitation at which PPO's step is taken back whole.
_FULL_ROLLBACK = 1 / 3


class Optimistic(Ppo):
    Settings = OptimisticSettings
    config: OptimisticSettings

    def _improve(
        self, state: State, trajectory: Trajectory, budget: jax.Array
    ) -> tuple[State, Metrics]:
        remaining, old_unit = jnp.maximum(1 - state.update / budget, 0), state.weights.value_unit
        keys = jax.random.split(jax.random.fold_in(Keys.of(state).shuffle, _SEARCH_STREAM), 3)
        scouting: Scouting = trajectory.notes
        own = trajectory._replace(idle=scouting.steps | ~trajectory.real, notes=None)
        state, own, values, metrics = self._scale_and_value(state, own, remaining)
        every = own._replace(idle=trajectory.idle)
        scout = scouting.state._replace(key=keys[0])
        scout_values = self._scout.values_along(scout, scouting.trajectory)

        search = _rescaled(state.learner.search, old_unit, state.weights.value_unit)
        search, advantages, margin = self._advantages(
            search, state.weights, every, scouting.steps, values, scout_values.task
        )
        steps = Steps(scouting.observations, own.memories, own.masks, own.actions)
        recent = History(steps, every.ends)
        search = self._keep_best_path(search, state, recent, advantages, margin)
        search, novelty = self._novelty_along(keys[1], search, scouting)
        theirs = scouting.trajectory._replace(
            idle=~scouting.steps | ~every.real, rewards=every.rewards, notes=None
        )
        scout = self._scout.learn_from_novelty(scout, theirs, scout_values, novelty)
        progress = search.progress.after(every.outcomes, state.update)
        search = search._replace(
            roles=Roles(scouting.next, for_scouts(self.config, progress, state.update + 1, budget)),
            progress=progress,
            scout=scout.weights,
            scout_learner=scout.learner,
        )

        unfitted = state.weights.params
        state, loss_metrics = self._fit(_with_search(state, search), own, values, remaining)
        state, strength = self._imitate(keys[2], state, unfitted, own, margin, remaining)
        played = ~flat(scouting.steps)
        return state, metrics | loss_metrics | {
            "last_return": flat(every.outcomes.last_returns).mean(where=played | ~played.any()),
            "bonus": flat(novelty[0]).mean(),
            "scout_share": 1 - played.mean(dtype=jnp.float32),
            "imitation": strength,
        }

    def targets(self, trajectory: Trajectory, values: Along) -> Samples:
        """Give the scout's steps no weight in PPO's loss."""
        own = jnp.float32(trajectory.real)
        return super().targets(trajectory, values)._replace(policy_weights=own, value_weights=own)

    def _advantages(
        self,
        search: Search,
        weights: Weights,
        trajectory: Trajectory,
        scouted: jax.Array,
        values: Along,
        of_scout: Along,
    ) -> tuple[Search, jax.Array, jax.Array]:
        """Return the new state, each scouted step's advantage, and the noise margin."""
        gamma, of_task = self.config.gamma, Along(*(part.heads.mean(axis=-1) for part in values))
        of_player = jax.tree.map(functools.partial(jnp.where, scouted), of_scout, of_task)
        returns = returns_of(trajectory, of_player, gamma)
        # The margin is the most by which the policy itself beat its critic.
        is_own = flat(trajectory.real & ~scouted)
        margin = flat(returns - of_task.before).max(where=is_own, initial=0)
        carried, to_beat = baselines(search.baselines, trajectory, of_task.before, gamma)
        advantages = (trajectory.real & scouted) * jnp.maximum(returns - to_beat - margin, 0)
        if weights.value_unit is not None:  # Until a reward is seen, values are only errors.
            advantages *= weights.value_unit > 0
        return search._replace(baselines=carried), advantages, margin

    def _keep_best_path(
        self,
        search: Search,
        state: State,
        rollout: History,
        advantages: jax.Array,
        margin: jax.Array,
    ) -> Search:
        # Were the read first, XLA would copy the history.
        history = search.history.after(rollout, state.update)
        steps, along = history.path(rollout, state.update, advantages, self.config.gamma)
        old, imitation = search.paths, Imitation(self._model, self.plan)

        def with_it() -> Paths:
            return old.with_path(
                steps, along, imitation.values(state.weights, steps) + margin + along
            )

        paths = jax.lax.cond(old.would_keep(advantages), with_it, lambda: old)
        return search._replace(history=history, paths=paths)

    def _novelty_along(
        self, key: jax.Array, search: Search, scouting: Scouting
    ) -> tuple[Search, jax.Array]:
        last = standardise(scouting.state.weights.observation_moments, scouting.state.observations)
        known, novelty = self._novelty.along(key, search.novelty, scouting.trajectory, last)
        return search._replace(novelty=known), novelty

    def _imitate(
        self,
        key: jax.Array,
        state: State,
        unfitted: Params,
        own: Trajectory,
        margin: jax.Array,
        remaining: jax.Array,
    ) -> tuple[State, jax.Array]:
        """Self-imitate, and return the share of the full rate. `unfitted` precedes PPO's step."""
        config, weights, search = self.config, state.weights, state.learner.search
        imitation, paths = Imitation(self._model, self.plan), search.paths
        steps = jax.tree.map(lambda by_path: jax.lax.collapse(by_path, 0, 2), paths.steps)
        priorities = jax.lax.cond(
            paths.advantages.max() > MIN_ADVANTAGE,
            lambda: paths.priorities(
                imitation.values(weights, steps).reshape(paths.advantages.shape), margin
            ),
            lambda: jnp.zeros_like(paths.advantages),
        )
        strength = jnp.minimum(priorities.max() / (1 + margin), 1) * (config.learning_rate > 0)
        weights = weights._replace(params=_rolled_back(unfitted, weights, own, strength))
        rate = strength * _IMITATION_RATE * (remaining if config.anneal_learning_rate else 1)
        if "log_std" in (distribution := weights.params.distribution):
            # A narrow Gaussian is undone by a move that a wide one would hardly feel.
            rate *= jnp.minimum(jnp.exp(distribution["log_std"].mean()), 1)
        optimizer = Optimizer(rate, config.adam_eps, config.max_grad_norm)
        params, adam = jax.lax.cond(
            strength > MIN_ADVANTAGE,
            lambda: imitation.learn(
                key, optimizer, weights, search.imitation, steps, priorities.ravel()
            ),
            lambda: (weights.params, search.imitation),
        )
        search = search._replace(paths=paths.decayed(priorities), imitation=adam)
        return _with_search(
            state._replace(weights=weights._replace(params=params)), search
        ), strength

    def init_learner(self, weights: Weights, key: jax.Array) -> LearnerState:
        scout_key, novelty_key = jax.random.split(jax.random.fold_in(key, _SEARCH_STREAM))
        scout = self._scout.init_weights(scout_key)
        history = History.start(self.config, self._model)
        search = Search(
            Roles(*(jnp.zeros(self.config.num_envs, bool) for _ in range(2))),
            Progress.start(),
            scout,
            self._scout.init_learner(scout, scout_key),
            self._novelty.init(novelty_key),
            jnp.full(self.config.num_envs, NO_BASELINE, jnp.float32),
            history,
            Paths.start(self._model, history.path_length(self.config.rollout_steps)),
            adam_init(imitated(weights.params)),
        )
        return super().init_learner(weights, key)._replace(search=search)

    def bytes_needed(self) -> dict[str, int]:
        def search(key: jax.Array) -> Search:
            return self.init_learner(self.init_weights(key), key).search

        kept = jax.eval_shape(search, jax.random.key(0))
        rollout = jax.eval_shape(lambda: blank_steps(self._model, (1, self.config.batch_size)))
        return super().bytes_needed() | {
            "the scouts (lower num_envs or rollout_steps)": bytes_of((kept, rollout))
        }

    def _collector(self, budget: Any) -> Team:
        def note(state: State, observations: jax.Array) -> jax.Array:
            search = state.learner.search
            return cells_of(observations, search.scout.observation_moments, search.novelty.visible)

        return Team(
            self.config,
            self._model,
            self.plan,
            scout=self._scout._collector(budget),
            as_scout=_as_scout,
            roles=self._roles,
            note=note,
        )

    def _roles(self, state: State) -> Roles:
        """Draw the first roles here, since an update may have other hyperparameters than `init`."""
        search = state.learner.search
        first = for_scouts(self.config, search.progress, state.update, 1)
        return Roles(*(jnp.where(state.update == 0, first, stored) for stored in search.roles))

    @functools.cached_property
    def _scout(self) -> Scout:
        return Scout.of(self)

    @property
    def _novelty(self) -> Novelty:
        return Novelty(self.config, self._scout._model, self.plan)


def _rolled_back(before: Params, after: Weights, own: Trajectory, strength: jax.Array) -> Params:
    """Take back some of the actor's PPO step, if its `own` rewards were all the same.

    It then follows its critic's errors, at Adam's full rate. That would undo what it imitates, and
    narrow it before there is anything to imitate.
    """
    lowest, highest = own.reward_range()
    share = jnp.minimum(strength / _FULL_ROLLBACK, 1)
    if after.value_unit is not None:
        share = jnp.where((after.value_unit == 0) & ~flat(own.real).all(), 1.0, share)
    share *= ~(lowest < highest)
    between = jax.tree.map(lambda old, new: new + share * (old - new), before, after.params)
    return between._replace(critic=after.params.critic)


def _as_scout(state: State) -> State:
    search, episodes = state.learner.search, state.episodes._replace(memory=None)
    return state._replace(weights=search.scout, episodes=episodes, learner=search.scout_learner)


def _with_search(state: State, search: Search) -> State:
    return state._replace(learner=state.learner._replace(search=search))


def _rescaled(search: Search, old: jax.Array | None, new: jax.Array | None) -> Search:
    ratio = jnp.float32(1) if old is None or new is None else unit_ratio(old, new)
    return search._replace(baselines=ratio * search.baselines, paths=search.paths.rescaled(ratio))

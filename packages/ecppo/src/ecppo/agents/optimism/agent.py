"""PPO that lends some of its copies to a scout, and imitates what beats its own luck."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.actor_critic import Keys, LearnerState
from ecppo.agents.optimism.lessons import LOWEST_BAR, Imitation, bars, gains, imitated
from ecppo.agents.optimism.noise import Predictability, visible_features
from ecppo.agents.optimism.novelty import Novelty, NoveltyState
from ecppo.agents.optimism.progress import Progress
from ecppo.agents.optimism.scout import Scout
from ecppo.agents.optimism.team import Scouting, Team
from ecppo.agents.optimism.tuning import K
from ecppo.agents.optimism.visits import Visits, cells_of
from ecppo.agents.ppo.agent import Ppo
from ecppo.core.reductions import flat
from ecppo.kernels.adam import AdamState, adam_init
from ecppo.kernels.permutation import permutations
from ecppo.kernels.rows import Batch
from ecppo.learning.model import Params, Weights, standardise
from ecppo.learning.optimizers import Optimizer
from ecppo.learning.rewards import usable
from ecppo.learning.state import Metrics, State
from ecppo.learning.tasks import Samples, take
from ecppo.learning.trajectory import Along, Trajectory

# Folded into a key, so that the search leaves PPO's own random numbers as they are.
_SEARCH_STREAM = 2**31
_GOLDEN = 0.618034


class Search(NamedTuple):
    scouting: jax.Array
    wanted: jax.Array
    progress: Progress
    scout: Params
    scout_learner: LearnerState
    novelty: NoveltyState
    visits: Visits
    predictability: Predictability
    visible: jax.Array
    imitation: AdamState
    luck: jax.Array
    bar: jax.Array


class Optimistic(Ppo):
    def _improve(
        self, state: State, trajectory: Trajectory, budget: jax.Array
    ) -> tuple[State, Metrics]:
        config, remaining = self.config, jnp.maximum(1 - state.update / budget, 0)
        notes: Scouting = trajectory.notes
        scouts, own = notes.steps & trajectory.real, ~notes.steps & trajectory.real
        keys = jax.random.split(jax.random.fold_in(Keys.of(state).shuffle, _SEARCH_STREAM), 3)
        scout_state = self._as_scout(state)._replace(key=keys[0])

        old_unit = usable(state.weights.value_unit)
        state, mine, values, metrics = self._appraise(
            state, trajectory._replace(idle=~own, notes=None), remaining
        )
        ratio = old_unit / usable(state.weights.value_unit)
        theirs = notes.trajectory._replace(idle=~scouts, rewards=mine.rewards)
        foreseen = self._scout.foresee(scout_state, theirs)
        of_task = Along(*(part.heads.mean(axis=-1) for part in values))
        returns = gains(mine, notes.steps, of_task, foreseen[1], config.gamma)
        search = state.learner.search
        bar, to_beat = bars(search.bar * ratio, mine._replace(idle=trajectory.idle), of_task.before, config.gamma)
        gained = returns - (to_beat if K.get("bar", 1) else of_task.before)
        luck = flat(returns - of_task.before).max(where=flat(own), initial=0.0)
        luck = jnp.maximum(luck, K.get("keep", 0.0) * search.luck)
        lessons = jnp.where(scouts, jnp.maximum(gained - luck, 0), 0.0)
        if config.scale_values:
            lessons *= state.weights.value_unit > 0

        search, novelty = self._novelty_along(keys[1], search, theirs, trajectory.ends, state.update)
        if K.get("spread"):
            novelty = values.following.heads.std(axis=-1) * (novelty > 0)
        scout_state = self._scout.learn(scout_state, theirs, foreseen, novelty, lessons)
        state, loss_metrics = self._fit(state, mine, values, remaining)

        progress = search.progress.after(trajectory.outcomes, state.update)
        strength = jnp.minimum(flat(lessons).max() / (1 + luck) * K.get("iw", 1.0), 1)
        adam = Optimizer(strength * K.get("ilr", 0.003) * remaining, config.adam_eps, 0.5)
        params, imitation = jax.lax.cond(
            strength > K.get("imin", 0.0),
            functools.partial(
                Imitation(self._model, self._plan, adam).learn, trajectory=mine, lessons=lessons
            ),
            lambda key, params, adam: (params, adam),
            *(keys[2], state.weights.params, search.imitation),
        )
        search = search._replace(
            scouting=notes.next,
            wanted=self._wanted(progress, state.update, budget),
            progress=progress,
            scout=scout_state.weights.params,
            scout_learner=scout_state.learner,
            imitation=imitation,
            luck=luck,
            bar=bar,
        )
        state = state._replace(
            weights=state.weights._replace(params=params),
            learner=state.learner._replace(search=search),
        )
        done = theirs.terminated | theirs.truncated
        return state, metrics | loss_metrics | {
            "bonus": flat(novelty).mean(),
            "bonus_gate": flat(notes.steps).mean(dtype=jnp.float32),
            "lessons": strength,
            "x_best": flat(trajectory.rewards).max(where=flat(scouts), initial=-9.),
            "x_mean": flat(trajectory.rewards).sum(where=flat(scouts)) / (done & scouts).sum(),
            "x_hidden": jnp.float32(~search.visible).sum(),
        }

    def targets(self, trajectory: Trajectory, values: Along) -> Samples:
        """A minibatch falls back on a scout's step only where it has no other."""
        own = jnp.float32(trajectory.real)
        return super().targets(trajectory, values)._replace(policy_weights=own, value_weights=own)

    def _novelty_along(
        self, key: jax.Array, search: Search, trajectory: Trajectory, ends: jax.Array, update: Any
    ) -> tuple[Search, jax.Array]:
        config, (cells, sketches) = self.config, trajectory.notes
        steps, count = config.batch_size, config.num_envs
        acted_on = trajectory.features.acted_on().ravel()
        following = Batch(acted_on.store, acted_on.rows + count)
        order = permutations(key, 1, steps, native=self._plan.native("network"))[0]
        used = order[: steps // K.get("nsub", 1)].reshape(K.get("nmb", config.minibatches), -1)
        state, novelty = self._novelty.update(search.novelty, following, search.visible, used)
        visits, is_first = search.visits.along(cells, ends)
        some = order[:128]
        sums = search.predictability.add(
            acted_on[some].dense(),
            take(trajectory.actions, some).reshape(len(some), -1),
            following[some].dense(),
        )
        visible = visible_features(sums, (update + 1.0) * len(some)) | (not K.get("hide", True))
        search = search._replace(novelty=state, visits=visits, predictability=sums, visible=visible)
        return search, novelty.reshape(cells.shape) * (is_first | (not K.get("first", True)))

    def _init_learner(self, weights: Weights, key: jax.Array) -> LearnerState:
        scout_key, novelty_key = jax.random.split(jax.random.fold_in(key, _SEARCH_STREAM))
        scout, features = self._scout.init_weights(scout_key), self.spaces.features
        first = self._wanted(Progress.start(), jnp.int32(0), 1)
        search = Search(
            first,
            first,
            Progress.start(),
            scout.params,
            self._scout._init_learner(scout, scout_key),
            self._novelty.init(novelty_key),
            Visits.start(self.config.num_envs),
            Predictability.start(features),
            jnp.ones(features, bool),
            adam_init(imitated(weights.params)),
            jnp.float32(0),
            jnp.full(self.config.num_envs, LOWEST_BAR, jnp.float32),
        )
        return super()._init_learner(weights, key)._replace(search=search)

    def _wanted(self, progress: Progress, update: jax.Array, budget: ArrayLike) -> jax.Array:
        """The copies whose next episodes scouts are to play."""
        config = self.config
        odds = jnp.asarray(config.optimism) / K.get("even", 10)
        is_stuck = (progress.stuck_for >= config.optimism_patience) | (config.optimism_gate == "open")
        odds = jnp.where(is_stuck, odds, odds / K.get("low", 15))
        share = odds / (1 + odds) * (update < config.optimism_until * budget)
        # Dithered, so that even one copy scouts for its share of the time.
        return jnp.arange(config.num_envs) + (_GOLDEN * update + 0.5) % 1 < share * config.num_envs

    def _as_scout(self, state: State) -> State:
        search = state.learner.search
        return state._replace(
            weights=Weights(search.scout, (), state.weights.observation_moments),
            episodes=state.episodes._replace(memory=None),
            learner=search.scout_learner,
        )

    def _note(self, state: State, observations: jax.Array) -> Any:
        seen = standardise(state.weights.observation_moments, observations)
        return cells_of(seen, state.learner.search.visible), None

    @property
    def _collector(self) -> Team:
        return Team(
            self.config,
            self._model,
            self._plan,
            scout=self._scout._collector,
            as_scout=self._as_scout,
            roles=lambda state: (state.learner.search.scouting, state.learner.search.wanted),
            note=self._note,
        )

    @functools.cached_property
    def _scout(self) -> Scout:
        return Scout.of(self)

    @property
    def _novelty(self) -> Novelty:
        return Novelty(self.spaces.features, self._plan.native("adam"))

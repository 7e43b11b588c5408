"""PPO that lends some of its copies to a scout, and imitates what beats its own luck."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.actor_critic import Keys, LearnerState
from ecppo.agents.optimism.imitation import Imitation, imitated
from ecppo.agents.optimism.lessons import NO_BAR, Lessons, bars, returns_of
from ecppo.agents.optimism.novelty import Novelty, NoveltyState
from ecppo.agents.optimism.progress import Progress
from ecppo.agents.optimism.scout import Scout
from ecppo.agents.optimism.team import Roles, Scouting, Team
from ecppo.agents.optimism.tuning import K
from ecppo.agents.ppo.agent import Ppo
from ecppo.core.reductions import flat
from ecppo.kernels.adam import AdamState, adam_init
from ecppo.learning.model import Params, Weights, standardise
from ecppo.learning.optimizers import Optimizer
from ecppo.learning.rewards import usable
from ecppo.learning.state import Metrics, State
from ecppo.learning.tasks import Samples
from ecppo.learning.trajectory import Along, Steps, Trajectory

# Folded into a key, so that the search leaves PPO's own random numbers as they are.
_SEARCH_STREAM = 2**31
# The `optimism` that gives scouts half of the copies, while returns are stuck and while they rise.
_EVEN_WHEN_STUCK, _EVEN_WHEN_RISING = 10, 150
_GOLDEN = 0.618034
_IMITATION_RATE = 0.003
# Imitation at less than this share of its rate is skipped.
_FAINTEST = 0.001


class Search(NamedTuple):
    roles: Roles
    progress: Progress
    scout: Params
    scout_learner: LearnerState
    novelty: NoveltyState
    bars: jax.Array
    lessons: Lessons
    imitation: AdamState

    def _stored_as(self) -> dict[str, Any]:
        return {
            "roles": self.roles,
            "progress": self.progress,
            "scout": {"weights": self.scout, "learner": self.scout_learner},
            "novelty": self.novelty,
            "bars": self.bars,
            "lessons": self.lessons,
            "imitation": self.imitation,
        }


class Optimistic(Ppo):
    def _improve(
        self, state: State, trajectory: Trajectory, budget: jax.Array
    ) -> tuple[State, Metrics]:
        remaining = jnp.maximum(1 - state.update / budget, 0)
        notes: Scouting = trajectory.notes
        trajectory, start = trajectory._replace(notes=None), state
        keys = jax.random.split(jax.random.fold_in(Keys.of(state).shuffle, _SEARCH_STREAM), 4)
        scout = self._as_scout(state)._replace(key=keys[0])

        own = trajectory._replace(idle=notes.steps | ~trajectory.real)
        state, own, values, metrics = self._appraise(state, own, remaining)
        theirs = notes.trajectory._replace(idle=~notes.steps | ~trajectory.real, rewards=own.rewards)
        trajectory = trajectory._replace(rewards=own.rewards)
        foreseen = self._scout.foresee(scout, theirs)

        search: Search = state.learner.search
        ratio = usable(start.weights.value_unit) / usable(state.weights.value_unit)
        search = search._replace(bars=ratio * search.bars, lessons=search.lessons.rescaled(ratio))
        of_task = jax.tree.map(lambda heads: heads.mean(axis=-1), Along(*(v.heads for v in values)))
        of_player = jax.tree.map(functools.partial(jnp.where, notes.steps), foreseen[1], of_task)
        returns = returns_of(trajectory, of_player, self.config.gamma)
        luck = flat(returns - of_task.before).max(where=flat(own.real), initial=0.0)
        carried, to_beat = bars(search.bars, trajectory, of_task.before, self.config.gamma)
        sizes = jnp.where(theirs.real, jnp.maximum(returns - to_beat - luck, 0), 0.0)
        if self.config.scale_values:  # Until a reward is seen, values are the networks' errors.
            sizes *= state.weights.value_unit > 0
        lessons = jax.lax.cond(
            flat(sizes).max() > _FAINTEST,
            lambda old: old.add(keys[1], trajectory, sizes, sizes + of_task.before + luck),
            lambda old: old,
            search.lessons,
        )

        known, novelty = self._novelty.along(
            keys[2], search.novelty, trajectory, notes.trajectory.notes, self._seen(state), state.update
        )
        if K.get("spread"):
            novelty = values.following.heads.std(axis=-1) * (novelty > 0)
        scout = self._scout.learn(scout, theirs, foreseen, novelty, sizes)
        progress = search.progress.after(trajectory.outcomes, state.update)
        search = search._replace(
            roles=Roles(notes.next, self._wanted(progress, state.update + 1, budget)),
            progress=progress,
            scout=scout.weights.params,
            scout_learner=scout.learner,
            novelty=known,
            bars=carried,
            lessons=lessons,
        )
        state = state._replace(learner=state.learner._replace(search=search))
        state, loss_metrics = self._fit(state, own, values, remaining)
        state, strength = self._imitate(keys[3], state, luck, remaining)
        done = theirs.terminated | theirs.truncated
        scouts=theirs.real
        return state, metrics | loss_metrics | {
            "last_return": flat(trajectory.outcomes.last_returns).mean(where=~flat(notes.steps)),
            "bonus": flat(novelty).mean(),
            "bonus_gate": flat(notes.steps).mean(dtype=jnp.float32),
            "imitation": strength,
            "x_best": flat(notes.trajectory.rewards).max(where=flat(scouts), initial=-9.),
            "x_mean": flat(notes.trajectory.rewards).sum(where=flat(scouts)) / jnp.maximum(flat(done & scouts).sum(),1),
        }

    def targets(self, trajectory: Trajectory, values: Along) -> Samples:
        """A minibatch falls back on a scout's step only where it has no other."""
        own = jnp.float32(trajectory.real)
        return super().targets(trajectory, values)._replace(policy_weights=own, value_weights=own)

    def _imitate(
        self, key: jax.Array, state: State, luck: jax.Array, remaining: jax.Array
    ) -> tuple[State, jax.Array]:
        weights, search = state.weights, state.learner.search
        imitation, lessons = Imitation(self._model, self._plan), search.lessons
        due = jax.lax.cond(
            lessons.sizes.max() > _FAINTEST,
            lambda: lessons.due(imitation.values(weights, lessons.steps), luck),
            lambda: jnp.zeros_like(lessons.sizes),
        )
        strength = jnp.minimum(due.max() / (1 + luck), 1) * (self.config.learning_rate > 0) * K.get("iw", 1)
        rate = strength * K.get("ilr", _IMITATION_RATE) * (remaining if self.config.anneal_learning_rate else 1)
        optimizer = Optimizer(rate, self.config.adam_eps, self.config.max_grad_norm)
        params, adam = jax.lax.cond(
            strength > _FAINTEST,
            lambda: imitation.learn(key, optimizer, weights, search.imitation, lessons.steps, due),
            lambda: (weights.params, search.imitation),
        )
        search = search._replace(lessons=lessons.worn(due), imitation=adam)
        learner = state.learner._replace(search=search)
        return state._replace(weights=weights._replace(params=params), learner=learner), strength

    def _init_learner(self, weights: Weights, key: jax.Array) -> LearnerState:
        scout_key, novelty_key = jax.random.split(jax.random.fold_in(key, _SEARCH_STREAM))
        scout, progress = self._scout.init_weights(scout_key), Progress.start()
        first = self._wanted(progress, jnp.int32(0), 1)
        search = Search(
            Roles(first, first),
            progress,
            scout.params,
            self._scout._init_learner(scout, scout_key),
            self._novelty.init(novelty_key),
            jnp.full(self.config.num_envs, NO_BAR, jnp.float32),
            Lessons.start(self._blank_step(weights)),
            adam_init(imitated(weights.params)),
        )
        return super()._init_learner(weights, key)._replace(search=search)

    def _blank_step(self, weights: Weights) -> Steps:
        spaces = self.spaces
        outputs = jnp.zeros((1, spaces.actions.size), jnp.float32)
        return Steps(
            jnp.zeros((1, spaces.features), "u1" if spaces.bytes_kept else "f4"),
            self.initial_memory(1),
            outputs == 0 if spaces.masked else None,
            spaces.actions.sample(weights.params.distribution, outputs, outputs),
        )

    def _wanted(self, progress: Progress, update: jax.Array, budget: ArrayLike) -> jax.Array:
        """The copies whose next episodes scouts are to play."""
        config = self.config
        is_stuck = progress.is_stuck(update, config.optimism_patience)
        even = jnp.where(is_stuck | (config.optimism_gate == "open"), _EVEN_WHEN_STUCK, _EVEN_WHEN_RISING)
        share = config.optimism / (config.optimism + even) * (update < config.optimism_until * budget)
        # Dithered, so that even one copy scouts for its share of the time.
        return jnp.arange(config.num_envs) + (_GOLDEN * update + 0.5) % 1 < share * config.num_envs

    def _as_scout(self, state: State) -> State:
        search = state.learner.search
        return state._replace(
            weights=Weights(search.scout, (), state.weights.observation_moments),
            episodes=state.episodes._replace(memory=None),
            learner=search.scout_learner,
        )

    def _seen(self, state: State) -> jax.Array:
        return standardise(state.weights.observation_moments, state.observations)

    @property
    def _collector(self) -> Team:
        def note(state: State, observations: jax.Array) -> jax.Array:
            seen = self._seen(state._replace(observations=observations))
            return self._novelty.cells(state.learner.search.novelty, seen)

        return Team(
            self.config,
            self._model,
            self._plan,
            scout=self._scout._collector,
            as_scout=self._as_scout,
            roles=lambda state: state.learner.search.roles,
            note=note,
        )

    @functools.cached_property
    def _scout(self) -> Scout:
        return Scout.of(self)

    @property
    def _novelty(self) -> Novelty:
        return Novelty(self.config, self._model, self._plan)

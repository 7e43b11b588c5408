"""DQN (Mnih et al., 2015) on an ensemble whose members each back up their own values.

Each is a network plus a frozen random prior (Osband et al., 2018). The first members follow the
Double-Q epistemic Bellman operator, which does not overestimate, and their mean is the policy. The
explorers follow the plain operator. Its maximum turns uncertainty far ahead into optimism here,
which is what explores deeply. In training, one member acts greedily for each episode.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import definer
from ecppo.agents.dqn.settings import DqnSettings
from ecppo.agents.export import plain_encoder, scaled_stack
from ecppo.agents.off_policy.agent import OffPolicy, Weights
from ecppo.agents.plain import PlainPolicy
from ecppo.core.distributions import Categorical
from ecppo.core.noise import normal_like
from ecppo.core.ring import Ring
from ecppo.errors import UsageError
from ecppo.kernels import replay as kernel
from ecppo.kernels.adam import AdamState, adam_init
from ecppo.kernels.named import float_scalars
from ecppo.kernels.perceptron import Layers
from ecppo.kernels.replay import Trained
from ecppo.learning.model import masked
from ecppo.learning.outliers import LARGEST_REWARD
from ecppo.learning.replay import Backup
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Moment, Transitions
from ecppo.networks.convolutional import Convolutional
from ecppo.networks.perceptron import Perceptron
from ecppo.networks.torso import Torso

_PRIOR_HIDDEN, _PRIOR_BIAS = (32, 32), 0.1
# One pair of explorers gets a new prior each time that the data has grown by this factor.
_PRIOR_GROWTH = 2.0
# An explorer's target is at most so many units above the Double-Q members' mean target.
_CEILING = 5.0
# In an episode that goes on and on, another member takes over after so many steps.
_LONGEST_TURN = 1000
# The explorers' share of the episodes falls once they earn about `_DEAR` units less in each.
_LEAST_SHARE, _MOST_SHARE, _DEAR, _SCORE_DECAY = 0.1, 0.8, 0.5, 0.9


class Params(NamedTuple):
    members: Layers
    torso: Any


class Networks(NamedTuple):
    params: Params
    priors: Layers

    def of_members(self, index: Any) -> "Networks":
        members, priors = jax.tree.map(lambda x: x[index], (self.params.members, self.priors))
        return Networks(self.params._replace(members=members), priors)


class Training(NamedTuple):
    adam: AdamState
    target: Params
    scores: jax.Array
    """Its rows are decaying sums of rewards and turns, of Double-Q members and of explorers."""


class Minibatch(NamedTuple):
    rows: jax.Array
    actions: jax.Array
    weights: jax.Array
    double: Backup
    plain: Backup


class Turn(NamedTuple):
    """This is the member that acts in each environment, and its steps so far."""

    member: jax.Array
    steps: jax.Array


class Dqn(OffPolicy):
    Settings = DqnSettings
    config: DqnSettings

    def _targets(self, next_values: Any, batch: Minibatch, unit_ratio: jax.Array) -> jax.Array:
        """Back up each member, by `next_values(rows)`: all target networks' values and the mask."""
        count, (double, plain) = self.config.ensemble_size, (batch.double, batch.plain)
        values, mask = next_values(double.next_rows)
        greedy_of_next_member = jnp.roll(masked(values[:count], mask).argmax(axis=-1), -1, axis=0)
        unbiased = double.returns + double.discounts * _at(values[:count], greedy_of_next_member)
        values, mask = next_values(plain.next_rows)
        own_greedy = masked(values[count:], mask).argmax(axis=-1)
        optimistic = plain.returns + plain.discounts * _at(values[count:], own_greedy)
        # Without a ceiling, overestimation feeds on itself wherever states recur.
        ceiling = unit_ratio * unbiased.mean(axis=0) + _CEILING
        return jnp.concatenate([unbiased, jnp.minimum(optimistic, ceiling)])

    def _gradient_step(
        self,
        weights: Weights,
        replay: Ring,
        learning_rate: jax.Array,
        trained: Trained,
        batch: Minibatch,
    ) -> tuple[Trained, jax.Array]:
        def q_values(params: Params, rows: jax.Array) -> jax.Array:
            networks = weights.networks._replace(params=params)
            return self._q_values(networks, self._inputs_at(weights, replay, rows))

        def next_values(rows: jax.Array) -> tuple[jax.Array, Any]:
            masks = replay.rows.mask
            return q_values(trained.target, rows), None if masks is None else masks[rows]

        targets = self._targets(next_values, batch, jnp.divide(*self._units(weights)))

        def summed_loss(params: Params) -> tuple[jax.Array, jax.Array]:
            errors = _at(q_values(params, batch.rows), batch.actions[None]) - targets
            losses = (0.5 * batch.weights * errors**2).mean(axis=-1)
            return losses.sum(), losses

        gradients, losses = jax.grad(summed_loss, has_aux=True)(trained.params)
        members = trained.target.members
        trained = self._descend(trained, gradients, learning_rate, self.config.polyak)
        polyak = self._by_member(self.config.polyak, self.config.explorer_polyak)
        members = jax.tree.map(
            jax.vmap(lambda old, new, share: old + share * (new - old)),
            members,
            trained.params.members,
            jax.tree.map(lambda _: polyak, members),
        )
        return trained._replace(target=trained.target._replace(members=members)), losses

    def _gradient_steps(
        self,
        weights: Weights,
        training: Training,
        replay: Ring,
        key: jax.Array,
        learning_rate: jax.Array,
    ) -> tuple[Networks, Training, Metrics]:
        draw_key, prior_key = jax.random.split(key)
        config, rows = self.config, self._draw(replay, draw_key)
        weights = self._with_fresh_priors(
            weights, self._inputs_at(weights, replay, rows[0]), prior_key
        )
        (unit, explorer_unit), limit = self._units(weights), weights.return_scale.reward_limit
        batches = Minibatch(
            rows,
            replay.rows.action[rows],
            jnp.float32(replay.rows.is_transition[rows]),
            self._backup(replay, rows, config.n_step, unit, limit),
            self._backup(replay, rows, 1, explorer_unit, jnp.maximum(limit, LARGEST_REWARD)),
        )
        trained = Trained(weights.networks.params, training.adam, training.target)
        if self.plan.native("update"):
            trained, losses = self._on_the_kernel(weights, replay, learning_rate, trained, batches)
        else:
            step = functools.partial(self._gradient_step, weights, replay, learning_rate)
            trained, losses = jax.lax.scan(step, trained, batches)
        networks = weights.networks._replace(params=trained.params)
        loss = losses[..., : config.ensemble_size].mean() + 0 * losses.mean()
        return (
            networks,
            training._replace(adam=trained.adam, target=trained.target),
            {"value_loss": loss},
        )

    def _on_the_kernel(
        self,
        weights: Weights,
        replay: Ring,
        learning_rate: jax.Array,
        trained: Trained,
        batches: Minibatch,
    ) -> tuple[Trained, jax.Array]:
        """Do what a scan of `_gradient_step` does."""
        config = self.config
        inputs = {"rows": batches.rows, "actions": batches.actions, "weights": batches.weights}
        for name, polyak in (("double", config.polyak), ("plain", config.explorer_polyak)):
            backup = getattr(batches, name)._asdict() | float_scalars(polyak=polyak)
            inputs |= {f"{name}/{part}": array for part, array in backup.items()}
        inputs |= kernel.frozen("priors", weights.networks.priors, config.activation)
        inputs |= {"double_members": jnp.int32(config.ensemble_size)}
        inputs |= {"masks": replay.rows.mask} if self._keeps_masks else {}
        inputs |= float_scalars(
            learning_rate=learning_rate,
            unit_ratio=jnp.divide(*self._units(weights)),
            margin=_CEILING,
        )
        (params, (count, mean, variance), target) = trained
        members = Trained(
            params.members, AdamState(count, mean.members, variance.members), target.members
        )
        updated, results = kernel.gradient_steps(
            kernel.DQN,
            self._kernel_observations(weights, replay),
            {"members": members},
            config.activation,
            inputs,
            {},
            {"losses": (self._members,)},
        )
        return jax.tree.unflatten(jax.tree.structure(trained), jax.tree.leaves(updated)), results[
            "losses"
        ]

    def _kernel_obstacle(self) -> str | None:
        """If you edit `_targets` or `_gradient_step` in the source, return a reason here."""
        if definer(type(self), "_targets", "_gradient_step") is not Dqn:
            return "the agent has a gradient step of its own"
        return "the members share an encoder" if self._torso else None

    def _with_fresh_priors(self, weights: Weights, inputs: jax.Array, key: jax.Array) -> Weights:
        """Redraw the prior of one pair of explorers, if that is due.

        The operator redraws its noise too. With fixed priors, an untried action on which all happen
        to be near 0 is never tried. A new prior, and any during the random steps, is standardised
        over the `inputs`.
        """
        config, (params, (*hidden, last)) = self.config, weights.networks
        steps, first = weights.return_scale.weight, max(config.random_steps, config.batch_size)
        growth = jnp.maximum(jnp.stack([steps - config.batch_size, steps]) / first, 1)
        before, now = jnp.floor(jnp.log(growth) / jnp.log(_PRIOR_GROWTH))
        pairs = (np.arange(self._members) - config.ensemble_size) // 2
        is_due = (now > before) & (pairs == now % max(pairs.max() + 1, 1))
        last = _where(is_due, self._antithetic([normal_like(key, last)])[0], last)

        outputs = self._prior.apply([*hidden, last], self._features(params, inputs))
        # Where all observations are alike, the outputs' size stands in for their deviation. Once
        # they are centred only rounding is left, so their size without the bias counts too.
        floor = 0.01 * outputs**2 + 1e-4 * (outputs - last["bias"][:, None]) ** 2
        size = jnp.sqrt(jnp.maximum(outputs.var(axis=1), floor.mean(axis=1)).mean(-1))
        centred = last | {"bias": last["bias"] - outputs.mean(axis=1)}
        wanted = self._by_member(config.prior_scale, config.explorer_prior_scale)
        last = _where(
            (is_due | (steps <= first)) & (size > 0), _times(centred, wanted / size), last
        )
        return weights._replace(networks=Networks(params, [*hidden, last]))

    def _units(self, weights: Weights) -> tuple[jax.Array, jax.Array]:
        """Return the unit of the Double-Q members' values, and that of the explorers'.

        Theirs is at least 1, or small costs would drown their priors before any reward is found.
        """
        return weights.return_scale.unit, jnp.maximum(weights.return_scale.unit, 1)

    def learn(
        self, state: State, transitions: Transitions, budget: jax.Array
    ) -> tuple[State, Metrics]:
        state, metrics = super().learn(state, transitions, budget)
        turn, training = transitions.extras, state.learner.training
        if turn is None:  # No member of ours played these.
            return state, metrics
        explores = turn.member >= self.config.ensemble_size
        played = jnp.stack([~explores, explores]) & (
            True if transitions.idle is None else ~transitions.idle
        )
        limit = jnp.maximum(state.weights.return_scale.reward_limit, LARGEST_REWARD)
        gains = jnp.stack([jnp.clip(transitions.rewards, -limit, limit), turn.steps == 1])
        gains = jnp.einsum("ktn,gtn->kg", jnp.float32(gains), jnp.float32(played))
        scores = _SCORE_DECAY ** gains[1] * training.scores + gains
        learner = state.learner._replace(training=training._replace(scores=scores))
        return state._replace(learner=learner), metrics | {
            "explorer_share": explores.mean(dtype=jnp.float32)
        }

    def _explorer_share(self, state: State) -> jax.Array:
        """Give the explorers most episodes while that costs next to nothing, and else a few."""
        rewards, turns = state.learner.training.scores
        of_double, of_explorers = rewards / jnp.maximum(turns, 1)
        cost = jnp.maximum(of_double - of_explorers, 0) / self._units(state.weights)[1]
        return _LEAST_SHARE + (_MOST_SHARE - _LEAST_SHARE) * jnp.exp(-cost / _DEAR)

    def begin_rollout(self, state: State, carry: Any) -> Turn:
        zeros = jnp.zeros(self.config.num_envs, jnp.int32)
        return Turn(zeros, zeros) if carry is None else carry

    def explore(self, state: State, carry: Turn, moment: Moment) -> tuple[jax.Array, Any, Turn]:
        """Sample a member for each episode, as Thompson sampling does, and follow it."""
        member_key, action_key = jax.random.split(moment.key)
        changes, count = moment.is_first | (carry.steps >= _LONGEST_TURN), len(carry.member)
        share = self._explorer_share(state)
        chances = self._by_member(
            (1 - share) / self.config.ensemble_size, share / max(self.config.explorers, 1)
        )
        drawn = jnp.int32(jax.random.categorical(member_key, jnp.log(chances), shape=(count,)))
        turn = Turn(jnp.where(changes, drawn, carry.member), jnp.where(changes, 0, carry.steps) + 1)
        inputs = self.network_inputs(state.weights, moment.observations)
        networks, members = state.learner.networks, turn.member
        if count == 1:  # The other members need not be computed.
            networks, members = networks.of_members(members), jnp.zeros_like(members)
        values = self._q_values(networks, inputs, native=False)[members, jnp.arange(count)]
        values = jnp.where(
            self._is_random(state, moment), self._actions.noise(action_key, (count,)), values
        )
        return self._greedy(values, moment.mask), turn, turn

    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        return self._greedy(self._policy_values(weights, observations).mean(axis=0), mask), None

    def masked_values(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any
    ) -> tuple[jax.Array, jax.Array]:
        draws = masked(self._policy_values(weights, observations), mask).max(axis=-1).T
        return draws.mean(axis=-1), draws

    def values(
        self, weights: Any, memory: Any, observations: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return self.masked_values(weights, memory, observations, None)

    def log_prob(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, actions: jax.Array
    ) -> jax.Array:
        greedy = self.act(weights, memory, observations, mask, None)[0]
        return jnp.where((actions == greedy).reshape(len(actions), -1).all(axis=-1), 0.0, -jnp.inf)

    def export(self, weights: Weights, *, with_value: bool) -> PlainPolicy:
        (members, torso), priors = weights.networks.of_members(slice(self.config.ensemble_size))
        heads = [scaled_stack(stack, weights.return_scale.unit) for stack in (members, priors)]
        encoder = plain_encoder(self._torso, torso)
        shift, scale, limit = map(np.asarray, self._affine(weights))
        return PlainPolicy(
            shift, scale, limit, encoder, None, self.config.activation, None, heads, [], with_value
        )

    def _init_networks(self, key: jax.Array) -> Networks:
        member_key, torso_key, prior_key, bias_key = jax.random.split(key, 4)
        priors = self._prior.init(prior_key, self._members)
        priors = [
            layer | {"bias": _PRIOR_BIAS * noise["bias"]}
            for layer, noise in zip(priors, normal_like(bias_key, priors), strict=True)
        ]
        torso = self._torso and self._torso.init(torso_key)
        members = self._member.init(member_key, self._members)
        return Networks(Params(self._antithetic(members), torso), self._antithetic(priors))

    def _antithetic(self, layers: Layers) -> Layers:
        """Make every second explorer the negative of the one before.

        Were they independent, all would rate some untried action low, and never try it.
        """
        numbers = np.arange(self._members)
        is_mirror = (numbers > self.config.ensemble_size) & (
            (numbers - self.config.ensemble_size) % 2 == 1
        )
        *hidden, last = jax.tree.map(lambda array: array[numbers - is_mirror], layers)
        return [*hidden, _times(last, jnp.where(is_mirror, -1.0, 1.0))]

    def _init_training(self, networks: Networks) -> Training:
        return Training(adam_init(networks.params), networks.params, jnp.zeros((2, 2), jnp.float32))

    def _features(self, params: Params, inputs: jax.Array, *, native: bool = True) -> jax.Array:
        if self._torso is None:
            return inputs
        return self._torso.encode(
            params.torso, inputs, native=native and self.plan.native("network")
        )

    def _q_values(self, networks: Networks, inputs: jax.Array, *, native: bool = True) -> jax.Array:
        """Return every member's values in its own unit, [members, B, actions]."""
        features = self._features(networks.params, inputs, native=native)
        seen = (features, jax.lax.stop_gradient(features))
        own, frozen = map(self._batch, seen) if native else seen
        return self._member.apply(networks.params.members, own) + self._prior.apply(
            networks.priors, frozen
        )

    def _policy_values(self, weights: Weights, observations: jax.Array) -> jax.Array:
        """Return the Double-Q members' values in the reward's units."""
        networks = weights.networks.of_members(slice(self.config.ensemble_size))
        return weights.return_scale.unit * self._q_values(
            networks, self.network_inputs(weights, observations)
        )

    def _greedy(self, values: jax.Array, mask: Any) -> jax.Array:
        return self._actions.to_env(jnp.int32(masked(values, mask).argmax(axis=-1)))

    def _by_member(self, of_double: Any, of_explorer: Any) -> jax.Array:
        return jnp.where(
            jnp.arange(self._members) < self.config.ensemble_size, of_double, of_explorer
        )

    @property
    def _members(self) -> int:
        return self.config.ensemble_size + self.config.explorers

    @functools.cached_property
    def _torso(self) -> Torso | None:
        if self.config.network is None:
            return None
        return Torso(self.spaces.features, Convolutional(self.spaces, self.config.layer_norm), 0)

    @property
    def _member(self) -> Perceptron:
        widths = self._width, *self.config.hidden, self._actions.size
        return Perceptron(widths, self.config.activation, 0.1, self.config.layer_norm)

    @property
    def _prior(self) -> Perceptron:
        return Perceptron((self._width, *_PRIOR_HIDDEN, self._actions.size), self.config.activation)

    @property
    def _width(self) -> int:
        return self._torso.outputs if self._torso else self.spaces.features

    @property
    def _actions(self) -> Categorical:
        if not isinstance(actions := self.spaces.actions, Categorical):
            raise UsageError(
                "dqn needs one discrete action. Use agent sac for continuous ones, and ensemble "
                "for several discrete ones at once."
            )
        return actions


def _at(values: jax.Array, actions: jax.Array) -> jax.Array:
    """Pick one of each row's values. The gradient of a gather would be a slow scatter."""
    return jnp.where(actions[..., None] == jnp.arange(values.shape[-1]), values, 0.0).sum(axis=-1)


def _times(layer: dict[str, jax.Array], factors: jax.Array) -> dict[str, jax.Array]:
    """Multiply each member's outputs by its factor."""
    return {name: jax.vmap(jnp.multiply)(array, factors) for name, array in layer.items()}


def _where(members: jax.Array, new: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jax.vmap(jnp.where), members), new, old)

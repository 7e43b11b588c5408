"""PPO behind the Agent interface. A critic and a φ make it Ensemble- or Laplace-ECPPO."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.assembly import build_model, build_network, build_schedule
from ecppo.agents.base import Agent, Estimates, Feedforward, Metrics, State
from ecppo.agents.episodes import episode_metrics, info_metrics
from ecppo.agents.optimism.search import SEARCH_METRICS, Search, SearchState
from ecppo.agents.ppo import footprint
from ecppo.agents.ppo.advice import no_signal_warning, saturation_warning
from ecppo.agents.ppo.checks import check_parts
from ecppo.agents.ppo.loss import LOSS_METRICS
from ecppo.agents.ppo.model import Model, Weights, standardise
from ecppo.agents.ppo.optimise import Trainer
from ecppo.agents.ppo.optimizers import Optimizer, OptimizerState
from ecppo.agents.ppo.rollout import (
    Collector,
    Rollout,
    every_row,
    observe,
    start_episodes,
    store_capacity,
)
from ecppo.agents.ppo.samples import explained_variance, make_samples
from ecppo.agents.ppo.value_unit import grown_unit, in_new_unit, usable
from ecppo.config.settings import Config
from ecppo.core.clipping import SigmoidSchedule
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.kernels.backend import Choice, choose, choose_network
from ecppo.kernels.rows import Batch

# Folded into a key, so that optimism leaves PPO's own random numbers as they are.
_SEARCH_STREAM = 2**31


class Learner(NamedTuple):
    optimizer: OptimizerState
    search: SearchState | None

    def stored_as(self) -> dict[str, Any]:
        return self.optimizer.stored_as() | {"search": self.search}


class Ppo(Agent):
    must_be_finite = ("last_return", "policy_loss", "value_loss")

    @classmethod
    def metric_names(cls, config: Config) -> tuple[str, ...]:
        always = "episode_return", "last_return", *LOSS_METRICS, "explained_variance", "episodes"
        early_stops = () if config.target_kl is None else ("optimizer_steps",)
        search = () if config.optimism is None else SEARCH_METRICS
        return *always, *search, *early_stops, *info_metrics(config)

    @functools.cached_property
    def model(self) -> Model:
        return build_model(self.config, self.parts, self.spaces)

    def init_weights(self, key: jax.Array) -> Weights:
        return self.model.init(key)

    def init(self, env: Environment, key: jax.Array) -> State:
        model_key, env_key, key = jax.random.split(key, 3)
        weights = self.model.init(model_key)
        env_state, observations, mask = env.reset(jax.random.split(env_key, self.config.num_envs))
        moments = observe(weights.observation_moments, observations)
        search = self._search()
        learner = Learner(
            self._optimizer(self.config).init(weights.params),
            None if search is None else search.init(jax.random.fold_in(key, _SEARCH_STREAM)),
        )
        return State(
            weights=weights._replace(observation_moments=moments),
            env=env_state,
            observations=observations,
            episodes=start_episodes(self.model, self.config.num_envs, mask),
            learner=learner,
            key=key,
            update=jnp.int32(0),
        )

    def update(self, env: Environment, state: State, budget: jax.Array) -> tuple[State, Metrics]:
        """Collect a rollout, value it once, and train on it for all epochs."""
        config, model, actions = self.config, self.model, self.spaces.actions
        remaining = jnp.maximum(1 - state.update / budget, 0)
        key, critic_key, rollout_key, shuffle_key = jax.random.split(state.key, 4)
        old_unit = state.weights.value_unit
        state, rollout = self._collect(env, (critic_key, rollout_key), state, remaining)

        weights, steps = state.weights, rollout.steps
        values = model.values(weights, every_row(config, rollout))
        values = in_new_unit(values, old_unit, weights.value_unit)
        log_probs, _ = actions.log_prob_and_entropy(
            weights.params.distribution, steps.outputs, steps.actions
        )
        samples = make_samples(config, steps, log_probs, values)
        metrics = episode_metrics(steps.outcomes)
        metrics["explained_variance"] = explained_variance(steps, samples, values)

        (optimizer_state, found), searching = state.learner, None
        if (search := self._search()) is not None:
            running = state.episodes.returns.running
            found, searching = search.watch(found, rollout, running, 1 - remaining)
            search_key = jax.random.fold_in(shuffle_key, _SEARCH_STREAM)
            found, samples, bonus_metrics = search.steer(
                search_key, found, searching, rollout, values, samples
            )
            metrics |= bonus_metrics

        (weights, optimizer_state), loss_metrics = self._trainer(remaining, searching).optimise(
            shuffle_key, (weights, optimizer_state), rollout, samples
        )
        params = weights.params._replace(distribution=actions.project(weights.params.distribution))
        state = state._replace(
            weights=weights._replace(params=params),
            learner=Learner(optimizer_state, found),
            key=key,
            update=state.update + 1,
        )
        return state, metrics | loss_metrics

    def restart_episodes(self, state: State, observations: jax.Array, mask: Any) -> State:
        episodes = start_episodes(self.model, len(observations), mask)._replace(
            returns=state.episodes.returns.restarted(), return_moments=state.episodes.return_moments
        )
        return state._replace(observations=observations, episodes=episodes)

    def initial_memory(self, count: int) -> jax.Array | None:
        return self.model.initial_memory(count)

    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        batch, memory = self._perceive(weights, memory, observations)
        outputs, actions = (
            self.model.policy_outputs(weights.params, batch, mask),
            self.spaces.actions,
        )
        noise = jnp.zeros_like(outputs) if key is None else actions.noise(key, (len(outputs),))
        return actions.to_env(actions.sample(weights.params.distribution, outputs, noise)), memory

    def values(self, weights: Weights, memory: Any, observations: jax.Array) -> Estimates:
        values = self.model.values(weights, self._perceive(weights, memory, observations)[0])
        unit = usable(weights.value_unit)
        return Estimates(unit * values.heads.mean(axis=0), unit * values.samples)

    def value_unit(self, weights: Weights) -> float:
        return np.nan if self.config.normalize_rewards else 1.0

    def check(self) -> None:
        check_parts(self.config, self.parts, self.model)

    def backends(self) -> dict[str, Choice]:
        config = self.config
        widths = self.model.features, *config.hidden, self.spaces.actions.size
        objective = choose("objective", config.backend)
        network = choose_network(config.backend, store_capacity(config), widths)
        if objective.native and type(build_schedule(config, self.parts)) is not SigmoidSchedule:
            objective = Choice(False, "the kernel computes the sigmoid φ only")
        if network.native and (config.network is not None or config.memory is not None):
            network = Choice(False, "the kernel computes the plain built-in network only")
        return {"objective": objective, "network": network}

    def bytes_needed(self) -> dict[str, int]:
        return footprint.bytes_needed(self.config, self.model)

    def advice(self, metrics: dict[str, np.ndarray]) -> list[str]:
        # Without a signal φ is beside the point.
        warning = no_signal_warning(self.config, metrics) or saturation_warning(
            self.config, metrics
        )
        return [warning] if warning else []

    def feedforward(self, weights: Weights) -> Feedforward:
        for name in ("memory", "network"):
            if (value := getattr(self.config, name)) is not None:
                raise UsageError(
                    f"a policy with {name} {value} cannot be exported to ONNX; export it to .npz."
                )
        moments, ones = weights.observation_moments, np.ones(self.spaces.features, np.float32)
        inputs = (0 * ones, ones, np.inf * ones) if moments is None else moments.as_affine()
        layers = [(layer["kernel"][0], layer["bias"][0]) for layer in weights.params.actor]
        shift, scale, limit, layers = jax.tree.map(np.asarray, (*inputs, layers))
        return Feedforward(shift, scale, limit, layers, str(self.config.activation))

    def _collect(
        self, env: Environment, keys: tuple[jax.Array, ...], state: State, remaining: jax.Array
    ) -> tuple[State, Rollout]:
        """A rollout whose rewards are in the critic's unit."""
        critic_state = self.model.critic.before_rollout(state.weights.critic_state, keys[0])
        state = state._replace(weights=state.weights._replace(critic_state=critic_state))
        collector = Collector(self.config, env, self.model, self.backends()["network"].native)
        state, rollout = collector.collect(keys[1], state)
        weights, steps = state.weights, rollout.steps
        if weights.value_unit is None:
            return state, rollout
        assert steps.discounted_returns is not None and self.config.learning_rate is not None
        unit = grown_unit(weights.value_unit, steps.discounted_returns, remaining)
        # A critic that does not learn could never catch up with a new unit.
        unit = jnp.where(self.config.learning_rate > 0, unit, weights.value_unit)
        return (
            state._replace(weights=weights._replace(value_unit=unit)),
            rollout._replace(steps=steps._replace(rewards=steps.rewards / usable(unit))),
        )

    def _perceive(
        self, weights: Weights, memory: Any, observations: jax.Array
    ) -> tuple[Batch, Any]:
        inputs = standardise(weights.observation_moments, observations)
        features, memory = self.model.perceive(weights.params, memory, inputs)
        return Batch.of(features), memory

    def _search(self) -> Search | None:
        if self.config.optimism is None:
            return None
        network = build_network(self.config, self.parts, self.spaces, outputs=1, last_gain=0.01)
        return Search(self.config, network, self.backends()["network"].native)

    def _trainer(self, remaining: jax.Array, searching: jax.Array | None) -> Trainer:
        """For an update before which the share `remaining` of the budget is left."""
        config, choices = self.config, self.backends()
        now: dict[str, Any] = {"backend": "native" if choices["objective"].native else "reference"}
        assert config.learning_rate is not None
        if config.anneal_learning_rate:
            now["learning_rate"] = jnp.float32(config.learning_rate * remaining)
        if (final := config.final_entropy_weight) is not None:
            now["entropy_weight"] = final + (config.entropy_weight - final) * remaining
        if searching is not None:
            usual = now.get("entropy_weight", config.entropy_weight)
            now["entropy_weight"] = usual + searching * config.optimism_entropy
        config = dataclasses.replace(config, **now)
        schedule = build_schedule(config, self.parts)
        native = choices["network"].native
        return Trainer(config, self.model, schedule, self._optimizer(config), native)

    def _optimizer(self, config: Config) -> Optimizer:
        return Optimizer(config, self.parts.get(config, "optimizer"))

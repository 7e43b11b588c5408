"""An agent that shares nothing with PPO but the interface: no gradient, no critic, its own metrics.

It perturbs a linear policy, and keeps the change if the rollout earned more than the best so far.
Its memory is a running mean of the observations.
"""

import jax
import jax.numpy as jnp

from ecppo.agents.base import Agent, Estimates, State
from ecppo.agents.episodes import EPISODE_METRICS, Returns, episode_metrics
from ecppo.config.presets import AgentPreset

PRESET = AgentPreset({}, "hill_climber:HillClimber")


class HillClimber(Agent):
    @classmethod
    def metric_names(cls, config):
        return "kept", *EPISODE_METRICS

    def init_weights(self, key):
        return {"matrix": jnp.zeros((self.spaces.features, self.spaces.actions.size))}

    def init(self, env, key):
        key, env_key = jax.random.split(key)
        count = self.config.num_envs
        env_state, observations, _ = env.reset(jax.random.split(env_key, count))
        episodes = {"returns": Returns.start(count), "memory": self.initial_memory(count)}
        weights, fewest_ends = self.init_weights(key), jnp.float32(jnp.inf)
        return State(weights, env_state, observations, episodes, fewest_ends, key, jnp.int32(0))

    def update(self, env, state, budget):
        key, noise_key, env_key = jax.random.split(state.key, 3)
        matrix = state.weights["matrix"]
        trial = {"matrix": matrix + jax.random.normal(noise_key, matrix.shape)}

        def advance(state, keys):
            actions, memory = self.act(
                trial, state.episodes["memory"], state.observations, None, None
            )
            env_state, step = env.step(keys, state.env, actions)
            returns, outcome = state.episodes["returns"].add(step)
            episodes = {"returns": returns, "memory": jnp.where(outcome.done[:, None], 0.0, memory)}
            return state._replace(
                env=env_state, observations=step.observation, episodes=episodes
            ), outcome

        keys = jax.random.split(env_key, (self.config.rollout_steps, self.config.num_envs))
        state, outcomes = jax.lax.scan(advance, state, keys)
        metrics = episode_metrics(outcomes)
        kept = metrics["episodes"] <= state.learner  # On CartPole, fewer ends are better.
        return state._replace(
            weights={"matrix": jnp.where(kept, trial["matrix"], matrix)},
            learner=jnp.minimum(state.learner, metrics["episodes"]),
            key=key,
            update=state.update + 1,
        ), metrics | {"kept": jnp.float32(kept)}

    def restart_episodes(self, state, observations, mask):
        memory = self.initial_memory(len(observations))
        episodes = {"returns": state.episodes["returns"].restarted(), "memory": memory}
        return state._replace(observations=observations, episodes=episodes)

    def initial_memory(self, count):
        return jnp.zeros((count, self.spaces.features))

    def act(self, weights, memory, observations, mask, key):
        memory = 0.1 * memory + 0.9 * observations
        return jnp.argmax(memory @ weights["matrix"], axis=-1).astype(jnp.int32), memory

    def values(self, weights, memory, observations):
        zeros = jnp.zeros(len(observations))
        return Estimates(zeros, zeros[None])

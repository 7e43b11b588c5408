"""An agent of your own that shares nothing with PPO: no gradient, no critic, its own metrics.

It perturbs a linear policy, and keeps the change if no more episodes ended than ever before, which
is what counts on CartPole. Its memory is a running mean of the observations.
"""

from typing import Any

import jax
import jax.numpy as jnp

import ecppo


class HillClimber(ecppo.Agent):
    def init_weights(self, key: jax.Array) -> dict[str, jax.Array]:
        return {"matrix": jnp.zeros((self.spaces.features, self.spaces.actions.size))}

    def initial_memory(self, count: int) -> jax.Array:
        return jnp.zeros((count, self.spaces.features))

    def act(self, weights: Any, memory: Any, observations: Any, mask: Any, key: Any) -> Any:
        memory = 0.1 * memory + 0.9 * observations
        return self.spaces.actions.to_env(jnp.argmax(memory @ weights["matrix"], axis=-1)), memory

    def init(self, env: Any, key: jax.Array) -> ecppo.State:
        count, (key, env_key) = self.config.num_envs, jax.random.split(key)
        env_state, observations, _ = env.reset(jax.random.split(env_key, count))
        return ecppo.State(
            weights=self.init_weights(key),
            env=env_state,
            observations=observations,
            episodes=(ecppo.Returns.start(count), self.initial_memory(count)),
            learner=jnp.float32(jnp.inf),  # The fewest ends in a rollout so far.
            key=key,
            update=jnp.int32(0),
        )

    def update(self, env: Any, state: ecppo.State, budget: jax.Array) -> Any:
        key, noise_key, env_key = jax.random.split(state.key, 3)
        matrix = state.weights["matrix"]
        trial = {"matrix": matrix + jax.random.normal(noise_key, matrix.shape)}

        def advance(state: ecppo.State, keys: jax.Array) -> Any:
            returns, memory = state.episodes
            actions, memory = self.act(trial, memory, state.observations, None, None)
            env_state, step = env.step(keys, state.env, actions)
            returns, outcome = returns.add(step)
            episodes = returns, jnp.where((step.terminated | step.truncated)[:, None], 0.0, memory)
            following = {"env": env_state, "observations": step.observation, "episodes": episodes}
            return state._replace(**following), outcome

        keys = jax.random.split(env_key, (self.config.rollout_steps, self.config.num_envs))
        state, outcomes = jax.lax.scan(advance, state, keys)
        metrics = outcomes.metrics()
        kept = metrics["episodes"] <= state.learner
        state = state._replace(
            weights={"matrix": jnp.where(kept, trial["matrix"], matrix)},
            learner=jnp.minimum(state.learner, metrics["episodes"]),
            key=key,
            update=state.update + 1,
        )
        return state, metrics | {"kept": kept}

    def restart_episodes(self, state: ecppo.State, observations: Any, mask: Any) -> ecppo.State:
        episodes = state.episodes[0].restarted(), self.initial_memory(len(observations))
        return state._replace(observations=observations, episodes=episodes)


if __name__ == "__main__":
    ecppo.check_agent(HillClimber)
    result = ecppo.train("CartPole-v1", agent=HillClimber, steps=500_000)
    print("return:", ecppo.evaluate(result.policy()).mean)

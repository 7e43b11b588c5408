"""Tunes a population of learning rates in one compiled program (population-based training).

After each generation the worse half takes over the better half's states, and their rates with a
random factor.
"""

from typing import Any

import jax
import jax.numpy as jnp

import ecppo

MEMBERS, GENERATIONS, UPDATES = 6, 5, 4

agent = ecppo.make("Catch-bsuite", agent="ppo", num_envs=16, anneal_learning_rate=False)


def train(state: Any, rate: jax.Array) -> tuple[Any, jax.Array]:
    def update(state: Any, _: None) -> tuple[Any, dict[str, jax.Array]]:
        return agent.update(state, learning_rate=rate)

    state, metrics = jax.lax.scan(update, state, length=UPDATES)
    return state, metrics["episode_return"][-1]


def generation(population: Any, key: jax.Array) -> tuple[Any, Any]:
    states, rates = population
    states, scores = jax.vmap(train)(states, rates)
    parents = jnp.tile(jnp.argsort(-scores)[: MEMBERS // 2], 2)
    factors = jnp.exp(jax.random.normal(key, (MEMBERS,)) * (jnp.arange(MEMBERS) >= MEMBERS // 2))
    states = jax.tree.map(lambda leaf: leaf[parents], states)
    return (states, rates[parents] * factors), (scores.max(), rates[parents[0]])


@jax.jit
def tune(key: jax.Array) -> Any:
    init_key, key = jax.random.split(key)
    states = jax.vmap(agent.init)(jax.random.split(init_key, MEMBERS))
    rates = jnp.logspace(-6, -3.5, MEMBERS)  # All far too low.
    return jax.lax.scan(generation, (states, rates), jax.random.split(key, GENERATIONS))


if __name__ == "__main__":
    (states, _), history = tune(jax.random.key(0))
    for score, rate in zip(*history, strict=True):
        print(f"best score {score:.2f}, with learning rate {rate:.1e}")
    policy = agent.policy(jax.tree.map(lambda leaf: leaf[0], states))
    print("return:", ecppo.evaluate(policy).mean)

"""Falls back on a simple rule wherever the policy says that it does not know the state.

A shop learns to order stock under a demand of 20 a day. Then the demand triples.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

import ecppo

LEAD_TIME, LARGEST_ORDER, DAYS = 3, 100.0, 100


@struct.dataclass
class State(environment.EnvState):
    stock: jax.Array
    on_order: jax.Array
    recent_demand: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    demand: float = 20.0
    max_steps_in_episode: int = DAYS


class Shop(environment.Environment):
    """A unit costs 3, sells for 5, and costs 0.1 a night in stock. Unmet demand is lost."""

    @property
    def default_params(self) -> Params:
        return Params()

    def action_space(self, params: Params) -> spaces.Box:
        return spaces.Box(0.0, LARGEST_ORDER, ())

    def reset_env(self, key: jax.Array, params: Params) -> tuple[jax.Array, State]:
        usual = jnp.float32(params.demand)
        state = State(time=0, stock=usual, on_order=jnp.full(LEAD_TIME, usual), recent_demand=usual)
        return self.get_obs(state), state

    def step_env(self, key: jax.Array, state: State, order: jax.Array, params: Params) -> tuple:
        demand = jax.random.poisson(key, params.demand)
        sold = jnp.minimum(state.stock, demand)
        profit = 5 * sold - 3 * order - 0.1 * (state.stock - sold)
        state = State(
            time=state.time + 1,
            stock=state.stock - sold + state.on_order[0],
            on_order=jnp.append(state.on_order[1:], order),
            recent_demand=0.8 * state.recent_demand + 0.2 * demand,
        )
        return self.get_obs(state), state, profit, False, {}

    def get_obs(self, state: State, params: object = None, key: object = None) -> jax.Array:
        return jnp.concatenate([state.stock[None], state.on_order, state.recent_demand[None]])


def order_up_to(observation: jax.Array) -> jax.Array:
    """The textbook rule: cover the demand until the order after this one arrives."""
    wanted = (LEAD_TIME + 2) * observation[-1]
    return jnp.clip(wanted - observation[:-1].sum(), 0, LARGEST_ORDER)


def with_fallback(policy: ecppo.Policy) -> Callable[[jax.Array], jax.Array]:
    def act(observation: jax.Array) -> jax.Array:
        is_known = policy.familiarity(observation) >= 0.01
        return jnp.where(is_known, policy.act(observation), order_up_to(observation))

    return act


def mean_profit(act: Callable[[jax.Array], jax.Array], demand: float) -> float:
    shop, params = Shop(), Params(demand=demand)

    def day(now: Any, key: jax.Array) -> Any:
        observation, state, profit, *_ = shop.step(key, now[1], act(now[0]), params)
        return (observation, state), profit

    def episode(keys: jax.Array) -> jax.Array:
        return jax.lax.scan(day, shop.reset(keys[0], params), keys)[1].sum()

    return float(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), (64, DAYS))).mean())


if __name__ == "__main__":
    policy = ecppo.train(Shop, steps=150_000).policy()
    print("policy alone:", mean_profit(policy.act, demand=60))
    print("return:", mean_profit(with_fallback(policy), demand=60))

"""Three tasks from operations, in raw units, each with a textbook rule to compare with.

The defaults were tuned on `Inventory`, and never on `Reservoir` or `ServerFarm`.
"""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    seen: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 200


class Operation(environment.Environment):
    """A task that only its time limit ends, and whose whole state is seen."""

    start: tuple[float, ...]
    levels: range
    """The settings of `rule` among which the best is sought."""

    @property
    def default_params(self) -> Params:
        return Params()

    def reset_env(self, key: jax.Array, params: Params) -> tuple[jax.Array, State]:
        seen = jnp.array(self.start, jnp.float32)
        return seen, State(time=0, seen=seen)

    def step_env(self, key: jax.Array, state: State, action: jax.Array, params: Params) -> tuple:
        seen, reward = self.advance(key, state.seen, action)
        return seen, State(time=state.time + 1, seen=seen), reward, jnp.bool_(False), {}

    def get_obs(self, state: State, params: object = None, key: object = None) -> jax.Array:
        return state.seen

    def best_rule(self, episodes: int = 1000) -> tuple[int, float]:
        """The best level of the rule, and its mean return."""

        def play(level: jax.Array, key: jax.Array) -> jax.Array:
            def step(seen: jax.Array, key: jax.Array) -> tuple:
                return self.advance(key, seen, self.rule(seen, level))

            keys = jax.random.split(key, self.default_params.max_steps_in_episode)
            return jax.lax.scan(step, jnp.array(self.start, jnp.float32), keys)[1].sum()

        keys = jax.random.split(jax.random.key(0), episodes)
        returns = jax.lax.map(
            lambda level: jax.vmap(play, (None, 0))(level, keys).mean(), jnp.array(self.levels)
        )
        return self.levels[int(returns.argmax())], float(returns.max())


def poisson(key: jax.Array, rate: jax.Array | float, most: int = 96) -> jax.Array:
    """By inversion, which is far quicker than JAX's own loop of rejections."""
    counts = jnp.arange(most, dtype=jnp.float32)
    chances = jnp.exp(counts * jnp.log(rate) - rate - jax.lax.lgamma(counts + 1))
    return jnp.sum(jnp.cumsum(chances) < jax.random.uniform(key), dtype=jnp.float32)


class Inventory(Operation):
    """Order 0 to 100 units a day, which arrive after three. Demand is Poisson(40).

    A unit sells for 10, costs 6, and costs 0.2 a night in a store that holds 1,000.
    """

    start = (200, 0, 0, 0)
    levels = range(120, 220, 5)

    def action_space(self, params: Params) -> spaces.Box:
        return spaces.Box(0.0, 100.0, (1,))

    def advance(self, key: jax.Array, seen: jax.Array, action: jax.Array) -> tuple:
        order, stock = jnp.round(action[0]), jnp.minimum(seen[0] + seen[1], 1000)
        sold = jnp.minimum(stock, poisson(key, 40.0))
        profit = 10 * sold - 6 * order - 0.2 * (stock - sold)
        return jnp.stack([stock - sold, seen[2], seen[3], order]), profit

    def rule(self, seen: jax.Array, level: jax.Array) -> jax.Array:
        """Order up to the level."""
        return jnp.clip(level - seen.sum(keepdims=True), 0, 100)


class Reservoir(Operation):
    """Release 0 to 400 megalitres a day through a turbine, from a lake that holds 20,000.

    Inflow follows a season of 100 days, and the price of power wanders about 60. Power grows with
    the lake's depth, and water that spills costs 20 a megalitre.
    """

    start = (10_000, 150, 60, 0)
    levels = range(30, 90, 5)

    def action_space(self, params: Params) -> spaces.Box:
        return spaces.Box(0.0, 400.0, (1,))

    def advance(self, key: jax.Array, seen: jax.Array, action: jax.Array) -> tuple:
        volume, inflow, price, day = seen
        released = jnp.minimum(action[0], volume)
        spilled = jnp.maximum(volume - released + inflow - 20_000, 0)
        income = price * released * jnp.sqrt(volume / 20_000) - 20 * spilled
        rain, market = jax.random.normal(key, (2,))
        usual = 150 + 100 * jnp.sin(2 * jnp.pi * day / 100)
        following = (
            volume - released + inflow - spilled,
            usual * jnp.exp(0.3 * rain),
            jnp.maximum(60 + 0.8 * (price - 60) + 12 * market, 0),
            (day + 1) % 100,
        )
        return jnp.stack(following), income

    def rule(self, seen: jax.Array, level: jax.Array) -> jax.Array:
        """Run flat out when the price is above the level, or the lake nearly full."""
        return jnp.where((seen[2:3] > level) | (seen[0] > 19_500), 400.0, 0.0)


class ServerFarm(Operation):
    """Stop two or one of 40 servers, keep them, or start one or two, which takes two steps.

    Each serves 100 requests a step and costs 30. Requests swing between 500 and 2,500 a step. One
    that is served earns 1, and one that waits costs 0.1 a step, in a queue that holds 10,000.
    """

    start = (0, 15, 0, 0, 1500, 0)
    levels = range(-2, 8)

    def action_space(self, params: Params) -> spaces.Discrete:
        return spaces.Discrete(5)

    def advance(self, key: jax.Array, seen: jax.Array, action: jax.Array) -> tuple:
        queue, running, nearly_up, booting, requests, hour = seen
        change = action - 2.0
        running = jnp.clip(running + nearly_up + jnp.minimum(change, 0), 0, 40)
        served = jnp.minimum(queue + requests, 100 * running)
        queue = jnp.minimum(queue + requests - served, 10_000)
        started = jnp.maximum(change, 0)
        profit = served - 30 * (running + booting + started) - 0.1 * queue
        usual = 1500 + 1000 * jnp.sin(2 * jnp.pi * hour / 50)
        requests = jnp.round(usual * jnp.exp(0.15 * jax.random.normal(key)))
        return jnp.stack([queue, running, booting, started, requests, (hour + 1) % 50]), profit

    def rule(self, seen: jax.Array, level: jax.Array) -> jax.Array:
        """Follow the requests and a fifth of the queue, with so many servers to spare."""
        wanted = (seen[4] + seen[0] / 5) / 100 + level
        return jnp.clip(jnp.round(wanted - seen[1:4].sum()), -2, 2) + 2


if __name__ == "__main__":
    for task in (Inventory, Reservoir, ServerFarm):
        level, mean = task().best_rule()
        print(f"{task.__name__}: the rule earns {mean:,.0f} at its best level, {level}")

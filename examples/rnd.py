"""An intrinsic reward with learned state: random network distillation (Burda et al., 2019).

A predictor is fitted to a frozen random network, and its error marks what is new. Both are
`ecppo.Perceptron`s, so they run on the kernel.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

import ecppo


def network(inputs: int) -> ecppo.Perceptron:
    return ecppo.Perceptron((inputs, 64, 16))


class Rnd(ecppo.IntrinsicReward):
    def __init__(self, scale: float = 0.01, rate: float = 0.01, minibatches: int = 4) -> None:
        self.scale, self.optimizer, self.minibatches = scale, optax.adam(rate), minibatches

    def init(self, sizes: Any, key: jax.Array) -> Any:
        target, predictor = map(network(sizes.observation).init, jax.random.split(key))
        return {"target": target, "predictor": predictor, "adam": self.optimizer.init(predictor)}

    def update(self, state: Any, trajectory: Any, key: jax.Array) -> Any:
        reached = trajectory.next_observations.ravel()
        apply = network(reached.width).apply
        targets = apply(state["target"], reached)[0]

        def errors(predictor: Any, steps: Any) -> jax.Array:
            return jnp.mean((apply(predictor, reached[steps])[0] - targets[steps]) ** 2, axis=-1)

        def descend(state: Any, steps: jax.Array) -> Any:
            gradients = jax.grad(lambda weights: errors(weights, steps).mean())(state["predictor"])
            changes, adam = self.optimizer.update(gradients, state["adam"])
            predictor = optax.apply_updates(state["predictor"], changes)
            return state | {"predictor": predictor, "adam": adam}, None

        novelty = jnp.sqrt(errors(state["predictor"], slice(None)))
        sample = jax.random.randint(key, (self.minibatches, 512), 0, len(reached))
        state, _ = jax.lax.scan(descend, state, sample)
        # Centred, so that staying alive is no reward in itself.
        rewards = self.scale * (novelty / (novelty.mean() + 1e-8) - 1)
        return state, rewards.reshape(trajectory.rewards.shape), {"novelty": novelty.mean()}


if __name__ == "__main__":
    task = {"env_args": {"size": 14}, "steps": 500_000}
    result = ecppo.train("DeepSea-bsuite", agent="ppo", intrinsic_reward=Rnd(), **task)
    print("return:", ecppo.evaluate(result.policy(), greedy=True).mean)

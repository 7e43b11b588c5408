"""Your own flax network: a convolution on MinAtar. Train for 1e7 steps to see it play well."""

import flax.linen as nn
import jax

import ecppo


class ConvNet(nn.Module):
    """Maps one observation to `outputs` numbers; actor and critic each get their own copy."""

    outputs: int

    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        features = nn.relu(nn.Conv(8, (3, 3), strides=2)(image)).ravel()
        hidden = nn.relu(nn.Dense(64)(features))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.orthogonal(0.01))(hidden)


if __name__ == "__main__":
    result = ecppo.train(
        "Breakout-MinAtar", network=ConvNet, ensemble_size=2, num_envs=16, steps=30_000
    )
    print("return:", result.recent_return())

"""Your own φ: any positive, decreasing function of the uncertainty."""

import jax

import ecppo


def hyperbolic(uncertainty: jax.Array) -> jax.Array:
    return 2 / (1 + 4 * uncertainty)


if __name__ == "__main__":
    result = ecppo.train("Catch-bsuite", schedule=hyperbolic, steps=100_000)
    print("return:", result.recent_return())

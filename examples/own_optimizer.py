"""Your own optax optimiser. It gets the annealed learning rate, and gradients already clipped."""

import functools

import optax

import ecppo

adamw = functools.partial(optax.adamw, weight_decay=1e-2)

if __name__ == "__main__":
    result = ecppo.train("Catch-bsuite", agent="ppo", optimizer=adamw, steps=100_000)
    print("return:", result.recent_return())

"""The critic of Laplace-ECPPO is a diagonal Laplace approximation around one value network."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.core.noise import normal_like
from ecppo.critics.base import Critic
from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network

# The likelihood's scale follows the values, which can all be exactly 0.
SIGMA_FLOOR = 1e-6


class LaplaceState(NamedTuple):
    """The running sum F is `mass` / s² + `curvature`, for prior scale s.

    Keeping the data's part alone means that rounding cannot take F / mass below the prior's 1 / s².
    """

    curvature: Any
    mass: jax.Array
    steps: jax.Array
    noise: Any


@dataclass(frozen=True)
class LaplaceCritic(Critic):
    """Draw k is θ + z_k / sqrt(precision), with a running Gauss-Newton diagonal as precision."""

    count: int
    prior_scale: float
    alpha: float
    sigma: float
    fixed_sigma: bool
    redraw: bool

    def init(self, network: Network, key: jax.Array) -> tuple[Any, LaplaceState]:
        params = network.init(key, 1)
        stacked = jax.tree.map(lambda leaf: jnp.repeat(leaf, self.count, axis=0), params)
        noise = normal_like(jax.random.fold_in(key, 2**31), stacked)
        curvature = jax.tree.map(jnp.zeros_like, params)
        return params, LaplaceState(curvature, jnp.float32(1), jnp.int32(0), noise)

    def precision(self, state: LaplaceState) -> Any:
        def of_leaf(curvature: jax.Array) -> jax.Array:
            fan_in = math.prod(curvature.shape[1:-1])  # 1 for a bias.
            return fan_in / jnp.square(self.prior_scale) + curvature / state.mass

        return jax.tree.map(of_leaf, state.curvature)

    def draws(self, network: Network, params: Any, state: LaplaceState, batch: Batch) -> jax.Array:
        return network.apply(self.sampled(params, state), batch)[..., 0]

    def sampled(self, params: Any, state: LaplaceState) -> Any:
        """Return the weights of each draw, by the supplement's Algorithm 3."""
        return jax.tree.map(
            lambda mean, noise, precision: mean + noise * jax.lax.rsqrt(precision),
            params,
            state.noise,
            self.precision(state),
        )

    def before_rollout(self, state: LaplaceState, key: jax.Array) -> LaplaceState:
        return state._replace(noise=normal_like(key, state.noise)) if self.redraw else state

    def after_step(
        self, network: Network, params: Any, state: LaplaceState, batch: Batch
    ) -> LaplaceState:
        """Apply the supplement's Equation 11, with the value's gradients in place of the loss's."""
        values, squares = network.mean_squared_gradients(params, batch)
        sigma = self.sigma if self.fixed_sigma else self.sigma * jnp.mean(values**2)
        samples_seen = jnp.float32(state.steps) * len(batch.rows)
        weight = samples_seen / jnp.maximum(sigma, SIGMA_FLOOR) ** 2
        kept = 1 - self.alpha
        curvature = jax.tree.map(
            lambda old, new: kept * old + weight * new, state.curvature, squares
        )
        return LaplaceState(curvature, kept * state.mass + 1, state.steps + 1, state.noise)

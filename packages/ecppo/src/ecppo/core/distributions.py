"""These action distributions are parameterised by a network's outputs [..., size].

Noise is drawn apart from sampling, so a rollout can draw all of its noise at once. Zero noise
gives the greedy action. A logit of -inf masks its action. `to_env` turns a sample into what the
environment accepts, and `to_host` turns that into a member of a Gymnasium space.
`env_log_prob` is the log-probability of what `to_env` gives, and -inf for what it never gives.
"""

import functools
import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

Params = dict[str, jax.Array]

LOG_STD_RANGE = (-4.0, math.log(2.0))
"""This range is for a bounded action. A wider Gaussian gains only entropy that clipping discards,
and the mean of a narrower one jumps past a bound in one step and stays there.
"""
UNBOUNDED_LOG_STD_RANGE = (-10.0, 10.0)
NO_BOUND = 1e10
"""Environments write "no bound" as the largest float as often as they write infinity."""


class _Discrete:
    """The discrete distributions have no parameters of their own."""

    dtype: str

    def init(self) -> Params:
        return {}

    def project(self, params: Params) -> Params:
        return params

    def to_host(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(actions).astype(self.dtype)


@dataclass(frozen=True)
class Categorical(_Discrete):
    """A categorical chooses among `size` actions, which the environment numbers from `start`."""

    size: int
    start: int = 0
    grid: tuple[int, ...] = ()
    """If set, the actions are the cells of this grid, and the environment takes coordinates."""
    dtype: str = field(default="int32", compare=False)

    @property
    def groups(self) -> tuple[int, ...]:
        """Return the sizes of the independent choices that the outputs are logits of."""
        return (self.size,)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.gumbel(key, (*shape, self.size), jnp.float32)

    def sample(self, params: Params, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        return jnp.argmax(outputs + noise, axis=-1).astype(jnp.int32)

    def log_prob_and_entropy(
        self, params: Params, outputs: jax.Array, actions: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_probs = jax.nn.log_softmax(outputs)
        # A mask, since the gradient of a gather is a slow scatter.
        chosen = actions[..., None] == jnp.arange(self.size)
        finite = jnp.where(jnp.isneginf(log_probs), 0.0, log_probs)  # 0 · log 0 is 0.
        entropy = -jnp.sum(jnp.exp(log_probs) * finite, axis=-1)
        return jnp.sum(jnp.where(chosen, log_probs, 0.0), axis=-1), entropy

    def to_env(self, actions: jax.Array) -> jax.Array:
        if self.grid:
            actions = jnp.stack(jnp.unravel_index(actions, self.grid), axis=-1)
        return actions + self.start

    def from_env(self, actions: jax.Array) -> jax.Array:
        """Invert `to_env` for actions [B, ...]."""
        choices, grid = jnp.int32(actions) - self.start, self.grid
        return jnp.ravel_multi_index(tuple(choices.T), grid, mode="clip") if grid else choices

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.grid),) if self.grid else ()

    def env_log_prob(self, params: Params, outputs: jax.Array, actions: jax.Array) -> jax.Array:
        cells = self.to_env(jnp.arange(self.size)).reshape(self.size, -1)
        chosen = (actions.reshape(len(actions), 1, -1) == cells).all(axis=-1)
        return jnp.max(jnp.where(chosen, jax.nn.log_softmax(outputs), -jnp.inf), axis=-1)


@dataclass(frozen=True)
class MultiCategorical(_Discrete):
    """This distribution makes independent choices [..., choices] from concatenated logits.

    It serves MultiDiscrete spaces, and MultiBinary ones as choices of two.
    """

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str = field(default="int32", compare=False)

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def groups(self) -> tuple[int, ...]:
        return self.sizes

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.gumbel(key, (*shape, self.size), jnp.float32)

    def sample(self, params: Params, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        return jnp.argmax(self._padded_logits(outputs + noise), axis=-1).astype(jnp.int32)

    def log_prob_and_entropy(
        self, params: Params, outputs: jax.Array, actions: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        each = Categorical(max(self.sizes))
        log_probs, entropies = each.log_prob_and_entropy(
            params, self._padded_logits(outputs), actions
        )
        return log_probs.sum(axis=-1), entropies.sum(axis=-1)

    def to_env(self, actions: jax.Array) -> jax.Array:
        return (actions + jnp.int32(self.starts)).reshape(*actions.shape[:-1], *self.shape)

    def env_log_prob(self, params: Params, outputs: jax.Array, actions: jax.Array) -> jax.Array:
        log_probs = jax.nn.log_softmax(self._padded_logits(outputs))
        choices = actions.reshape(len(actions), -1) - np.array(self.starts)
        chosen = choices[..., None] == jnp.arange(max(self.sizes))
        return jnp.max(jnp.where(chosen, log_probs, -jnp.inf), axis=-1).sum(axis=-1)

    def _padded_logits(self, logits: jax.Array) -> jax.Array:
        """Reshape the logits to [..., choices, widest], and pad the shorter choices with -inf."""
        sizes, columns = np.array(self.sizes)[:, None], np.arange(max(self.sizes))
        if len(set(self.sizes)) == 1:
            return logits.reshape(*logits.shape[:-1], len(sizes), len(columns))
        places = np.cumsum(sizes, axis=0) - sizes + np.minimum(columns, sizes - 1)
        return jnp.where(columns < sizes, logits[..., places], -jnp.inf)


@dataclass(frozen=True)
class Gaussian:
    """This diagonal Gaussian takes the outputs as its mean, and learns its scale separately.

    The learner keeps the unclipped sample, whose density it knows; only the environment sees
    the bounds.
    """

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    scaled: bool = False
    """If true, -1 and 1 stand for the bounds, in each dimension that has both."""
    dtype: str = field(default="float32", compare=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def groups(self) -> tuple[int, ...]:
        return ()

    def init(self) -> Params:
        return {"log_std": jnp.zeros(self.size, jnp.float32)}

    def project(self, params: Params) -> Params:
        """Keep the scale in range: the entropy bonus widens an action without effect for ever."""
        if not self.scaled:
            return params
        ranges = np.where(self.is_bounded[:, None], LOG_STD_RANGE, UNBOUNDED_LOG_STD_RANGE)
        return {"log_std": jnp.clip(params["log_std"], *ranges.astype("f4").T)}

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, (*shape, self.size), jnp.float32)

    def sample(self, params: Params, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        return outputs + jnp.exp(params["log_std"]) * noise

    def log_prob_and_entropy(
        self, params: Params, outputs: jax.Array, actions: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_normaliser = jnp.sum(params["log_std"] + 0.5 * math.log(2 * math.pi))
        distances = jnp.sum(jnp.square((actions - outputs) * jnp.exp(-params["log_std"])), axis=-1)
        entropy = jnp.full_like(distances, log_normaliser + 0.5 * self.size)
        return -0.5 * distances - log_normaliser, entropy

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and radius, float32 [size], of the map in `to_env`."""
        mapped = self.is_bounded & self.scaled
        low, high = np.where(mapped, self.low, -1.0), np.where(mapped, self.high, 1.0)
        return ((high + low) / 2).astype("f4"), ((high - low) / 2).astype("f4")

    def to_env(self, actions: jax.Array) -> jax.Array:
        if self.scaled:
            centre, radius = self.affine()
            actions = centre + radius * actions
        clipped = jnp.clip(actions, *self.bounds("float32", inward=self.scaled))
        return clipped.reshape(*actions.shape[:-1], *self.shape)

    def from_env(self, actions: jax.Array) -> jax.Array:
        """Invert `to_env` for actions [B, ...], but for its clip."""
        centre, radius = self.affine()
        return (jnp.float32(actions).reshape(len(actions), -1) - centre) / np.where(
            radius > 0, radius, 1
        )

    def env_log_prob(self, params: Params, outputs: jax.Array, actions: jax.Array) -> jax.Array:
        """Return the log-density in the environment's units, or at a bound the clipped log-mass."""
        (_, radius), actions = self.affine(), actions.reshape(len(actions), -1)
        (low, high), outer = self.bounds("float32"), self.bounds("float32", inward=False)
        radius = np.where(radius > 0, radius, 1)
        z = (self.from_env(actions) - outputs) * jnp.exp(-params["log_std"])
        density = -0.5 * z**2 - params["log_std"] - np.log(radius * math.sqrt(2 * math.pi))
        each = jnp.select(
            [
                (actions < outer[0]) | (actions > outer[1]),
                low >= high,
                actions <= low,
                actions >= high,
            ],
            [-jnp.inf, 0.0, log_ndtr(z), log_ndtr(-z)],
            density,
        )
        return each.sum(axis=-1)

    def to_host(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(actions).astype(self.dtype).clip(*self._host_bounds)

    @functools.cached_property
    def _host_bounds(self) -> list[np.ndarray]:
        return [bound.reshape(self.shape) for bound in self.bounds(self.dtype)]

    def bounds(self, dtype: str, *, inward: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds [size] in `dtype`, rounded inwards: 0.1 in float32 is more than 0.1."""
        with np.errstate(over="ignore"):
            low, high = np.array(self.low).astype(dtype), np.array(self.high).astype(dtype)
        if inward:
            low = np.where(low < np.array(self.low), np.nextafter(low, high), low)
            high = np.where(high > np.array(self.high), np.nextafter(high, low), high)
        return low, high

    @property
    def is_bounded(self) -> np.ndarray:
        return np.maximum(np.abs(self.low), np.abs(self.high)) < NO_BOUND


Distribution = Categorical | MultiCategorical | Gaussian

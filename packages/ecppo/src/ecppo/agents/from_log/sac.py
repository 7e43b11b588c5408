"""SAC within a band around the logger: so many of its deviations to each side of its mean.

The networks see the band as the whole range of actions, so no target rests on an action that the
log lacks. The band closes where the logger has no noise, and past the logged states. The policy is
then its clone, which leads back.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.export import scaled_stack
from ecppo.agents.from_log.agent import FromLog, member_of, with_last_bias
from ecppo.agents.from_log.settings import RARE, SacFromLogSettings
from ecppo.agents.off_policy.agent import Weights
from ecppo.agents.plain import Band, PlainPolicy
from ecppo.agents.sac.agent import Sac
from ecppo.core.ring import Ring
from ecppo.kernels.perceptron import Layers

_LEAST_DEVIATION, _TAIL_ROWS = 1e-4, 8192
# The critics see a logged action as at most so many radii from the band's centre.
_FURTHEST = 4.0


class SacFromLog(FromLog, Sac):
    Settings = SacFromLogSettings
    config: SacFromLogSettings

    def _action_range(self, weights: Weights, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_deviation = self._logger.apply(weights.logger.network, self._batch(inputs))
        deviation = _deviation(log_deviation, weights.logger.box.evidence(inputs))
        mean, width = jnp.clip(mean, -1, 1), self.config.reach * deviation
        released = weights.logger.released
        low = (1 - released) * jnp.maximum(mean - width, -1) - released
        high = (1 - released) * jnp.minimum(mean + width, 1) + released
        return (high + low) / 2, (high - low) / 2

    def _taken_actions(self, weights: Weights, replay: Ring, rows: jax.Array) -> jax.Array:
        def within_band(rows: jax.Array) -> jax.Array:
            centre, radius = self._action_range(weights, self._inputs_at(weights, replay, rows))
            return jnp.clip((replay.rows.action[rows] - centre) / radius, -_FURTHEST, _FURTHEST)

        return jax.lax.cond(
            weights.logger.released < 1,
            lambda: jax.lax.map(within_band, rows),
            lambda: replay.rows.action[rows],
        )

    def _init_logger(self, key: jax.Array) -> Layers:
        return self._logger.init(key, members=2)

    def _clone(self, weights: Weights, replay: Ring, key: jax.Array) -> Weights:
        """Fit the mean, and then the deviation about it. Fitted together, each spoils the other."""
        actions, is_logged = replay.rows.action, replay.rows.is_transition[:, None]
        size = actions.std(axis=0, where=is_logged) + _LEAST_DEVIATION

        def member(number: int, bias: jax.Array) -> Layers:
            return with_last_bias(member_of(weights.logger.network, number), bias)

        def squared_error(outputs: jax.Array, inputs: jax.Array, taken: jax.Array) -> jax.Array:
            # Past a bound is as good as at it, since the action is clipped.
            errors = jnp.where((taken * outputs > 1) & (abs(taken) > 1 - 1e-6), 0, outputs - taken)
            return ((errors / size) ** 2).sum(axis=-1)

        first = member(0, actions.mean(axis=0, where=is_logged))
        mean = self._fit_logger(first, squared_error, weights, replay, key)

        def errors_of(inputs: jax.Array, taken: jax.Array) -> jax.Array:
            return jnp.clip(self._logger.apply(mean, self._batch(inputs))[0], -1, 1) - taken

        def surprise(outputs: jax.Array, inputs: jax.Array, taken: jax.Array) -> jax.Array:
            deviation = jnp.exp(outputs) + _LEAST_DEVIATION
            return (jnp.log(deviation) + 0.5 * (errors_of(inputs, taken) / deviation) ** 2).sum(-1)

        deviation = self._fit_logger(member(1, jnp.log(size)), surprise, weights, replay, key)
        # A uniform or binary dither has no tails, and its deviation must count for less.
        rows = self._replay.draw(replay, key, (_TAIL_ROWS,))
        inputs = self._inputs_at(weights, replay, rows)
        fitted = _deviation(self._logger.apply(deviation, self._batch(inputs))[0])
        scores = jnp.where(is_logged[rows], abs(errors_of(inputs, actions[rows])) / fitted, 0)
        tail = jnp.clip(jnp.quantile(scores, 1 - RARE, axis=0) / 3, _LEAST_DEVIATION, 1)
        deviation = with_last_bias(deviation, deviation[-1]["bias"][0] + jnp.log(tail))
        network = jax.tree.map(lambda *two: jnp.concatenate(two), mean, deviation)
        return weights._replace(logger=weights.logger._replace(network=network))

    def _typical_deviations(self, weights: Weights) -> np.ndarray:
        inputs = jax.random.normal(jax.random.key(0), (256, self.spaces.features))
        logarithms = self._logger.apply(weights.logger.network, inputs)[1]
        return np.asarray(_deviation(jnp.median(logarithms, axis=0)))

    def export(self, weights: Weights, *, with_value: bool) -> PlainPolicy:
        network, box, released = weights.logger
        limits = self.config.reach, _LEAST_DEVIATION, float(released)
        band = Band(scaled_stack(network, 1), box, *limits)
        return super().export(weights, with_value=with_value)._replace(near_logger=band)


def _deviation(logarithm: jax.Array, share: jax.Array | float = 1.0) -> jax.Array:
    return share * jnp.exp(jnp.minimum(logarithm, 0)) + _LEAST_DEVIATION

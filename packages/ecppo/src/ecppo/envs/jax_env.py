"""What environments written in JAX share: batching, masks, scalars and resets."""

import copy
import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from ecppo.envs import parameters
from ecppo.envs.base import Environment, EnvOptions, Step
from ecppo.envs.masks import choices_of, empty_mask_error, require_size
from ecppo.envs.ranges import out_of_range, out_of_range_error
from ecppo.errors import UsageError, suggest
from ecppo.kernels.backend import default_platform
from ecppo.plugins import blame
from ecppo.runtime import full_precision

_WIDE = 64
_RESET_ROUNDS = 16


class Transition(NamedTuple):
    """One step of one environment, with observations as the library gives them."""

    state: Any
    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Mapping[str, Any]
    final_observation: Any = None
    """The observation from before the reset, if the step resets a finished episode itself."""
    final_mask: Any = None
    """The mask from before that reset, if there is one and it can be known."""


class JaxEnvironment(Environment):
    """The base of JAX adapters.

    An adapter sets `spaces`, `env` and any `params`, and begins, advances and draws one
    environment.
    """

    env: Any
    params: Any = None
    resets_itself = False
    """Whether `advance` starts the next episode. If not, `step` does, from a fresh state."""
    costly_reset = False
    """Whether beginning an episode takes as long as many steps, even on an accelerator."""
    dead_ends = False
    """Whether a mask may bar every action, meaning that any will do. Otherwise that is an error."""

    def __init__(self, options: EnvOptions) -> None:
        self._log_info = options.log_info
        self._errors: list[UsageError] = []  # Shared with the results of `with_params`.

    @abstractmethod
    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        """Return the state and the observation of a new episode."""

    @abstractmethod
    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition: ...

    @abstractmethod
    def draw(self, state: Any) -> Any:
        """Draw one environment as [height, width, 3] from 0 to 255, or return None."""

    def allowed(self, state: Any, observation: Any) -> Any:
        """Return one environment's action mask. It is called only if `spaces.masked`."""
        mask = self.spaces.mask_of(observation)
        if mask is None:
            raise UsageError(
                "action_mask is set, but the environment gives no mask. One written in JAX must "
                "have observation['action_mask'] or a method action_masks(state, params), since "
                "its reset returns no info."
            )
        return mask

    def first_observation(self) -> Any:
        """Return the shapes and dtypes of one observation."""
        return jax.eval_shape(self.begin, jax.random.key(0))[1]

    def reset(self, keys: jax.Array) -> tuple[Any, jax.Array, jax.Array | None]:
        with full_precision():
            state, observations = jax.vmap(self.begin)(keys)
        self._watch_ranges(observations)
        if not self.resets_itself:
            state = _cast_like(state, state)
        state, mask = self._masked(state, observations, jnp.zeros(len(keys), jnp.int32))
        return state, self.spaces.flatten(observations), mask

    def step(self, keys: jax.Array, state: Any, actions: jax.Array) -> tuple[Any, Step]:
        before, ages = state if self._counts_steps else (state, 0)
        with full_precision():
            moved = jax.vmap(self._advance)(keys, before, actions)
        ended = moved.terminated | moved.truncated
        state, observations, finals = moved.state, moved.observation, moved.final_observation
        last = moved.final_mask
        if not self.resets_itself:
            finals = observations
            last = jax.vmap(self.allowed)(state, finals) if self.spaces.masked else None
            state, observations = self._restart(keys, ended, (_cast_like(state, before), finals))
        self._watch_ranges(observations)
        state, mask = self._masked(state, observations, jnp.where(ended, 0, ages + 1))
        observations, finals = self.spaces.flatten(observations), self.spaces.flatten(finals)
        if self.wants_barriers:
            observations, finals = jax.lax.optimization_barrier((observations, finals))
        outcome = moved.reward, moved.terminated, moved.truncated
        step = Step(observations, *outcome, finals, mask, None, dict(moved.info))
        if mask is not None:
            last = False if last is None else self._flat_masks(last, len(keys))
            step = step._replace(final_mask=jnp.where(ended[:, None], last, mask))
        return state, step

    def render(self, state: Any) -> np.ndarray:
        first = jax.tree.map(lambda leaf: leaf[0], state[0] if self._counts_steps else state)
        with blame("drawing the environment"):
            image = self.draw(first)
        return super().render(state) if image is None else np.asarray(image).astype(np.uint8)

    def raise_pending(self) -> None:
        if self._counts_steps or self.spaces.integer_ranges():
            jax.effects_barrier()
        if self._errors:
            raise self._errors.pop()

    def checked_params(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return parameters.checked(self._changeable, values)

    def with_params(self, values: Mapping[str, Any]) -> "JaxEnvironment":
        if not values:
            return self
        twin = copy.copy(self)
        twin.env, twin.params = parameters.changed(self.env, self.params, values)
        with blame(f"the environment, with {', '.join(values)} changing from update to update,"):
            jax.eval_shape(twin.one_step, jax.random.key(0))
        return twin

    def one_step(self, key: jax.Array) -> Any:
        """Reset and step one environment, for a trace that finds errors."""
        actions = self.spaces.actions
        noise = actions.noise(key, (1,))
        chosen = actions.to_env(actions.sample(actions.init(), noise, noise))
        return self.step(key[None], self.reset(key[None])[0], chosen)

    @functools.cached_property
    def _changeable(self) -> dict[str, Any]:
        return parameters.changeable(self.env, self.params)

    @property
    def wants_barriers(self) -> bool:
        """A CPU should compute a wide observation once, and not again for each of its readers."""
        return self.spaces.features >= _WIDE and default_platform() == "cpu"

    @property
    def _counts_steps(self) -> bool:
        """Whether the state includes each episode's length, to say where a mask was empty."""
        return self.spaces.masked and not self.dead_ends

    def _advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        moved = self.advance(key, state, action)
        terminated = _one_number("terminated", moved.terminated, bool)
        truncated = _one_number("truncated", moved.truncated, bool)
        return moved._replace(
            reward=_one_number("reward", moved.reward, jnp.float32),
            terminated=terminated,
            truncated=truncated,
            info={n: _scalar(moved.info, n, terminated | truncated) for n in self._log_info},
        )

    def _restart(self, keys: jax.Array, ended: jax.Array, current: Any) -> Any:
        """Reset the environments whose episode ended, a few at a time.

        Making a world can cost many steps, so resetting every environment in every step and keeping
        the few that are needed would take most of a CPU's time. An accelerator does just that,
        since each turn of a loop would wait for the host.
        """
        count = len(ended)

        def begun(keys: jax.Array) -> Any:
            with full_precision():
                fresh = jax.vmap(lambda key: self.begin(jax.random.fold_in(key, 2**31)))(keys)
            return _cast_like(fresh, current)

        if default_platform() != "cpu" and not self.costly_reset:
            return jax.tree.map(functools.partial(jax.vmap(jnp.where), ended), begun(keys), current)

        def refill(carry: Any) -> Any:
            waiting = carry[0]
            (rows,) = jnp.nonzero(waiting, size=-(-count // _RESET_ROUNDS), fill_value=count)
            return jax.tree.map(
                lambda whole, part: whole.at[rows].set(part, mode="drop"),
                carry,
                (False, begun(keys[jnp.minimum(rows, count - 1)])),
            )

        return jax.lax.while_loop(lambda carry: carry[0].any(), refill, (ended, current))[1]

    def _masked(self, state: Any, observations: Any, ages: jax.Array) -> tuple[Any, Any]:
        if not self.spaces.masked:
            return state, None
        mask = self._flat_masks(jax.vmap(self.allowed)(state, observations), len(ages))
        if self.dead_ends:
            return state, mask
        empty = ~(mask @ choices_of(self.spaces.actions))
        step = _max_over_batch(jnp.where(empty.any(axis=-1), ages, -1))
        self._report_if(step >= 0, lambda step: empty_mask_error(int(step)), step)
        return (state, ages), mask

    def _flat_masks(self, masks: Any, count: int) -> jax.Array:
        parts = [part.reshape(count, -1) for part in jax.tree.leaves(masks)]
        mask = jnp.concatenate(parts, axis=-1) != 0
        require_size(mask.shape[-1], self.spaces.actions.size)
        choices = choices_of(self.spaces.actions)
        return mask | (~(mask @ choices) @ choices.T) if self.dead_ends else mask

    def _watch_ranges(self, observations: Any) -> None:
        if self.spaces.integer_ranges():
            found = _max_over_batch(out_of_range(self.spaces, observations)[None])
            error = functools.partial(out_of_range_error, self.spaces)
            self._report_if((found != -jnp.inf).any(), error, found)

    def _report_if(self, is_wrong: jax.Array, error: Callable[..., Any], value: jax.Array) -> None:
        """Keep the first `error(value)` for `raise_pending`."""

        def note(value: jax.Array) -> None:
            if not self._errors:
                self._errors.append(error(np.asarray(value)))

        jax.lax.cond(is_wrong, functools.partial(jax.debug.callback, note), lambda _: None, value)


def raw_key(key: jax.Array) -> jax.Array:
    """Return a key as two uint32, which is what the suites keep in their states."""
    return jax.random.bits(key, (2,), jnp.uint32)


def _one_number(name: str, value: Any, dtype: Any) -> jax.Array:
    if jnp.size(value) != 1:
        raise UsageError(
            f"the environment's {name} must be one number, not of shape {list(jnp.shape(value))}."
        )
    return jnp.asarray(value, dtype).reshape(())


def _scalar(info: Mapping[str, Any], name: str, ended: jax.Array) -> jax.Array:
    known = {".".join(map(str, path)): value for path, value in flatten_dict(dict(info)).items()}
    if name not in known:
        raise UsageError(f"log_info names {name!r}, which info lacks. {suggest(name, known)}")
    if jnp.size(known[name]) != 1:
        raise UsageError(f"log_info needs scalars, but {name} has shape {jnp.shape(known[name])}.")
    value = jnp.asarray(known[name], jnp.float32).reshape(())
    return jnp.where(ended, value, jnp.nan) if _is_episode_total(name, known) else value


def _is_episode_total(name: str, known: Mapping[str, Any]) -> bool:
    """Craftax's totals are 0 until an episode ends, and those of gymnax's LogWrapper are stale."""
    if name == "score":
        return any(other.startswith("Achievements/") for other in known)
    return name.startswith(
        ("Achievements/", "returned_episode_returns", "returned_episode_lengths")
    )


def _cast_like(tree: Any, example: Any) -> Any:
    """Cast to the dtypes of `example`, since libraries' `reset` and `step` seldom agree."""
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), tree, example)


@jax.custom_batching.custom_vmap
def _max_over_batch(values: jax.Array) -> jax.Array:
    """Reduce the first axis and `vmap`'s, since a batched `cond` always calls the host."""
    return values.max(axis=0)


_max_over_batch.def_vmap(lambda size, batched, values: (_max_over_batch(values.max(axis=1)), False))

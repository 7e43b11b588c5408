"""Gymnasium's vector environments, in each of their autoreset modes.

A vector that resets on the step after an end is reset in part at once if that is known to be
safe. Otherwise that step is taken, and marked as idle.
"""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ecppo.core.spaces import MASK
from ecppo.envs.adapters.gymnasium import draw, reader_of, require_separate_instances
from ecppo.envs.base import EnvOptions
from ecppo.envs.copying import deep_copy
from ecppo.envs.host.environment import HostEnvironment
from ecppo.envs.host.gymnax_finals import is_gymnax, showing_finals, vector_finals
from ecppo.envs.host.pool import (
    MASK_METHOD,
    Outcome,
    Pool,
    Reader,
    View,
    as_scalars,
    checked_reward_or_flag,
    find_in_info,
    require_numbers,
    set_attributes,
    unpack,
)
from ecppo.envs.host.scores import warn_unless_scores
from ecppo.errors import UsageError
from ecppo.plugins import blame

_ALL = slice(None)


class VectorPool(Pool):
    """`owned` says that the vector is the user's, who will close it.

    A library whose vectors differ from Gymnasium's has a subclass.
    """

    takes_seeds = True

    def __init__(self, vector: Any, reader: Reader, *, owned: bool = False) -> None:
        self.vector, self._reader, self._owned = vector, reader, owned
        core = vector.unwrapped
        # Vectors write their mode into metadata that all environments of a class share.
        stated = vector.metadata.get("autoreset_mode") or AutoresetMode.NEXT_STEP
        stated = AutoresetMode.SAME_STEP if is_gymnax(core) else stated
        self._mode = AutoresetMode(getattr(core, "autoreset_mode", stated))
        self.idles = self._mode == AutoresetMode.NEXT_STEP and not self.resets_in_part()
        self._gymnax_members = list(filter(is_gymnax, _members(vector)))
        self._waiting = np.zeros(vector.num_envs, bool)
        self._seeds = np.zeros(vector.num_envs, np.uint32)

    @classmethod
    def read(cls, vector: Any, options: EnvOptions) -> Reader:
        """Reset `vector` to see what it gives."""
        options.refuse_params("a vector")
        with blame("the vector's reset()"):
            observations, info = unpack(vector.reset(seed=0 if cls.takes_seeds else None), "reset")
            has_method = bool(_with_attribute(vector, MASK_METHOD)) or (
                _is_standard(vector) and all(vector.unwrapped.call("has_wrapper_attr", MASK_METHOD))
            )
            spaces = vector.single_observation_space, vector.single_action_space
            require_numbers(spaces[0], observations)  # Text has no rows.
            warn_unless_scores(vector)
            return Reader(*spaces, _rows(observations, 0), info, has_method, options)

    @staticmethod
    def copier(vector: Any) -> Callable[[], Any]:
        """Return a function that copies a user's vector, and rebuilds an asynchronous core."""
        core = vector.unwrapped
        if not isinstance(core, AsyncVectorEnv):
            spent = getattr(core, "env_fns", ())  # make_vec's is a generator, which cannot copy.
            return lambda: deep_copy(vector, {id(spent): ()})
        warnings.warn(
            "An AsyncVectorEnv cannot be copied, so evaluation builds new environments from its "
            "env_fns. They lack what set_attr has changed, and the state of wrappers inside them.",
            stacklevel=1,
        )

        def construct() -> Any:
            makers = [lambda make=make: deep_copy(make()) for make in core.env_fns]
            fresh = SyncVectorEnv(makers, True, core.observation_mode, core.autoreset_mode)
            return deep_copy(vector, {id(core): fresh})

        return construct

    def resets_in_part(self) -> bool:
        """Say whether a partial reset cancels those environments' next autoreset, and no more.

        Wrappers keep their own account of ended episodes, and an asynchronous vector without
        shared memory would reset those environments a second time.
        """
        kind = type(self.vector)
        return kind is SyncVectorEnv or (kind is AsyncVectorEnv and self.vector.shared_memory)

    def reset(self, seeds: np.ndarray) -> View:
        self._seeds, self._waiting = seeds, np.zeros(len(seeds), bool)
        view = self._reader.blank_view(len(seeds))
        observations, info = unpack(self.vector.reset(seed=self._as_argument(seeds)), "reset")
        self._reader.write(view.parts, _ALL, observations)
        self._write_masks(view, ~self._waiting, observations, info)
        return view

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        reader, outcome = self._reader, self._reader.blank_outcome(len(actions))
        self._seeds, view = seeds, outcome.view
        with showing_finals(self._gymnax_members):
            observations, *results, info = unpack(self.vector.step(reader.legal(actions)), "step")
        outcome.rewards[:], outcome.terminated[:], outcome.truncated[:] = (
            checked_reward_or_flag(name, values, (len(actions),))
            for name, values in zip(("reward", "terminated", "truncated"), results, strict=True)
        )
        reader.write(view.parts, _ALL, observations)
        reader.write(outcome.finals, _ALL, observations)
        self._write_scalars(outcome.scalars, info)
        if self.idles:
            outcome.idle[:] = idle = self._waiting
            outcome.rewards[idle], outcome.scalars[idle] = 0, np.nan
            outcome.terminated[idle] = outcome.truncated[idle] = False
        self.write_score(outcome, info)
        self._waiting = ended = outcome.terminated | outcome.truncated
        same_step = self._mode == AutoresetMode.SAME_STEP
        self._write_masks(view, ~ended | same_step, observations, info)
        if outcome.final_masks is not None:
            cut_off = outcome.truncated & ~outcome.terminated
            for row in np.flatnonzero(cut_off):
                if (mask := self._final_mask(row, observations, info)) is not None:
                    outcome.final_masks[row] = reader.flat_mask(mask)
        if ended.any() and same_step:
            self._write_finals(outcome, ended, info)
        elif ended.any() and not self.idles:
            self.reset_ended(view, ended, actions)
        return outcome

    def write_score(self, outcome: Outcome, info: dict[str, Any]) -> None:
        """Fill in `outcome.game`, if the reader has one."""

    def reset_ended(self, view: View, ended: np.ndarray, actions: np.ndarray) -> None:
        """Begin new episodes in the ended environments, and write what they observe into `view`."""
        seed = self._as_argument(self._seeds) if _is_standard(self.vector) else None
        observations, info = self.vector.reset(seed=seed, options={"reset_mask": ended.copy()})
        self._reader.write(view.parts, ended, _rows(observations, ended))
        self._write_masks(view, ended, observations, info)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {"seeds": self._seeds}

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        core = self.vector.unwrapped
        for name, value in values.items():
            if isinstance(core, SyncVectorEnv) and core.envs[0].has_wrapper_attr(name):
                for env in core.envs:
                    set_attributes(env, {name: value})
            elif isinstance(core, AsyncVectorEnv) and all(core.call("has_wrapper_attr", name)):
                core.set_attr(name, [value] * core.num_envs)  # It would deal out a list itself.
            else:
                set_attributes(self.vector, {name: value})

    def render(self) -> Any:
        if isinstance(core := self.vector.unwrapped, SyncVectorEnv):
            return draw(core.envs[0])
        if self.vector.render_mode != "rgb_array":
            raise UsageError("construct the vector with render_mode='rgb_array' to draw it.")
        return self.vector.render()[0]

    def members(self) -> list[Any]:
        core = self.vector.unwrapped
        return [env.unwrapped for env in core.envs] if isinstance(core, SyncVectorEnv) else [core]

    def close(self) -> None:
        if not self._owned:
            self.vector.close()

    def _as_argument(self, seeds: np.ndarray) -> Any:
        if not self.takes_seeds:
            return None
        # Other vectors take one seed, and some hold it in 31 bits.
        return seeds.tolist() if _is_standard(self.vector) else int(seeds[0]) >> 2

    def _write_finals(self, outcome: Outcome, ended: np.ndarray, info: dict[str, Any]) -> None:
        if is_gymnax(self.vector):
            self._reader.write(outcome.finals, _ALL, vector_finals(self.vector, info))
            return
        if "final_obs" not in info:
            raise UsageError(
                "a vector that resets in the same step must give info['final_obs'], which time "
                "limits bootstrap from."
            )
        for row in np.flatnonzero(ended):
            self._reader.write(outcome.finals, row, info["final_obs"][row])
        last = np.full_like(outcome.scalars, np.nan)
        self._write_scalars(last, info.get("final_info"))
        # The outer info is then the reset's, but wrappers add their totals for the episode to it.
        missing = np.isnan(last) & (self.vector is not self.vector.unwrapped)
        np.copyto(outcome.scalars, last, where=ended[:, None] & ~missing)

    def _write_scalars(self, scalars: np.ndarray, info: Any) -> None:
        for column, name in enumerate(self._reader.log_info):
            values, present = find_in_info(info, name)
            if values is not None:
                values = as_scalars(name, values, (len(scalars),))
                scalars[:, column] = np.where(present, values, np.nan)

    def _write_masks(self, view: View, rows: np.ndarray, observations: Any, info: Any) -> None:
        if view.masks is None or not rows.any():
            return
        masks = self._reader.find_mask(observations, info, self._call_mask_method)
        for row in np.flatnonzero(rows):
            view.masks[row] = self._reader.flat_mask(_mask_in(masks, row))

    def _final_mask(self, row: Any, observations: Any, info: Any) -> Any:
        """Return the mask at which one environment was cut off, or None if nothing shows it."""
        find = self._reader.find_final_mask
        if self._mode != AutoresetMode.SAME_STEP:
            return _mask_in(find(observations, info, self._call_mask_method), row)
        if "final_obs" not in info:
            return None
        # The method would speak of the next episode already.
        last = info.get("final_info", {})
        own = {MASK: _mask_in(last.get(MASK), row)}
        return find(info["final_obs"][row], own, None)

    def _call_mask_method(self) -> list[Any]:
        if holder := _with_attribute(self.vector, MASK_METHOD):
            return list(getattr(holder, MASK_METHOD)())
        return list(self.vector.unwrapped.call(MASK_METHOD))


class Vector(HostEnvironment):
    """A vector that is already made.

    Args:
        vector: The vector for the first pool.
        construct: Makes another like it, or None if `vector` is the user's own.
        reader: The result of `kind.read`.
        kind: The pool that suits it.
        options: The run's settings for the environment.
    """

    def __init__(
        self,
        vector: Any,
        construct: Callable[[], Any] | None,
        reader: Reader,
        kind: type[VectorPool],
        options: EnvOptions,
    ) -> None:
        super().__init__(reader)
        self._kind, self._options = kind, options
        self._first, self._construct, self._spare = vector, construct, True
        self.fixed_size, self.idles = vector.num_envs, kind(vector, reader).idles

    @staticmethod
    def like(
        vector: Any,
        construct: Callable[[], Any] | None,
        options: EnvOptions,
        kind: type[VectorPool],
    ) -> "Vector":
        """Wrap `vector`, or raise a UsageError that says why it does not fit `options`."""
        with contextlib.ExitStack() as closing:
            if construct is not None:
                closing.callback(vector.close)
            if options.num_envs not in (None, vector.num_envs):
                raise UsageError(
                    f"the vector has {vector.num_envs} environments, but num_envs is "
                    f"{options.num_envs}. Set num_envs={vector.num_envs}."
                )
            environment = Vector(vector, construct, kind.read(vector, options), kind, options)
            environment.of(vector)
            members = _members(vector)
            _require_separate(members, options)
            # A vector of one has no neighbour, but the next seed's vector is one.
            if len(members) == 1 and construct is not None and options.instances != 1:
                with contextlib.closing(construct()) as other:
                    _require_separate(members + _members(other), options)
            closing.pop_all()
        return environment

    def open_pool(self, seeds: np.ndarray) -> Pool:
        spare, self._spare = self._spare, False
        vector = self._first if spare or self._construct is None else self._construct()
        return self._kind(vector, self.reader, owned=self._construct is None)

    def twin(self) -> HostEnvironment:
        construct = self._construct or self._kind.copier(self._first)
        vector = construct()
        if vector.unwrapped is self._first.unwrapped:
            raise UsageError(super().sharing_message())
        twin = Vector(vector, construct, self.reader, self._kind, self._options)
        try:
            if self.fixed_size == 1:
                _require_separate(_members(vector) + _members(self._first), self._options)
        finally:
            twin.shutdown()  # Each evaluation makes its own, with the wrappers' latest state.
        if self._construct is not None and self._kind.takes_seeds and self.unsaved_state is None:
            twin.warn_if_stateful()
        return twin

    def sharing_message(self) -> str:
        if self._construct is not None:
            return super().sharing_message()
        return (
            "a vector that is already made can serve only one seed at a time, with a separate "
            "environment in each place. Pass a function that makes the vector."
        )

    def shutdown(self) -> None:
        spare, self._spare = self._spare, False
        if spare and self._construct is not None:
            self._first.close()
        super().shutdown()


def _members(vector: Any) -> list[Any]:
    """Give the environments of a vector, if they can be stepped one by one."""
    return list(core.envs) if isinstance(core := vector.unwrapped, SyncVectorEnv) else []


def _require_separate(members: list[Any], options: EnvOptions) -> None:
    if len(members) < 2:
        return
    try:
        reader = reader_of(members[0], options)
    except UsageError:  # Only the vector's wrappers make its spaces or masks usable.
        return
    require_separate_instances(reader, *members[:2])


def _is_standard(vector: Any) -> bool:
    return isinstance(vector.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def _with_attribute(vector: Any, name: str) -> Any:
    """Return the outermost layer with the attribute, or None. Vector wrappers forward none."""
    while not hasattr(vector, name):
        if not isinstance(vector, gymnasium.vector.VectorWrapper):
            return None
        vector = vector.env
    return vector


def _mask_in(masks: Any, row: Any) -> Any:
    if masks is None:
        return None
    return _rows(masks, row) if isinstance(masks, tuple) else masks[row]


def _rows(batch: Any, rows: Any) -> Any:
    return jax.tree.map(
        lambda part: np.asarray(part)[rows], batch, is_leaf=lambda node: isinstance(node, list)
    )

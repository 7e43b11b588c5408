"""A trained agent, ready to act and to value observations."""

import dataclasses
import functools
import math
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent, values_need_masks
from ecppo.agents.building import build_agent
from ecppo.config.logs import task_of
from ecppo.config.parts import Parts
from ecppo.core.arrays import Arrays, MismatchError, from_arrays, to_arrays, under, within
from ecppo.core.columns import Columns
from ecppo.core.familiarity import Distance, Familiarity
from ecppo.envs.copying import loses_edits_in_pickle
from ecppo.envs.ranges import require_in_range
from ecppo.errors import UsageError
from ecppo.learning.late_states import LateStates
from ecppo.policies.arguments import broadcast_leading, checked_mask, flat_features
from ecppo.policies.familiarity import fit_familiarity, inputs_and_draws
from ecppo.runtime import ForkError, full_precision, guard_forks, require_unforked
from ecppo.store.onnx_export import write_onnx
from ecppo.store.policy_file import StoredPolicy, write_policy

_NO_LATE_STATES = (
    "it holds none of training's states, as before its first update or from an earlier release. "
    "Train it a little more, with resume or init."
)


class Value(NamedTuple):
    mean: jax.Array
    """The mean over the critic's heads."""
    uncertainty: jax.Array
    """The standard deviation over the critic's draws; 0 for PPO's single network."""


class Policy:
    """One seed's actor and critic. Get one from `load`, `Result.policy` or an agent of `make`.

    Observations are as the environment gives them, with any leading axes. All methods but `save`
    work under `jit` and `vmap`. Normalisation uses the statistics of the moment the policy was
    taken. A policy survives `pickle` and `deepcopy`; to keep one, use `save`.

    Attributes:
        config: The settings that it was trained with.

    Example:
        >>> policy = ecppo.train("CartPole-v1", steps=8192).policy()
        >>> policy.act(np.zeros((3, 4))).shape
        (3,)
        >>> value, uncertainty = policy.value([0.0, 0.0, 0.1, 0.0])
        >>> bool(uncertainty > 0)
        True
    """

    def __init__(
        self,
        agent: Agent,
        weights: Any,
        seed: int = 0,
        updates_done: Any = 0,
        late: LateStates | Familiarity | None = None,
    ) -> None:
        guard_forks()
        self.config = agent.config
        self._agent, self._weights = agent, jax.device_put(weights)
        self._seed, self._updates_done = seed, updates_done
        self._late = late  # Training's late states, until a familiarity is fitted to them.
        self._has_memory = bool(jax.tree.leaves(jax.eval_shape(lambda: agent.initial_memory(1))))
        # A single step is mostly dispatch, which is quicker for a list than for a nested tree.
        self._leaves, structure = jax.tree.flatten(self._weights)
        self._step = _over_leading_axes(
            lambda leaves, *others: agent.act(jax.tree.unflatten(structure, leaves), *others)
        )
        self._estimate = _over_leading_axes(agent.masked_values)
        self._rank = _over_leading_axes(functools.partial(_rank, agent))
        self._log_prob = _over_leading_axes(agent.log_prob)

    def act(self, observation: Any, key: jax.Array | None = None, *, mask: Any = None) -> Any:
        """Choose an action.

        Args:
            observation: One observation, or several along leading axes.
            key: A JAX key to sample with. Without one, the most likely action is taken.
            mask: Which actions are allowed, if the observation does not hold that itself.

        Returns:
            The action. Outside JAX's transformations it is a NumPy value in the action space.

        Raises:
            UsageError: For a wrong shape, a NaN, a bad mask, or a policy with a memory.
        """
        if self._has_memory:
            raise UsageError(
                "this policy has a memory: start each episode with memory = policy.initial_memory()"
                ", then call action, memory = policy.step(observation, memory)."
            )
        return self.step(observation, None, key, mask=mask)[0]

    def act_on_columns(self, table: Any) -> dict[str, Any]:
        """Choose the most likely actions for the rows of a table, in its own names and labels.

        Args:
            table: A data frame, a dict of columns, or a dict of one row's cells. A policy that was
                trained on a table finds its columns by name. Any other takes them all, in order.

        Returns:
            Each column of the action by its name.

        Raises:
            UsageError: For a missing column, a category that the log lacked, or a NaN.
        """
        spaces = self._agent.spaces
        names = spaces.columns or Columns.in_order(
            table, spaces.raw_size, math.prod(spaces.actions.shape)
        )
        rows = names.observations(table)
        actions = self.act(spaces.from_raw_rows(rows))
        return names.of_actions(np.reshape(actions, (*rows.shape[:-1], -1)))

    def initial_memory(self) -> Any:
        """Return the memory to give `step` at an episode's start.

        Returns:
            A memory that suits any number of observations, or None if the policy has none.
        """
        return jax.tree.map(lambda leaf: leaf[0], self._agent.initial_memory(1))

    def step(
        self, observation: Any, memory: Any, key: jax.Array | None = None, *, mask: Any = None
    ) -> tuple[Any, Any]:
        """Choose an action as `act` does, for a policy with or without a memory.

        Args:
            observation: As for `act`.
            memory: From `initial_memory` at an episode's start, and then from the previous step.
            key: As for `act`.
            mask: As for `act`.

        Returns:
            The action, and the next memory, which has the observation's leading axes.

        Raises:
            UsageError: For a wrong shape, or a missing or empty mask.
        """
        spaces = self._agent.spaces
        features = self._features(observation)
        mask = checked_mask(spaces, mask, observation, features.shape[:-1])
        memory = self._checked_memory(memory, features)
        action, memory = self._step(self._leaves, memory, features, mask, shared=(key,))
        is_traced = isinstance(action, jax.core.Tracer)
        return action if is_traced else spaces.actions.to_host(np.asarray(action))[()], memory

    def log_prob(
        self, observation: Any, action: Any, memory: Any = None, *, mask: Any = None
    ) -> jax.Array:
        """Return the log-probability that `act` samples an action, as for importance weights.

        Args:
            observation: As for `act`.
            action: As the environment takes it. Its leading axes broadcast with the observation's.
            memory: What `step` takes with this observation. A policy with a memory needs it.
            mask: As for `act`.

        Returns:
            The log-probability, which is -inf for an action that is barred or outside the space.
            For a continuous action it is a density in the environment's units, but in a dimension
            that is at a bound, the mass of all the samples that are clipped onto it.

        Raises:
            UsageError: For a wrong shape, or a missing or empty mask.
        """
        spaces = self._agent.spaces
        features, shape = self._features(observation), spaces.actions.shape
        try:
            action = jnp.asarray(action, jnp.float32)
            leading = jnp.broadcast_shapes(
                features.shape[:-1], action.shape[: action.ndim - len(shape)]
            )
            action = broadcast_leading(action, leading, shape)
        except (ValueError, TypeError):
            raise UsageError(
                f"action must be numbers of shape {list(shape)}, for each observation or for all."
            ) from None
        features = broadcast_leading(features, leading, features.shape[-1:])
        mask = checked_mask(spaces, mask, observation, leading)
        return self._log_prob(
            self._weights, self._checked_memory(memory, features), features, mask, action
        )

    def value(self, observation: Any, memory: Any = None, *, mask: Any = None) -> Value:
        """Estimate the discounted return, including that of an `intrinsic_reward`.

        Args:
            observation: As for `act`.
            memory: What `step` takes with this observation; by default an episode's first.
            mask: As for `act`. Only `pqn` needs it, whose value is that of its best action.

        Returns:
            `mean` and `uncertainty`, in the reward's units unless `normalize_rewards` was set. The
            uncertainty ranks states by how unfamiliar they are. It is no confidence interval.

        Raises:
            UsageError: For a wrong shape.
        """
        mean, draws = self._estimates(observation, memory, self._known_mask(observation, mask))
        return Value(mean, draws.std(axis=-1))

    def value_draws(self, observation: Any, memory: Any = None, *, mask: Any = None) -> jax.Array:
        """Return the critic's K samples of the value, whose deviation is `value`'s uncertainty.

        Args:
            observation: As for `value`.
            memory: As for `value`.
            mask: As for `value`.

        Returns:
            An array [..., K] in the units of `value`. PPO's single network gives K = 1.

        Raises:
            UsageError: For a wrong shape.
        """
        return self._estimates(observation, memory, self._known_mask(observation, mask))[1]

    def familiarity(self, observation: Any, memory: Any = None) -> jax.Array:
        """Return the share of training's late states that are at least as novel.

        A state's novelty is its distance from those states plus the critic's variance there. About
        1% of states like them are below 0.01. If far more are, the policy is outside what it knows.
        A high familiarity does not prove the opposite: docs/policies.md says where it fails.

        Args:
            observation: As for `value`.
            memory: As for `value`.

        Returns:
            A number in [0, 1] for each observation. It is 0 for one that holds a NaN.

        Raises:
            UsageError: For a wrong shape, or a policy that has kept none of training's states.
        """
        if (familiarity := self._familiarity()) is None:
            raise UsageError(f"this policy has no familiarity: {_NO_LATE_STATES}")
        features = self._agent.spaces.flatten(observation)
        require_in_range(self._agent.spaces, observation)
        memory = self._checked_memory(self.initial_memory() if memory is None else memory, features)
        return self._rank(self._weights, memory, features, shared=(familiarity,))

    def save(self, path: str | Path, *, with_value: bool = False) -> None:
        """Write the policy as one file.

        Args:
            path: An .npz, which `load` reads without the run, or an .onnx of the greedy actions.
            with_value: Give an .onnx the outputs value, uncertainty and familiarity too. An .npz
                holds them anyway.

        Raises:
            UsageError: For another suffix, a place that cannot be written, an .npz that holds
                something else than a policy, or a part that ONNX cannot hold.
        """
        path = Path(path).expanduser()
        try:
            if path.suffix.lower() == ".npz":
                signature = self._agent.parts.signature(self.config)
                write_policy(path, self._stored()._replace(signature=signature))
            elif path.suffix.lower() == ".onnx":
                self._export(path, with_value)
            else:
                raise UsageError(f"cannot tell the format of {path}; end it in .npz or .onnx.")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._stored(), portable(self._agent.parts))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Policy":
        return restore_policy(self._stored(), self._agent.parts)

    def __repr__(self) -> str:
        return f"<Policy of {self.config.agent} on {task_of(self.config)}, seed {self._seed}>"

    def _stored(self) -> StoredPolicy:
        origin = self._seed, int(self._updates_done)
        arrays = policy_arrays(self._weights, None)
        arrays |= under("familiarity", to_arrays(self._familiarity()))
        return StoredPolicy(self.config, self._agent.spaces, *origin, arrays)

    def _export(self, path: Path, with_value: bool) -> None:
        policy = self._agent.export(self._weights, with_value=with_value)
        familiarity = self._familiarity() if with_value else None
        if with_value and familiarity is None:
            warnings.warn(
                f"{path.name} gets no output familiarity: {_NO_LATE_STATES}", stacklevel=1
            )
        write_onnx(path, policy, self._agent.spaces, familiarity)

    def _familiarity(self) -> Familiarity | None:
        fitted = self._late
        if isinstance(fitted, LateStates):
            fitted = fit_familiarity(self._agent, self._weights, fitted)
            if isinstance(fitted.late_novelties, jax.core.Tracer):
                return fitted
            self._late = fitted
        return None if fitted is None or np.isnan(fitted.late_novelties).all() else fitted

    def _features(self, observation: Any) -> Any:
        features = flat_features(self._agent.spaces, observation)
        require_in_range(self._agent.spaces, observation)
        if not isinstance(features, jax.core.Tracer) and not np.isfinite(features).all():
            raise UsageError("an observation must be finite, but this holds a NaN or an infinity.")
        return features

    def _known_mask(self, observation: Any, mask: Any) -> Any:
        if mask is None and not values_need_masks(self._agent):
            return None
        return checked_mask(
            self._agent.spaces, mask, observation, self._features(observation).shape[:-1]
        )

    def _estimates(self, observation: Any, memory: Any, mask: Any) -> tuple[jax.Array, jax.Array]:
        features = self._features(observation)
        memory = self._checked_memory(self.initial_memory() if memory is None else memory, features)
        return self._estimate(self._weights, memory, features, mask)

    def _checked_memory(self, memory: Any, features: jax.Array) -> Any:
        if memory is None and not self._has_memory:
            return None
        first = self.initial_memory()
        try:
            return jax.tree.map(
                lambda one, given: broadcast_leading(given, features.shape[:-1], one.shape),
                first,
                memory,
            )
        except (ValueError, TypeError):
            raise UsageError(
                "memory must be policy.initial_memory(), or what policy.step gave for as many "
                "observations."
            ) from None


def restore_policy(stored: StoredPolicy, parts: Parts) -> Policy:
    require_unforked()
    agent = build_agent(stored.config, parts, stored.spaces)
    try:
        weights = from_arrays(within("weights", stored.arrays), agent.weight_shapes)
    except MismatchError as error:
        raise UsageError(
            f"{error}; its agent, network or critic has changed since the policy was trained."
        ) from None
    late: Any = None
    if states := within("late_states", stored.arrays):
        late = LateStates.from_stored(states)
    elif fitted := within("familiarity", stored.arrays):
        distance = within("distance", fitted)
        late = Familiarity(
            Distance(**distance) if distance else None,
            fitted["variance_weight"],
            fitted["late_novelties"],
        )
    return Policy(agent, weights, stored.seed, stored.updates_done, late)


class _InAFork(Policy):
    """A policy that raises on use, since a pool would wait for ever if unpickling raised."""

    def __getattr__(self, name: str) -> None:
        require_unforked()


def _unpickled(stored: StoredPolicy, parts: Parts) -> Policy:
    try:
        return restore_policy(stored, parts)
    except ForkError:
        return object.__new__(_InAFork)


def policy_arrays(weights: Any, late: LateStates | None) -> Arrays:
    """Name the weights and late states as `StoredPolicy` holds them."""
    return under("weights", to_arrays(weights)) | under("late_states", to_arrays(late))


def portable(parts: Parts) -> Parts:
    """Keep the parts that acting needs, and any others that pickle, but no log."""

    def is_kept(name: str) -> bool:
        if name == "data" or (name == "env" and loses_edits_in_pickle(parts.objects[name])):
            return False
        try:
            return name in ("agent", "network", "critic") or bool(pickle.dumps(parts.objects[name]))
        except Exception:  # Each kind of object refuses in its own way.
            return False

    kept = {name: part for name, part in parts.objects.items() if is_kept(name)}
    return dataclasses.replace(parts, objects=kept)


def _over_leading_axes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of one batch axis for any leading axes. `shared` arguments have none."""

    @jax.jit
    def batched(weights: Any, memory: Any, features: Any, *others: Any, shared: Any = ()) -> Any:
        require_unforked()  # Lowering a new shape can hang in a fork.
        leading = features.shape[:-1]
        rows = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[len(leading) :]), (memory, features, *others)
        )
        with full_precision():  # So that a policy acts on a GPU as on a CPU and in ONNX.
            results = function(weights, *rows, *shared)
        return jax.tree.map(lambda leaf: leaf.reshape((*leading, *leaf.shape[1:])), results)

    return batched


def _rank(agent: Agent, weights: Any, memory: Any, features: Any, familiarity: Familiarity) -> Any:
    return familiarity(*inputs_and_draws(agent, weights, memory, features))

"""A trained agent, ready to act and to value observations."""

import functools
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent, Estimates
from ecppo.agents.registry import build_agent
from ecppo.config.parts import Parts
from ecppo.envs.copying import loses_edits_in_pickle
from ecppo.errors import UsageError
from ecppo.store.arrays import MismatchError, from_arrays, to_arrays
from ecppo.store.onnx_export import write_onnx
from ecppo.store.policy_file import StoredPolicy, write_policy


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

    def __init__(self, agent: Agent, weights: Any, seed: int = 0, updates_done: Any = 0) -> None:
        self.config = agent.config
        self._agent, self._weights = agent, jax.device_put(weights)
        self._seed, self._updates_done = seed, updates_done
        self._step = jax.jit(functools.partial(_step, agent))
        self._estimate = jax.jit(functools.partial(_estimate, agent))

    def act(self, observation: Any, key: jax.Array | None = None, *, mask: Any = None) -> Any:
        """Choose an action.

        Args:
            observation: One observation, or several along leading axes.
            key: A JAX key to sample with. Without one, the most likely action is taken.
            mask: Which actions are allowed, if the observation does not hold that itself.

        Returns:
            The action. Outside JAX's transformations it is a NumPy value in the action space.

        Raises:
            UsageError: For a wrong shape, a missing or empty mask, or a policy with a memory.
        """
        if self.initial_memory() is not None:
            raise UsageError(
                "this policy has a memory: start each episode with memory = policy.initial_memory()"
                ", then call action, memory = policy.step(observation, memory)."
            )
        return self.step(observation, None, key, mask=mask)[0]

    def initial_memory(self) -> Any:
        """The memory to give `step` at an episode's start.

        Returns:
            A memory that suits any number of observations, or None if the policy has none.
        """
        return jax.tree.map(lambda leaf: leaf[0], self._agent.initial_memory(1))

    def step(
        self, observation: Any, memory: Any, key: jax.Array | None = None, *, mask: Any = None
    ) -> tuple[Any, Any]:
        """`act` for a policy with or without a memory.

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
        features = spaces.flatten(observation)
        if mask is None and (mask := spaces.mask_of(observation)) is not None:
            mask |= ~mask.any(axis=-1, keepdims=True)  # A dead end, such as a trapped snake's.
        mask = self._checked_mask(mask, features)
        memory = self._checked_memory(memory, features)
        action, memory = self._step(self._weights, memory, features, mask, key)
        is_traced = isinstance(action, jax.core.Tracer)
        return action if is_traced else spaces.actions.to_host(np.array(action))[()], memory

    def value(self, observation: Any, memory: Any = None) -> Value:
        """The discounted return to expect, without any bonus for exploring.

        Args:
            observation: As for `act`.
            memory: What `step` takes with this observation; by default an episode's first.

        Returns:
            `mean` and `uncertainty`, in the reward's units unless `normalize_rewards` was set. The
            uncertainty ranks states by how unfamiliar they are. It is no confidence interval.

        Raises:
            UsageError: For a wrong shape.
        """
        mean, draws = self._estimates(observation, memory)
        return Value(mean, draws.std(axis=-1))

    def value_draws(self, observation: Any, memory: Any = None) -> jax.Array:
        """The critic's K samples of the value, whose deviation is `value`'s uncertainty.

        Args:
            observation: As for `value`.
            memory: As for `value`.

        Returns:
            An array [..., K] in the units of `value`. PPO's single network gives K = 1.

        Raises:
            UsageError: For a wrong shape.
        """
        return self._estimates(observation, memory).draws

    def save(self, path: str | Path) -> None:
        """Write the policy as one file.

        Args:
            path: An .npz, which `load` reads without the run, or an .onnx of the greedy actions.

        Raises:
            UsageError: For another suffix, a place that cannot be written, an .npz that holds
                something else than a policy, or a part that ONNX cannot hold.
        """
        path = Path(path).expanduser()
        try:
            if path.suffix.lower() == ".npz":
                write_policy(path, self._stored())
            elif path.suffix.lower() == ".onnx":
                write_onnx(path, self._agent.feedforward(self._weights), self._agent.spaces)
            else:
                raise UsageError(f"cannot tell the format of {path}; end it in .npz or .onnx.")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return revive, (self._stored(), portable(self._agent.parts))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Policy":
        return revive(self._stored(), self._agent.parts)

    def __repr__(self) -> str:
        return f"<Policy of {self.config.agent} on {self.config.env}, seed {self._seed}>"

    def _stored(self) -> StoredPolicy:
        origin = self._seed, int(self._updates_done)
        return StoredPolicy(self.config, self._agent.spaces, *origin, to_arrays(self._weights))

    def _estimates(self, observation: Any, memory: Any) -> Estimates:
        features = self._agent.spaces.flatten(observation)
        memory = self._checked_memory(self.initial_memory() if memory is None else memory, features)
        return self._estimate(self._weights, memory, features)

    def _checked_memory(self, memory: Any, features: jax.Array) -> Any:
        first = self.initial_memory()
        try:
            return jax.tree.map(
                lambda one, given: _spread(given, features, one.shape), first, memory
            )
        except (ValueError, TypeError):
            raise UsageError(
                "memory must be policy.initial_memory(), or what policy.step gave for as many "
                "observations."
            ) from None

    def _checked_mask(self, mask: Any, features: jax.Array) -> jax.Array | None:
        spaces = self._agent.spaces
        if mask is None:
            if spaces.masked:
                raise UsageError("this policy was trained with action masks; pass mask=... too.")
            return None
        if not spaces.masked:
            raise UsageError("this policy was trained without action_mask, so it takes no mask.")
        try:
            allowed = _spread(jnp.asarray(mask) != 0, features, (spaces.actions.size,))
        except (ValueError, TypeError):
            raise UsageError(
                f"mask must have {spaces.actions.size} entries for each observation."
            ) from None
        if not isinstance(allowed, jax.core.Tracer):
            starts = np.cumsum([0, *getattr(spaces.actions, "sizes", ())[:-1]])
            if not np.logical_or.reduceat(np.asarray(allowed), starts, axis=-1).all():
                raise UsageError("the mask bars every action of a choice; allow at least one.")
        return allowed


def revive(stored: StoredPolicy, parts: Parts) -> Policy:
    agent = build_agent(stored.config, parts, stored.spaces)
    try:
        weights = from_arrays(stored.weights, jax.eval_shape(agent.init_weights, jax.random.key(0)))
    except MismatchError as error:
        raise UsageError(
            f"{error}; the policy's network or critic has changed since it was trained."
        ) from None
    return Policy(agent, weights, stored.seed, stored.updates_done)


def portable(parts: Parts) -> Parts:
    """Acting needs only network and critic. Other parts stay behind unless they pickle whole."""

    def travels(name: str) -> bool:
        if name == "env" and loses_edits_in_pickle(parts.objects[name]):
            return False
        try:
            return name in ("network", "critic") or bool(pickle.dumps(parts.objects[name]))
        except Exception:  # Each kind of object refuses in its own way.
            return False

    return Parts({name: part for name, part in parts.objects.items() if travels(name)})


def _spread(array: jax.Array, features: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """`array`, which ends in `shape`, for each observation."""
    if np.shape(array)[np.ndim(array) - len(shape) :] != shape:
        raise ValueError
    return jnp.broadcast_to(array, (*features.shape[:-1], *shape))


def _as_rows(tree: Any, leading: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(leading) :]), tree)


def _as_given(tree: Any, leading: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape((*leading, *leaf.shape[1:])), tree)


def _step(agent: Agent, weights: Any, memory: Any, features: jax.Array, mask: Any, key: Any) -> Any:
    leading = features.shape[:-1]
    memory, features, mask = _as_rows((memory, features, mask), leading)
    return _as_given(agent.act(weights, memory, features, mask, key), leading)


def _estimate(agent: Agent, weights: Any, memory: Any, features: jax.Array) -> Estimates:
    """With the draws along the last axis."""
    leading = features.shape[:-1]
    mean, draws = agent.values(weights, *_as_rows((memory, features), leading))
    return _as_given(Estimates(mean, draws.T), leading)

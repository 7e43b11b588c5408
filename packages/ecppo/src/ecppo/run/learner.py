"""Training inside a loop that the user owns."""

import copy
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from ecppo.config.parts import Parts, split_parts
from ecppo.config.reading import gather, make_config
from ecppo.config.recipes import with_recipe
from ecppo.config.settings import INCIDENTAL, FilledConfig
from ecppo.core.spaces import Spaces
from ecppo.envs.host.pool import require_numbers
from ecppo.errors import UsageError
from ecppo.learning.state import must_be_finite
from ecppo.plugins import OBJECT_PREFIX
from ecppo.run.arguments import (
    checked_flags,
    checked_mask,
    checked_observations,
    checked_rows,
    flat_mask,
)
from ecppo.run.old_states import completed
from ecppo.run.policy import Policy
from ecppo.run.stepwise import Stepwise
from ecppo.run.training import extended
from ecppo.run.warm_start import options_for, with_inherited
from ecppo.store.arrays import MismatchError, from_arrays, to_arrays, under, within
from ecppo.store.history import in_column_order
from ecppo.store.learner_file import StoredLearner, read_learner, write_learner

_OF_THE_LOOP = {"env", "env_args", "env_params", "env_processes", "log_info", "curriculum"}
_REFUSED = _OF_THE_LOOP | INCIDENTAL - {"seed", "backend"}


class Learner:
    """An agent for a simulator, game or plant that owns the loop: call `act` and `observe` in turn.

    It learns as `train` does. A call that raises an error changes nothing, and can be made again.

    Args:
        observation_space: The Gymnasium space of one copy's observation.
        action_space: That of its action.
        config: A TOML file of settings, which those given here override.
        trust: As for `train`.
        **settings: Those of `train`, but for the ones about its environment and host loop.
            `num_envs` is the number of copies that act at once.

    Attributes:
        config: The settings, with each one filled in.

    Example:
        >>> env = gymnasium.make("CartPole-v1")
        >>> learner = Learner(env.observation_space, env.action_space, num_envs=1, steps=256)
        >>> observation, _ = env.reset(seed=0)
        >>> while learner.steps_done < 256:
        ...     [action] = learner.act([observation])
        ...     observation, reward, terminated, truncated, _ = env.step(action)
        ...     _ = learner.observe([reward], [terminated], [truncated], [observation])
        ...     if terminated or truncated:
        ...         observation, _ = env.reset()
        >>> learner.metrics["episode_return"].shape
        (2,)
    """

    _time: int
    """The steps of the current rollout that have been observed."""
    _awaiting: bool
    """Whether `observe` is due."""
    _carried: Any
    """The statistics of the observations and the memory, as the latest `act` left them."""
    _warned: bool

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        config: str | Path | None = None,
        trust: bool = False,
        **settings: Any,
    ) -> None:
        given = gather(None, config, settings)
        if refused := sorted(settings.keys() & _REFUSED):
            raise UsageError(f"a Learner has no use for {refused[0]}, since the loop is yours.")
        # A file may be one that `train` reads too.
        given = {name: value for name, value in given.items() if name not in _REFUSED}
        labelled, parts = split_parts(with_inherited(given, trust=trust))
        labelled["env"] = f"{OBJECT_PREFIX}Learner"
        draft = make_config(labelled, draft=True)
        spaces = _described(draft, observation_space, action_space)
        checked = make_config(with_recipe(labelled, draft, spaces, copies=draft.num_envs))
        self._begin(checked, parts, spaces)
        if checked.init is not None:
            self._enter_rollout(self._stepwise.warm_state())

    def act(self, observations: Any, *, mask: Any = None) -> np.ndarray:
        """Sample an action for each copy.

        Args:
            observations: [num_envs, ...], or a dict or tuple of such. After an episode's end, that
                copy's is the first of its next one.
            mask: With `action_mask`, the actions that are allowed, [num_envs, actions], unless
                the observations hold that themselves.

        Returns:
            The actions, [num_envs, ...], each in the action space.

        Raises:
            UsageError: For a wrong shape, a NaN, a bad mask, or if `observe` is due.
        """
        if self._awaiting:
            raise UsageError(
                "act was called twice in a row. Report what its actions brought to observe, or "
                "call restart if they were never taken."
            )
        spaces, count, time, buffer = self._spaces, self.config.num_envs, self._time, self._buffer
        parts = checked_observations("observations", spaces, observations, count)
        if mask is not None:
            if not spaces.masked:
                raise UsageError("this learner takes no mask; construct it with action_mask=True.")
            flat = flat_mask(mask, (count,), spaces.actions.size)
            mask = checked_rows("mask", flat, (count, spaces.actions.size))
        mask = checked_mask(spaces, mask, parts, (count,))
        ended = (buffer.terminated[time - 1] | buffer.truncated[time - 1]) & (time > 0)
        ends = ended, (buffer.terminated[:time] | buffer.truncated[:time]).any(axis=0)
        flat, actions, chosen = jax.device_get(
            self._stepwise.choose(self._state, self._carried, np.int32(time), ends, parts, mask)
        )
        if time > 0 and not self._warned and (flat != buffer.finals[time - 1])[~ended].any():
            warnings.warn(
                "act got other observations than observe's final_observations, in a copy whose "
                "episode goes on. Those must be what each step led to, in every copy: the last of "
                "a rollout are bootstrapped from.",
                stacklevel=2,
            )
            self._warned = True
        buffer.observations[time], buffer.actions[time] = flat, chosen.actions
        buffer.log_probs[time] = chosen.log_probs
        if mask is not None:
            buffer.masks[time] = mask
        self._carried, self._awaiting = (chosen.moments, chosen.memory), True
        return spaces.actions.to_host(actions)

    def observe(
        self, rewards: Any, terminated: Any, truncated: Any, final_observations: Any
    ) -> dict[str, float] | None:
        """Report what the actions brought. It learns whenever a rollout is full.

        Args:
            rewards: [num_envs].
            terminated: Whether each copy's episode has ended by the task's own rules.
            truncated: Whether it was cut off, as by a time limit.
            final_observations: What the step led to in every copy, before any reset.

        Returns:
            The update's metrics if it learned, and else None.

        Raises:
            UsageError: For a wrong shape, a NaN, if `act` is due, or if learning diverges.
        """
        if not self._awaiting:
            raise UsageError("observe must follow act, once for each step; call act first.")
        count, time, buffer = self.config.num_envs, self._time, self._buffer
        finals = checked_observations("final_observations", self._spaces, final_observations, count)
        # These rows count only once `_time` has moved past them.
        buffer.rewards[time] = checked_rows("rewards", rewards, (count,))
        buffer.terminated[time] = checked_flags("terminated", terminated, count)
        buffer.truncated[time] = checked_flags("truncated", truncated, count)
        buffer.finals[time] = self._stepwise.flatten(finals)
        if time + 1 == self.config.rollout_steps:
            return self._learn()
        self._time, self._awaiting = time + 1, False
        return None

    def restart(self) -> None:
        """Forget the unfinished episodes and rollout, when the copies have had to start anew."""
        self._enter_rollout(self._stepwise.restart(self._state))

    def policy(self) -> Policy:
        """A copy of the policy, as of the last update.

        Returns:
            The policy.
        """
        state, agent = self._state, self._stepwise.agent
        return Policy(agent, state.weights, self.config.seed, self._updates, state.late_states)

    @property
    def steps_done(self) -> int:
        """The steps of all copies that have been observed, but for those that `restart` forgot."""
        return self._updates * self.config.batch_size + self._time * self.config.num_envs

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """Those of `Result.metrics`, each with an entry for every update so far."""
        names = in_column_order({n for row in self._rows for n in row} | self._names, self.config)
        return {n: np.array([row.get(n, np.nan) for row in self._rows], np.float32) for n in names}

    def save(self, path: str | Path) -> None:
        """Write all that it knows as one file, at any point of the loop.

        Args:
            path: A new file, or an earlier learner's, which is replaced whole or not at all.

        Raises:
            UsageError: For a place that cannot be written, or a file that holds something else.
        """
        arrays = to_arrays(self._stored()) | under("metrics", self.metrics)
        signature = self._stepwise.agent._parts.signature(self.config)
        stored = StoredLearner(self.config, self._spaces, arrays, signature)
        write_learner(Path(path).expanduser(), stored)

    @classmethod
    def load(
        cls, path: str | Path, *, steps: float | None = None, trust: bool = False, **parts: Any
    ) -> "Learner":
        """Continue from a file, to the same bits as if it had never stopped.

        Args:
            path: What `save` wrote. Unless the copies are still where they were, call `restart`.
            steps: A larger total budget, as for `resume`.
            trust: As for `ecppo.load`.
            **parts: Parts that were given as objects must be passed again, under the same names.

        Returns:
            The learner.

        Raises:
            UsageError: For a missing, damaged or newer file, or a part that has changed.
        """
        config, spaces, arrays, signature = read_learner(Path(path).expanduser())
        learner = cls.__new__(cls)
        learner._begin(
            config if steps is None else extended(config, steps),
            Parts.of_file(path, config, signature, parts, trust=trust),
            spaces,
        )
        metrics = within("metrics", arrays)
        rest = {name: array for name, array in arrays.items() if not name.startswith("metrics/")}
        state = completed(learner._stepwise.agent, within("state", rest), learner._state, None)
        rest = {n: array for n, array in rest.items() if not n.startswith("state/")}
        try:
            stored = from_arrays(rest | under("state", state), learner._stored())
        except MismatchError as error:
            raise UsageError(
                f"{path} does not fit: {error}. A part has changed since it was saved."
            ) from None
        learner._enter_rollout(jax.device_put(stored["state"]))
        learner._buffer, learner._carried = stored["rollout"], (stored["moments"], stored["memory"])
        learner._time, learner._awaiting = int(stored["time"]), bool(stored["awaiting"])
        learner._rows = [
            dict(zip(metrics, row, strict=True)) for row in zip(*metrics.values(), strict=True)
        ]
        return learner

    def _begin(self, config: FilledConfig, parts: Parts, spaces: Spaces) -> None:
        self.config, self._spaces = config, spaces
        self._stepwise = Stepwise(config, parts, spaces)
        self._buffer = self._stepwise.blank_buffer()
        self._names = set(self._stepwise.learn.out_info[1])
        self._rows: list[dict[str, float]] = []
        self._warned = False
        self._enter_rollout(self._stepwise.first_state)

    def _enter_rollout(self, state: Any) -> None:
        self._state, self._updates = state, int(state.update)
        self._carried = state.weights.observation_moments, state.episodes.memory
        self._time, self._awaiting = 0, False

    def _stored(self) -> dict[str, Any]:
        moments, memory = self._carried
        place = {"time": np.int32(self._time), "awaiting": np.bool_(self._awaiting)}
        return {
            "state": self._state,
            "rollout": self._buffer,
            "moments": moments,
            "memory": memory,
        } | place

    def _learn(self) -> dict[str, float]:
        is_spent = self._updates >= self.config.updates and self.config.anneal_learning_rate
        if is_spent and self._updates == self.config.updates:
            warnings.warn(
                f"The budget of {self.config.steps:,} steps is spent, so the learning rate is 0. "
                "To go on, save, and load with more steps; or set anneal_learning_rate=False.",
                stacklevel=3,
            )
        state, metrics = self._stepwise.learn(
            self._state, self._buffer, np.float32(self.config.updates)
        )
        row = {name: float(metrics[name]) for name in in_column_order(metrics, self.config)}
        losses = [value for name, value in row.items() if must_be_finite(name)]
        if not all(
            np.isfinite(x).all() for x in (np.array(losses), *to_arrays(state.weights).values())
        ):
            raise UsageError(
                f"update {self._updates} met a NaN or an infinity, and was not kept. Call restart "
                "to drop its rollout. If that recurs, scale the inputs or lower the learning rate."
            )
        if is_spent:  # Weights that no longer learn could not follow moving statistics.
            held = self._state.weights.observation_moments
            state = state._replace(weights=state.weights._replace(observation_moments=held))
        self._rows.append(row)
        self._enter_rollout(state)
        return dict(row)


def _described(config: FilledConfig, observation_space: Any, action_space: Any) -> Spaces:
    for name, space in (("observation_space", observation_space), ("action_space", action_space)):
        if not isinstance(space, gymnasium.Space):
            raise UsageError(
                f"{name} must be a gymnasium.spaces.Space, not a {type(space).__name__}."
            )
    example = copy.deepcopy(observation_space).sample()  # A copy leaves its generator alone.
    require_numbers(observation_space, example)
    return options_for(config).describe(example, observation_space, action_space)

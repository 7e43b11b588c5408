"""Training inside a loop that the user owns."""

import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ecppo.agents.base import values_need_masks
from ecppo.agents.configuration import draft_config, make_config, parts_of
from ecppo.config.logs import LogSettings
from ecppo.config.parts import Parts
from ecppo.config.reading import gather
from ecppo.config.settings import INCIDENTAL, Config
from ecppo.core.arrays import MismatchError, from_arrays, leaf_names, to_arrays, under, within
from ecppo.core.ring import rows_in, trimmed, with_rows, without_rows
from ecppo.core.spaces import Spaces
from ecppo.envs.host.spaces import spaces_of_gymnasium
from ecppo.errors import UsageError
from ecppo.learning.episodes import Returns
from ecppo.learning.state import endless_budget, must_be_finite
from ecppo.learning.transitions import Moment
from ecppo.logs.reading import named
from ecppo.loops.autoreset import Resets, checked_mode
from ecppo.loops.stepwise import Stepwise
from ecppo.migrations.states import upgrade_learner_state
from ecppo.plugins import OBJECT_PREFIX
from ecppo.policies.arguments import (
    checked_flags,
    checked_mask,
    checked_observations,
    checked_rows,
    flat_features,
    flat_mask,
)
from ecppo.policies.policy import Policy
from ecppo.store.history import in_column_order
from ecppo.store.learner_file import Loop, StoredLearner, read_learner, write_learner
from ecppo.training.capacity import explain_out_of_memory
from ecppo.training.logged import open_log, reading_config, with_agent_for
from ecppo.training.runs import extended
from ecppo.training.warm_start import options_for, with_inherited

_ENV_SETTINGS = {"env", "env_args", "env_params", "env_processes", "log_info", "curriculum"}
_REFUSED = _ENV_SETTINGS | INCIDENTAL - {"seed", "backend"}


class Learner:
    """An agent for a simulator, game or plant that owns the loop: call `act` and `observe` in turn.

    It learns as `train` does. A call that raises an error changes nothing, and can be made again.

    Args:
        observation_space: The Gymnasium space of one environment's observation.
        action_space: The Gymnasium space of one environment's action.
        config: A TOML file of settings, which those given here override.
        trust: As for `train`.
        autoreset_mode: A vector's `metadata["autoreset_mode"]`. Under "NextStep", the step after an
            episode's end only resets its environment, and is not learned from.
        **settings: Those of `train`, but for the ones about its environment and host loop.
            `num_envs` environments act at once. Without `steps` it learns for ever. With `data`
            it first trains on that log.

    Attributes:
        config: The settings, with each one filled in.

    Example:
        >>> import gymnasium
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
        (8,)
    """

    _time: int
    """The steps of the current rollout that have been observed."""
    _observe_due: bool
    """Whether `observe` is due."""
    _carry: Any
    """The carry that the agent's latest `explore` returned."""
    _returns: Returns
    _warned: bool
    _resets: Resets
    _unreported: dict[str, float] | None
    """The metrics of an update that `act` made."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        config: str | Path | None = None,
        trust: bool = False,
        autoreset_mode: Any = None,
        **settings: Any,
    ) -> None:
        given = gather(None, config, settings)
        if refused := sorted(settings.keys() & _REFUSED):
            raise UsageError(f"a Learner has no use for {refused[0]}, since the loop is yours.")
        # A file may be one that `train` reads too.
        given = {name: value for name, value in given.items() if name not in _REFUSED}
        given = with_inherited(given, trust=trust) | {"env": f"{OBJECT_PREFIX}Learner"}
        has_log, log = given.get("data") is not None, None
        given |= {"data": named(given["data"])} if has_log else {}
        draft = reading_config(given) if has_log else draft_config(given)
        spaces = spaces_of_gymnasium(options_for(draft), observation_space, action_space)
        if isinstance(draft, LogSettings) and has_log:
            given = with_agent_for(spaces, given)
            spaces = (log := open_log(draft, parts_of(given), spaces)).spaces
        checked = make_config(given | {"num_envs": draft.num_envs}, spaces)
        loop = Loop(checked_mode(autoreset_mode), endless=given.get("steps") is None)
        self._begin(checked, parts_of(given), spaces, loop)
        if checked.init is not None or log is not None:
            self._enter_rollout(self._stepwise.warm_state(log))

    def act(self, observations: Any, *, mask: Any = None) -> np.ndarray:
        """Sample an action for each environment.

        Args:
            observations: [num_envs, ...], or a dict or tuple of such. After an episode's end, that
                environment's is the first of its next one, unless its next step resets it.
            mask: With `action_mask`, the actions that are allowed, [num_envs, actions], unless
                the observations hold that themselves.

        Returns:
            The actions, [num_envs, ...], each in the action space.

        Raises:
            UsageError: For a wrong shape, a NaN, a bad mask, or if `observe` is due.
        """
        if self._observe_due:
            raise UsageError(
                "act was called twice in a row. Report what its actions brought to observe, or "
                "call restart if they were never taken."
            )
        spaces, count, buffer = self._spaces, self.config.num_envs, self._buffer
        parts = checked_observations("observations", spaces, observations, count)
        mask = checked_mask(spaces, self._flat_mask(mask), parts, (count,))
        if self._time > 0 and mask is not None:
            goes_on = ~self._resets.ended
            buffer.next_masks[self._time - 1, goes_on] = np.asarray(mask)[goes_on]
        if self._time == self.config.rollout_steps:
            self._unreported = self._learn()
        time, ended = self._time, self._resets.ended
        is_first = ended if buffer.idle is None else ended | buffer.idle[time - 1]
        is_first = is_first | (self._is_restarted and time == 0)
        moment = Moment(parts, mask, is_first, None, np.int32(time), self._budget)
        (flat, actions, *extras), carry = self._stepwise.explore(self._leaves, self._carry, moment)
        may_warn = time > 0 and not self._warned
        if may_warn and (flat != buffer.next_observations[time - 1])[~ended].any():
            warnings.warn(
                "act got other observations than observe's final_observations, in an environment "
                "whose episode goes on. Those must be what each step led to, in every "
                "environment: the last of a rollout are bootstrapped from.",
                stacklevel=2,
            )
            self._warned = True
        buffer.observations[time], buffer.actions[time] = flat, actions
        if mask is not None:
            buffer.masks[time] = mask
        for rows, extra in zip(jax.tree.leaves(buffer.extras), extras, strict=True):
            rows[time] = extra
        self._carry, self._observe_due = carry, True
        return spaces.actions.to_host(actions)

    def observe(
        self,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        final_observations: Any,
        *,
        mask: Any = None,
    ) -> dict[str, float] | None:
        """Report what the actions brought. It learns whenever a rollout is full.

        Args:
            rewards: [num_envs].
            terminated: Whether each environment's episode has ended by the task's own rules.
            truncated: Whether it was cut off, as by a time limit.
            final_observations: What the step led to in every environment, before any reset.
            mask: The actions that are allowed there. Only an agent that values actions uses it.
                Without it, such an agent waits for the next `act`'s mask before it learns.

        Returns:
            The metrics of an update since the last call, and else None.

        Raises:
            UsageError: For a wrong shape, a NaN, if `act` is due, or if learning diverges.
        """
        if not self._observe_due:
            raise UsageError("observe must follow act, once for each step; call act first.")
        count, time, buffer = self.config.num_envs, self._time, self._buffer
        finals = checked_observations("final_observations", self._spaces, final_observations, count)
        # These rows count only once `_time` has moved past them.
        buffer.rewards[time] = checked_rows("rewards", rewards, (count,))
        buffer.terminated[time] = checked_flags("terminated", terminated, count)
        buffer.truncated[time] = checked_flags("truncated", truncated, count)
        buffer.next_observations[time] = flat_features(self._spaces, finals, self._stepwise.flatten)
        if buffer.idle is not None:
            buffer.idle[time] = idle = self._resets.ended
            buffer.rewards[time, idle] = buffer.terminated[time, idle] = 0
            buffer.truncated[time, idle] = False
        mask = self._spaces.mask_of(finals) if mask is None else self._flat_mask(mask)
        if buffer.next_masks is not None:
            buffer.next_masks[time] = False if mask is None else mask
        ended = buffer.terminated[time] | buffer.truncated[time]
        resets = self._resets.after(
            buffer.observations[time], buffer.rewards[time], ended, buffer.next_observations[time]
        )
        if self._loop.autoreset_mode is None:
            resets.require_real_steps()
        waits = mask is None and self._spaces.masked and values_need_masks(self._stepwise.agent)
        metrics = self._unreported
        if time + 1 == self.config.rollout_steps and not waits:
            metrics = self._learn()
        else:
            self._time, self._observe_due = time + 1, False
        self._resets, self._unreported = resets, None
        return metrics

    def restart(self) -> None:
        """Forget the unfinished episodes and rollout, after the environments were reset."""
        restarted = self._stepwise.restart(without_rows(self._state))
        self._enter_rollout(with_rows(restarted, rows_in(self._state)))
        self._returns = self._returns.restarted()
        self._resets = self._resets._replace(ended=np.zeros_like(self._resets.ended))

    def policy(self) -> Policy:
        """Return a copy of the policy, as of the last update.

        Returns:
            The policy.
        """
        state, agent = self._state, self._stepwise.agent
        return Policy(agent, state.weights, self.config.seed, self._updates, state.late_states)

    @property
    def steps_done(self) -> int:
        """The steps observed in all environments, but for those that `restart` forgot."""
        return self._updates * self.config.batch_size + self._time * self.config.num_envs

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """The metrics of `Result.metrics`, each with an entry for every update so far."""
        names = in_column_order({n for row in self._rows for n in row} | self._names, self.config)
        return {n: np.array([row.get(n, np.nan) for row in self._rows], np.float32) for n in names}

    def save(self, path: str | Path) -> None:
        """Write the learner's whole state to one file, at any point of the loop.

        Args:
            path: A new file, or an earlier learner's, which is replaced whole or not at all.

        Raises:
            UsageError: For a place that cannot be written, or a file that holds something else.
        """
        arrays = to_arrays(trimmed(self._stored())) | under("metrics", self.metrics)
        signature = self._stepwise.agent.parts.signature(self.config)
        stored = StoredLearner(self.config, self._spaces, self._loop, arrays, signature)
        write_learner(Path(path).expanduser(), stored)

    @classmethod
    def load(
        cls, path: str | Path, *, steps: float | None = None, trust: bool = False, **parts: Any
    ) -> "Learner":
        """Continue from a file, to the same bits as if it had never stopped.

        Args:
            path: What `save` wrote. Unless the environments kept their states, call `restart`.
            steps: A larger total budget, as for `resume`.
            trust: As for `ecppo.load`.
            **parts: Parts that were given as objects must be passed again, under the same names.

        Returns:
            The learner.

        Raises:
            UsageError: For a missing, damaged or newer file, or a part that has changed.
        """
        config, spaces, loop, arrays, signature, version = read_learner(Path(path).expanduser())
        learner = cls.__new__(cls)
        learner._begin(
            config if steps is None else extended(config, steps),
            Parts.of_file(path, config, signature, parts, trust=trust),
            spaces,
            loop if steps is None else loop._replace(endless=False),
        )
        metrics = within("metrics", arrays)
        rest = {name: array for name, array in arrays.items() if not name.startswith("metrics/")}
        like = learner._stored()
        fresh = to_arrays(like)
        rest = upgrade_learner_state(rest, version, fresh)
        of_rings = fresh.keys() - set(leaf_names(without_rows(like)))
        rest |= {name: _padded(rest[name], fresh[name]) for name in of_rings & rest.keys()}
        try:
            stored = from_arrays(rest, like)
        except MismatchError as error:
            raise UsageError(
                f"{path} does not fit: {error}. A part has changed since it was saved."
            ) from None
        learner._enter_rollout(jax.device_put(stored["state"]))
        learner._buffer, learner._carry = stored["rollout"], stored["carry"]
        learner._resets, learner._returns = stored["resets"], stored["returns"]
        learner._time, learner._observe_due = int(stored["time"]), bool(stored["awaiting"])
        learner._is_restarted = bool(stored["is_restarted"])
        learner._rows = [
            dict(zip(metrics, row, strict=True)) for row in zip(*metrics.values(), strict=True)
        ]
        return learner

    def _begin(self, config: Config, parts: Parts, spaces: Spaces, loop: Loop) -> None:
        self._stepwise = Stepwise(config, parts, spaces, loop)
        self.config, self._spaces, self._loop = self._stepwise.agent.config, spaces, loop
        self._buffer, self._returns = self._stepwise.blank_rollout(), Returns.start(config.num_envs)
        self._resets, self._unreported = Resets.start(self._buffer.observations[0]), None
        self._names = set(self._stepwise.learn.out_info[2])
        self._rows: list[dict[str, float]] = []
        self._warned = False
        self._enter_rollout(self._stepwise.first_state)

    def _enter_rollout(self, state: Any, *, goes_on: bool = False) -> None:
        self._keep(state)
        self._updates = int(state.update)
        self._carry = self._stepwise.begin_rollout(state, self._carry if goes_on else None)
        self._time, self._observe_due, self._is_restarted = 0, False, not goes_on

    def _keep(self, state: Any) -> None:
        self._state, self._leaves = state, jax.tree.leaves(state)

    def _stored(self) -> dict[str, Any]:
        return {
            "state": self._state,
            "rollout": self._buffer,
            "carry": self._carry,
            "resets": self._resets,
            "returns": self._returns,
            "time": np.int32(self._time),
            "awaiting": np.bool_(self._observe_due),
            "is_restarted": np.bool_(self._is_restarted),
        }

    def _flat_mask(self, mask: Any) -> np.ndarray | None:
        if mask is None:
            return None
        if not self._spaces.masked:
            raise UsageError("this learner takes no mask; construct it with action_mask=True.")
        count, size = self.config.num_envs, self._spaces.actions.size
        return checked_rows("mask", flat_mask(mask, (count,), size), (count, size))

    @property
    def _budget(self) -> np.float32:
        updates = self.config.updates
        return np.float32(endless_budget(updates, self._updates) if self._loop.endless else updates)

    def _learn(self) -> dict[str, float]:
        if self._updates == self._budget and getattr(self.config, "anneal_learning_rate", False):
            warnings.warn(
                f"The budget of {self.config.steps:,} steps is spent, so the learning rate is 0. "
                "To go on, save, and load with more steps. A Learner without steps never stops.",
                stacklevel=3,
            )
        with explain_out_of_memory(self._stepwise.agent):
            state, returns, metrics = jax.block_until_ready(
                self._stepwise.learn(
                    without_rows(self._state),
                    rows_in(self._state),
                    self._returns,
                    self._buffer,
                    self._budget,
                )
            )
        # If this update is not kept, its rows lie past the old count, and are never drawn.
        self._keep(with_rows(self._state, rows_in(state)))
        row = {name: float(metrics[name]) for name in in_column_order(metrics, self.config)}
        losses = [value for name, value in row.items() if must_be_finite(name)]
        if not all(
            np.isfinite(x).all() for x in (np.array(losses), *to_arrays(state.weights).values())
        ):
            raise UsageError(
                f"update {self._updates} met a NaN or an infinity, and was not kept. Call restart "
                f"to drop its rollout. {self._stepwise.agent.explain_nan(row)}"
            )
        self._rows.append(row)
        self._returns = returns
        self._enter_rollout(state, goes_on=True)
        return dict(row)


def _padded(rows: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """Put a ring's `trimmed` rows into an `empty` one. `from_arrays` names any misfit."""
    if rows.shape[1:] != empty.shape[1:] or len(rows) >= len(empty):
        return rows
    empty[: len(rows)] = rows
    return empty

"""Measures a policy's returns, and how well its critic predicted them."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.config.declaration import Table, Whole, convert
from ecppo.config.logs import is_offline
from ecppo.config.settings import env_options
from ecppo.core.intervals import mean_interval
from ecppo.envs.base import Environment
from ecppo.envs.make import make_environment, vector_size
from ecppo.errors import UsageError
from ecppo.evaluation.controllers import ONE_INSTANCE, episode_returns
from ecppo.evaluation.episodes import Evaluator, Played, check_episodes
from ecppo.evaluation.video import record, require_writable
from ecppo.policies.policy import Policy


@dataclass(frozen=True)
class ValueCheck:
    """The critic's value at the start of each episode, against the discounted return that followed.

    Where a time limit bootstraps, the critic's value stands for the part that was cut off.
    """

    predicted: float
    """The mean value."""
    observed: float
    """The mean discounted return."""
    rms_error: float
    """The root mean square of their difference. It includes the randomness of each episode."""
    uncertainty: float
    """The mean uncertainty that the critic claimed."""


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured."""

    returns: np.ndarray
    """Each episode's return."""
    mean: float
    """The mean return."""
    low: float
    """The lower end of the mean's 95% bootstrap interval."""
    high: float
    """The upper end of that interval."""
    value: ValueCheck | None = None
    """The critic's mean value at the episodes' starts (`predicted`), beside the discounted return
    that followed (`observed`), with `rms_error` and the claimed `uncertainty`. None if the values
    are not in the reward's units, as with `normalize_rewards` or `intrinsic_reward`."""


def evaluate(
    policy: Policy | Callable[[Any], Any],
    env: Any = None,
    *,
    episodes: int = 100,
    greedy: bool = False,
    seed: int = 0,
    num_envs: int = 64,
    env_args: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
) -> Evaluation:
    """Play whole episodes.

    Args:
        policy: From `load` or `Result.policy`. As a baseline it may be a function from one
            observation to an action, which plays one episode after another in `env`.
        env: Anything that `train` takes; by default the environment that the policy was trained in.
        episodes: How many to play.
        greedy: Take the most likely action, not a sampled one.
        seed: Fixes the episodes and the actions that are sampled.
        num_envs: How many environments play at once. A policy that was trained in just
            one instance of a Gymnasium environment is evaluated in one.
        env_args: Arguments of the environment's constructor. Without `env`, they go on top of
            those of training.
        env_params: Likewise, fields to replace in a gymnax environment's parameters.
        video: An .mp4 or .gif to record one more episode in.

    Returns:
        The returns, and a check of the critic against them.

    Raises:
        UsageError: If the environment has other spaces than the policy, never ends an episode, or
            cannot render a video.

    Example:
        >>> policy = ecppo.train("Catch-bsuite", agent="ppo", steps=100_000).policy()
        >>> evaluation = evaluate(policy, episodes=50, greedy=True)
        >>> evaluation.returns.shape, evaluation.mean > 0.9
        ((50,), True)
    """
    seed = convert("seed", Whole, seed)
    if not isinstance(policy, Policy):
        if video is not None:
            raise UsageError("video needs a Policy; leave it out for a function.")
        check_episodes(episodes := convert("episodes", Whole, episodes))
        with environment_of_controller(policy, env, env_args, env_params) as made:
            returns = episode_returns(policy, made, seed, episodes)
        return Evaluation(returns, *mean_interval(returns))
    arena = Arena(policy, env, env_args, env_params)
    with arena.evaluator(episodes, num_envs, greedy=greedy) as evaluator:
        if video is not None:
            arena.record(policy, Path(video).expanduser(), seed, greedy=greedy)
        return evaluate_with(evaluator, policy, seed)


@contextlib.contextmanager
def environment_of_controller(
    controller: Any, env: Any, args: Any, params: Any
) -> Iterator[Environment]:
    if not callable(controller):
        raise UsageError(
            "the policy must be a Policy, from result.policy() or ecppo.load(folder), or a "
            f"function from an observation to an action, not a {type(controller).__name__}."
        )
    if env is None:
        raise UsageError("a function was not trained in any environment; give env as well.")
    tables = {
        "args": convert("env_args", Table, args or {}),
        "params": convert("env_params", Table, params or {}),
    }
    made = make_environment(env, dataclasses.replace(ONE_INSTANCE, **tables))
    try:
        yield made
    finally:
        made.shutdown()


class Arena:
    """The environment in which the policies of one run are evaluated."""

    def __init__(self, policy: Policy, env: Any, args: Any, params: Any) -> None:
        self.agent, config = policy._agent, policy.config
        if env is None and is_offline(config):
            raise UsageError("this policy was trained from a log alone; name an environment.")
        self._is_training_env = env is None
        self._source = self.agent.parts.env(config) if env is None else env
        options = env_options(config).continuing(self.agent.spaces)
        old_args, old_params = (options.args, options.params) if env is None else ({}, {})
        self._options = dataclasses.replace(
            options,
            args={**old_args, **convert("env_args", Table, args or {})},
            params={**old_params, **convert("env_params", Table, params or {})},
            num_envs=options.num_envs if env is None else None,
            instances=1 if options.instances == 1 else None,
            processes=options.processes if env is None else 1,
            log_info=(),
        )

    @contextlib.contextmanager
    def evaluator(self, episodes: int, num_envs: int, *, greedy: bool) -> Iterator[Evaluator]:
        episodes = convert("episodes", Whole, episodes)
        num_envs = convert("num_envs", Whole, num_envs)
        if num_envs == 1:
            self._options = dataclasses.replace(self._options, instances=1)
        with self._opened(render=False) as env:
            yield Evaluator(env, self.agent, episodes, num_envs, greedy=greedy, check_values=True)

    def opened_alone(self) -> contextlib.AbstractContextManager[Environment]:
        self._options = dataclasses.replace(self._options, instances=1)
        return self._opened(render=False)

    def record(self, policy: Policy, path: Path, seed: int, *, greedy: bool) -> None:
        require_writable(path)
        with self._opened(render=True) as env:
            record(path, env, self.agent, policy._weights, seed, greedy=greedy)

    @contextlib.contextmanager
    def _opened(self, *, render: bool) -> Iterator[Environment]:
        env = make_environment(self._source, dataclasses.replace(self._options, render=render))
        try:
            if spaces := self.agent.spaces.shaped_like(env.spaces):
                self.agent = dataclasses.replace(self.agent, spaces=spaces)
            elif env.spaces != self.agent.spaces:
                raise UsageError(
                    "the environment does not fit the policy, which was trained for "
                    f"{self.agent.spaces.differences(env.spaces)}."
                )
            if env.unsaved_state is not None:
                warnings.warn(f"This evaluation may mislead: {env.unsaved_state}", stacklevel=1)
            is_users_vector = vector_size(self._source) is not None
            with env.lending():  # To a video, which is made while an evaluator is open.
                yield env.for_evaluation() if self._is_training_env and not is_users_vector else env
        finally:
            env.shutdown()


def evaluate_with(evaluator: Evaluator, policy: Policy, seed: int) -> Evaluation:
    played = evaluator.play(policy._weights, seed)
    return Evaluation(played.returns, *mean_interval(played.returns), _value_check(played))


def _value_check(played: Played) -> ValueCheck | None:
    values, observed = np.float64(played.values), np.float64(played.discounted)
    if not np.isfinite(values - observed).all():
        return None
    error = np.sqrt(np.mean((values - observed) ** 2))
    return ValueCheck(
        *map(float, (values.mean(), observed.mean(), error, played.uncertainties.mean()))
    )

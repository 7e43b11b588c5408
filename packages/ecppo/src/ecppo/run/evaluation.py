"""Episode returns without a bias towards short episodes."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.ppo.model import Model, Weights
from ecppo.config.reading import convert
from ecppo.core.intervals import mean_interval
from ecppo.envs.base import Environment
from ecppo.envs.make import make_environment
from ecppo.errors import UsageError
from ecppo.run.policy import Policy

MAX_EPISODES = 100_000
MAX_EPISODE_STEPS = 100_000


class EndlessEpisodeError(UsageError):
    pass


@dataclass(frozen=True)
class Evaluation:
    """Each episode's return, and their mean with a 95% bootstrap interval."""

    returns: np.ndarray
    mean: float
    low: float
    high: float


class Evaluator:
    """Every copy of the environment plays a fixed number of episodes to their end.

    Taking the first episodes to finish instead would favour short ones.
    """

    def __init__(
        self, env: Environment, model: Model, episodes: int, num_envs: int, *, greedy: bool
    ) -> None:
        if not 1 <= episodes <= MAX_EPISODES:
            raise UsageError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}.")
        if num_envs < 1:
            raise UsageError(f"num_envs must be above 0, not {num_envs}.")
        self._env = env
        self._quotas = np.bincount(np.arange(episodes) % num_envs)
        self._play = jax.jit(functools.partial(_play, env, model, self._quotas, greedy))

    def returns(self, weights: Weights, seed: int, stream: int = 0) -> np.ndarray:
        # Folded, so that no key of training with the same seed comes up again.
        key = jax.random.fold_in(jax.random.key(seed), 2**31 + stream)
        state, table, unfinished = jax.block_until_ready(self._play(weights, key))
        self._env.close(state)
        self._env.raise_pending()
        if unfinished:
            raise EndlessEpisodeError(
                f"an evaluation episode had not ended after {MAX_EPISODE_STEPS:,} steps; give the "
                "environment a time limit."
            )
        return np.asarray(table)[np.arange(table.shape[1]) < self._quotas[:, None]]


def evaluate(
    policy: Policy,
    env: Any = None,
    *,
    episodes: int = 100,
    greedy: bool = False,
    seed: int = 0,
    num_envs: int = 64,
) -> Evaluation:
    """Play whole episodes, in `env` or else in the environment that the policy was trained in."""
    if not isinstance(policy, Policy):
        raise UsageError(
            f"evaluate takes a Policy, from result.policy() or ecppo.load(folder), not a "
            f"{type(policy).__name__}."
        )
    episodes, seed = convert("episodes", int, episodes), convert("seed", int, seed)
    num_envs = convert("num_envs", int, num_envs)
    evaluator = evaluator_for(policy, env, episodes, num_envs, greedy=greedy)
    return evaluate_with(evaluator, policy, seed)


def evaluator_for(
    policy: Policy, env: Any, episodes: int, num_envs: int, *, greedy: bool
) -> Evaluator:
    config = policy.config
    if env is None:
        source = policy._parts.objects.get("env", config.env)
        environment = make_environment(source, config.env_args, config.env_params)
    else:
        environment = make_environment(env, {}, {})
    if environment.spaces != policy._model.spaces:
        raise UsageError(
            f"the policy was trained for {policy._model.spaces}, but the environment has "
            f"{environment.spaces}."
        )
    return Evaluator(environment, policy._model, episodes, num_envs, greedy=greedy)


def evaluate_with(evaluator: Evaluator, policy: Policy, seed: int) -> Evaluation:
    returns = evaluator.returns(policy._weights, seed)
    interval = mean_interval(returns) if np.isfinite(returns).all() else (np.nan,) * 3
    return Evaluation(returns, *interval)


def _play(
    env: Environment,
    model: Model,
    quotas: np.ndarray,
    greedy: bool,
    weights: Weights,
    key: jax.Array,
) -> tuple[Any, jax.Array, jax.Array]:
    copies = jnp.arange(len(quotas))

    def playing(carry: Any) -> jax.Array:
        *_, finished, ages = carry
        return (finished < quotas).any() & (ages.max() < MAX_EPISODE_STEPS)

    def advance(carry: Any) -> Any:
        key, state, observations, table, finished, ages = carry
        key, action_key, step_key = jax.random.split(key, 3)
        noise = model.spaces.actions.noise(action_key, (len(quotas),))
        actions = model.act(weights, observations, jnp.zeros_like(noise) if greedy else noise)
        state, step = env.step(jax.random.split(step_key, len(quotas)), state, actions)
        table = table.at[copies, finished].add(step.reward, mode="drop")
        done = step.terminated | step.truncated
        ages = jnp.where(done | (finished >= quotas), 0, ages + 1)
        return key, state, step.observation, table, finished + done, ages

    key, reset_key = jax.random.split(key)
    table, zeros = jnp.zeros((len(quotas), quotas.max()), jnp.float32), jnp.zeros_like(copies)
    start = (key, *env.reset(jax.random.split(reset_key, len(quotas))), table, zeros, zeros)
    _, state, _, table, finished, _ = jax.lax.while_loop(playing, advance, start)
    return state, table, (finished < quotas).any()

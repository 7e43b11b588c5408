"""Finds running statistics in a JAX environment's state, which no policy or export would hold."""

from typing import Any

import jax
import jax.numpy as jnp

from ecppo.envs.jax_env import JaxEnvironment

_STEPS = 2000


def unsaved_jax_statistics(env: JaxEnvironment) -> str | None:
    """Say where the state holds a mean that moves, and shifts the next episode's observations."""
    key = jax.random.key(0)
    state, observation = jax.eval_shape(env.begin, key)
    shapes = {part.shape for part in jax.tree.leaves(observation)}
    named = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
    for name, leaf in named.items():
        spreads = (name.replace("mean", word) for word in ("var", "variance", "std"))
        is_pair = "mean" in name and any(spread in named for spread in spreads)
        if is_pair and leaf.shape in shapes and _outlasts_an_episode(env, name):
            return (
                f"the environment keeps running statistics of the observations in state{name}. "
                "They are no part of the policy, so evaluation and an exported policy would see "
                "other numbers than training did. Remove them and set normalize_observations=True, "
                "whose statistics are saved."
            )
    return None


def _outlasts_an_episode(env: JaxEnvironment, name: str) -> bool:
    """Play to an episode's end, and take its last step once more with the leaf `name` shifted."""
    actions = env.spaces.actions
    outputs = jnp.zeros(actions.size, jnp.float32)
    action = actions.to_env(actions.sample(actions.init(), outputs, outputs))

    def leaf_of(state: Any) -> jax.Array:
        return next(
            x for at, x in jax.tree.leaves_with_path(state) if jax.tree_util.keystr(at) == name
        )

    def advance(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        shifted = jax.tree.map_with_path(
            lambda at, x: x + 1 if jax.tree_util.keystr(at) == name else x, state
        )
        moved, other = (env.advance(key, start, action) for start in (state, shifted))
        pairs = zip(*map(jax.tree.leaves, (moved.observation, other.observation)), strict=True)
        differs = jnp.stack([jnp.any(first != second) for first, second in pairs]).any()
        ended = jnp.any(moved.terminated) | jnp.any(moved.truncated)
        moves = jnp.any(leaf_of(moved.state) != leaf_of(state))
        return moved.state, jnp.stack([ended & differs, moves])

    def play(key: jax.Array) -> jax.Array:
        _, signs = jax.lax.scan(advance, env.begin(key)[0], jax.random.split(key, _STEPS))
        return signs.any(axis=0).all()

    return bool(jax.jit(play)(jax.random.key(0)))

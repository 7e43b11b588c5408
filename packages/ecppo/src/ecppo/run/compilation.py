"""The compiled form of a run, shared by all runs of the same sizes."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.assembly import PARTS, Parts, build_learner, build_model, choose_backends
from ecppo.agents.ppo.agent import METRICS, TrainState
from ecppo.config.settings import RATES, Config
from ecppo.envs.make import make_environment
from ecppo.files import cache_folder
from ecppo.kernels.backend import default_platform
from ecppo.run.checks import check_parts
from ecppo.run.layout import Group

MAX_CHUNK = 64

_HOST_SETTINGS = (
    *("agent", "steps", "seeds", "seed", "preset", "eval_every", "eval_episodes"),
    *("checkpoint_seconds", "chunk_updates", "workers", "tensorboard"),
)
Rates = dict[str, np.float32]


class Executables(NamedTuple):
    """Their states, and the metrics of `advance`, have a leading axis of seeds."""

    init: Callable[[np.ndarray, Rates], TrainState]
    advance: Callable[[TrainState, Rates, np.int32], tuple[TrainState, jax.Array]]
    state_shapes: TrainState


def rates_of(config: Config) -> Rates:
    rates = {name: np.float32(getattr(config, name)) for name in RATES}
    return rates | {"total_updates": np.float32(config.updates)}


class Program:
    def __init__(self, config: Config, parts: Parts) -> None:
        self._config, self.parts = config, parts
        source = parts.objects.get("env", config.env)
        self.env = make_environment(source, config.env_args, config.env_params)
        check_parts(config, parts, build_model(config, parts, self.env.spaces))
        self.backends = choose_backends(config, parts, self.env.spaces)
        self._compiled: dict[tuple[Any, int], Executables] = {}

    def executables(self, group: Group) -> Executables:
        key = group.device, len(group.positions)
        if key not in self._compiled:
            self._compiled[key] = self._compile(*key)
        return self._compiled[key]

    def _compile(self, device: Any, size: int) -> Executables:
        sharding = jax.sharding.SingleDeviceSharding(device)
        rates = rates_of(self._config)
        init = jax.jit(_over_seeds(self._init, size), out_shardings=sharding)
        lowered_init = init.lower(np.zeros(size, np.uint32), rates)
        shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            lowered_init.out_info,
        )
        advance = jax.jit(_over_seeds(self._advance, size), donate_argnums=0)
        with ThreadPoolExecutor(1) as pool:  # XLA compiles one while Python traces the other.
            compiling_init = pool.submit(lowered_init.compile)
            compiled_advance = advance.lower(shapes, rates, np.int32(1)).compile()
        return Executables(compiling_init.result(), compiled_advance, shapes)

    def _init(self, seed: jax.Array, rates: dict[str, jax.Array]) -> TrainState:
        learner = build_learner(self._config, self.parts, self.env, rates)
        return learner.init(jax.random.key(seed))

    def _advance(
        self, state: TrainState, rates: dict[str, jax.Array], count: jax.Array
    ) -> tuple[TrainState, jax.Array]:
        """`count` is traced, so every chunk length runs the very same instructions."""
        learner = build_learner(self._config, self.parts, self.env, rates)

        def update(number: jax.Array, carry: Any) -> Any:
            state, metrics = learner.update(carry[0])
            row = jnp.stack([metrics[name] for name in METRICS], dtype=jnp.float32)
            return state, carry[1].at[number].set(row)

        table = jnp.zeros((MAX_CHUNK, len(METRICS)), jnp.float32)
        return jax.lax.fori_loop(0, count, update, (state, table))


def _over_seeds(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Map over the first argument. One seed needs no vmap, which would copy the packed store."""

    def mapped(batched: Any, *shared: Any) -> Any:
        if size > 1:
            return jax.vmap(lambda one: function(one, *shared))(batched)
        result = function(jax.tree.map(lambda leaf: leaf[0], batched), *shared)
        return jax.tree.map(lambda leaf: leaf[None], result)

    return mapped


def program_for(config: Config, parts: Parts) -> Program:
    """Programs of built-in parts are reused. A user's part may have changed since the last run."""
    if any(":" in (getattr(config, name) or "") for name in PARTS):
        return Program(config, parts)
    static = dataclasses.asdict(config)
    for name in (*RATES, *_HOST_SETTINGS):
        del static[name]
    return _built_in_program(json.dumps(static), default_platform())


@functools.lru_cache(maxsize=8)
def _built_in_program(static: str, platform: str) -> Program:
    settings = json.loads(static)
    return Program(Config(**settings | {"hidden": tuple(settings["hidden"])}), Parts())


def enable_persistent_cache() -> None:
    """Keep compiled programs on disk. This is a global JAX setting, so only commands call it."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = cache_folder() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home folder only costs time.
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)

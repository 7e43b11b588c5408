"""The compiled form of a run, shared by all runs of the same sizes."""

import dataclasses
import functools
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent, State
from ecppo.agents.registry import build_agent, with_rates
from ecppo.config.parts import PARTS, Parts, is_own
from ecppo.config.settings import RATES, SETTINGS, Config, env_options
from ecppo.envs.make import make_environment
from ecppo.files import cache_folder
from ecppo.kernels.backend import default_platform
from ecppo.kernels.keys import with_native_keys
from ecppo.run.layout import Group

MAX_CHUNK = 64
_KEPT_PROGRAMS = 8

# With the networks on the kernel, XLA is left with many tiny ops. Handing those from thread to
# thread costs more than it gives, and the older code generator compiles them in half the time.
_KERNEL_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # This pass drops optimisation barriers before fusion, which is what they are there to stop.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}

Rates = dict[str, np.float32]


class Executables(NamedTuple):
    """Their states, and the metrics of `advance`, have a leading axis of seeds."""

    init: Callable[[np.ndarray, Rates], State]
    advance: Callable[[State, Rates, np.int32], tuple[State, jax.Array]]
    state_shapes: State


def rates_of(config: Config) -> Rates:
    """The traced arguments: the rates that are set, and the budget in updates."""
    rates = {name: getattr(config, name) for name in RATES} | {"budget": config.updates}
    return {name: np.float32(value) for name, value in rates.items() if value is not None}


class Program:
    def __init__(self, config: Config, parts: Parts) -> None:
        self.parts = parts
        self.env = make_environment(parts.env(config), env_options(config))
        self._agent = build_agent(config, parts, self.env.spaces)
        self._agent.check()
        self.backends = self._agent.backends()
        self._compiled: dict[tuple[Any, int], Executables] = {}

    def executables(self, group: Group) -> Executables:
        key = group.device, len(group.positions)
        if key not in self._compiled:
            self._compiled[key] = self._compile(*key)
        return self._compiled[key]

    def _compile(self, device: Any, size: int) -> Executables:
        sharding = jax.sharding.SingleDeviceSharding(device)
        rates = rates_of(self._agent.config)
        init = jax.jit(_over_seeds(self._init, size), out_shardings=sharding)
        lowered_init = init.lower(np.zeros(size, np.uint32), rates)
        shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            lowered_init.out_info,
        )
        advance = jax.jit(_over_seeds(self._advance, size), donate_argnums=0)
        options = _KERNEL_OPTIONS if _on_the_kernel(self._agent) else {}
        # XLA compiles one while Python traces the other, and this thread stays free for signals.
        pool = ThreadPoolExecutor(2)
        try:
            compiling_init = pool.submit(_compile, lowered_init, options)
            compiling_advance = pool.submit(
                _compile, advance.lower(shapes, rates, np.int32(1)), options
            )
            return Executables(compiling_init.result(), compiling_advance.result(), shapes)
        finally:
            pool.shutdown(wait=False)

    def _traced(self, rates: dict[str, jax.Array]) -> Agent:
        return with_rates(self._agent, {name: rates[name] for name in rates.keys() - {"budget"}})

    def _init(self, seed: jax.Array, rates: dict[str, jax.Array]) -> State:
        init = functools.partial(self._traced(rates).init, self.env)
        return with_quick_keys(self._agent, init)(jax.random.key(seed))

    def _advance(
        self, state: State, rates: dict[str, jax.Array], count: jax.Array
    ) -> tuple[State, jax.Array]:
        """`count` is traced, so every chunk length runs the very same instructions."""
        agent, names = self._traced(rates), self._agent.metric_names(self._agent.config)
        step = with_quick_keys(self._agent, functools.partial(agent.update, self.env))

        def update(number: jax.Array, carry: Any) -> Any:
            state, metrics = step(carry[0], rates["budget"])
            row = jnp.stack([metrics[name] for name in names], dtype=jnp.float32)
            return state, carry[1].at[number].set(row)

        table = jnp.zeros((MAX_CHUNK, len(names)), jnp.float32)
        return jax.lax.fori_loop(0, count, update, (state, table))


def _on_the_kernel(agent: Agent) -> bool:
    network = agent.backends().get("network")
    return network is not None and network.native


def _compile(lowered: jax.stages.Lowered, options: dict[str, Any]) -> jax.stages.Compiled:
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        # They only save time, and XLA drops options from one version to the next.
        unknown = [name for name in options if name in str(error)]
        if not unknown:
            raise
        return _compile(lowered, {name: options[name] for name in options.keys() - unknown})


def with_quick_keys(agent: Agent, function: Callable[..., Any]) -> Callable[..., Any]:
    """Draw from the kernel if it runs and every part is built in: others may need JAX's keys."""
    built_in = not any(is_own(agent.config, name) for name in PARTS)
    return with_native_keys(function) if built_in and _on_the_kernel(agent) else function


def _over_seeds(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Map over the first argument. One seed needs no vmap, which would copy the kernel's store."""

    def mapped(batched: Any, *shared: Any) -> Any:
        if size > 1:
            return jax.vmap(lambda one: function(one, *shared))(batched)
        result = function(jax.tree.map(lambda leaf: leaf[0], batched), *shared)
        return jax.tree.map(lambda leaf: leaf[None], result)

    return mapped


_programs: dict[str, Program] = {}
_programs_lock = threading.Lock()


def program_for(config: Config, parts: Parts) -> Program:
    """Programs of built-in parts are reused. A user's part may have changed since the last run."""
    if any(is_own(config, name) for name in PARTS) or "data_dir" in config.env_args:
        return Program(config, parts)
    key = _sizes(config)
    with _programs_lock:
        program = _programs.pop(key, None) or Program(config, parts)
        _programs[key] = program
        if len(_programs) > _KEPT_PROGRAMS:
            del _programs[next(iter(_programs))]
    return program


def _sizes(config: Config) -> str:
    """Equal for runs that compile to the same program."""
    settings = dataclasses.asdict(config)
    sizes = {name: settings[name] for name, f in SETTINGS.items() if f.metadata["role"] == "size"}
    traced = sorted(rates_of(config))
    return json.dumps([sizes, traced, config.agent, config.backend, default_platform()])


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

"""The compiled form of a run, shared by all runs of the same sizes."""

import functools
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent
from ecppo.agents.building import training_agent, with_traced
from ecppo.config.declaration import with_role
from ecppo.config.parts import Parts, own_parts
from ecppo.config.settings import Config, traced_values
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment, StandIn
from ecppo.envs.make import make_environment
from ecppo.errors import UsageError
from ecppo.kernels.backend import default_platform
from ecppo.kernels.keys import with_native_keys
from ecppo.learning.episodes import Outcome
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Transitions
from ecppo.runtime import guard_forks, require_unforked
from ecppo.training.curriculum import Curriculum
from ecppo.training.layout import Group
from ecppo.training.warm_start import options_for

MAX_CHUNK = 64
# Beside those of log_info. With a fixed width, the names need no trace of their own.
MAX_METRICS = 256
_KEPT_PROGRAMS = 8

# With the networks on the kernel, XLA is left with many tiny ops. Handing those from thread to
# thread costs more than it gives, and the older code generator compiles them in half the time.
_KERNEL_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # The first drops optimisation barriers before fusion, which is what they are there to stop.
    # The second splits the sums over short rollouts into many, which are slow to compile.
    "xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter",
}

Hyperparameters = dict[str, np.float32]
EnvParams = dict[str, Any]


class Executables(NamedTuple):
    """The compiled functions. Their states and metrics have a leading axis of seeds."""

    init: Callable[[np.ndarray, Hyperparameters, EnvParams], State]
    advance: Callable[[State, Hyperparameters, EnvParams, np.int32], tuple[State, jax.Array]]
    state_shapes: State


def traced_hyperparameters(config: Config) -> Hyperparameters:
    """Return the traced hyperparameters that are set, and the budget in updates."""
    traced = traced_values(config) | {"budget": config.updates}
    return {name: np.float32(value) for name, value in traced.items()}


class Program:
    """An agent and its environment, compiled once for each device and number of seeds.

    `metric_names` are the first columns of the table that `advance` returns, known once it is
    compiled.
    """

    def __init__(self, config: Config, parts: Parts, env: Environment | None = None) -> None:
        self.env = environment_for(config, parts) if env is None else env
        self.agent = training_agent(config, parts, self.env)
        self.curriculum = None
        if config.curriculum is not None:
            self.curriculum = Curriculum(parts.get(config, "curriculum"), self.env)
            self.env.follow(self.curriculum)
        self.first_params = self.curriculum(0.0) if self.curriculum and not self.env.on_host else {}
        self.metric_names: tuple[str, ...] = ()
        self._compiled: dict[tuple[Any, int], Executables] = {}
        self._log_readers: dict[tuple[Any, int, bool], jax.stages.Compiled] = {}

    def executables(self, group: Group) -> Executables:
        key = group.device, len(group.positions)
        if key not in self._compiled:
            self._compiled[key] = self._compile(*key)
        return self._compiled[key]

    def _compile(self, device: Any, size: int) -> Executables:
        sharding = jax.sharding.SingleDeviceSharding(device)
        traced = traced_hyperparameters(self.agent.config)
        init = jax.jit(_over_seeds(self._init, size), out_shardings=sharding)
        lowered_init = init.lower(np.zeros(size, np.uint32), traced, self.first_params)
        shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            lowered_init.out_info,
        )
        advance = jax.jit(_over_seeds(self._advance, size), donate_argnums=0)
        # XLA compiles one while Python traces the other, and this thread stays free for signals.
        pool = ThreadPoolExecutor(2)
        try:
            compiling_init = pool.submit(compile_for_agent, self.agent, lowered_init)
            compiling_advance = pool.submit(
                compile_for_agent,
                self.agent,
                advance.lower(shapes, traced, self.first_params, np.int32(1)),
            )
            return Executables(compiling_init.result(), compiling_advance.result(), shapes)
        finally:
            pool.shutdown(wait=False)

    def _agent_with(self, traced: dict[str, jax.Array]) -> Agent:
        return with_traced(self.agent, {name: traced[name] for name in traced.keys() - {"budget"}})

    def _init(self, seed: jax.Array, traced: dict[str, jax.Array], params: EnvParams) -> State:
        init = functools.partial(self._agent_with(traced).init, self.env.with_params(params))
        return with_planned_prng(self.agent, init)(jax.random.key(seed))

    def with_log(
        self, states: State, traced: Hyperparameters, log: Transitions, *, is_warm: bool
    ) -> State:
        """Give the log to the first states of a group of seeds."""

        def of_seed(state: State, traced: dict[str, jax.Array], log: Transitions) -> State:
            return start_from_log(self._agent_with(traced), state, log, is_warm=is_warm)

        key = next(iter(states.update.devices())), len(states.update), is_warm
        if key not in self._log_readers:
            reader = jax.jit(_over_seeds(of_seed, key[1]), donate_argnums=0)
            self._log_readers[key] = compile_for_agent(
                self.agent, reader.lower(states, traced, log)
            )
        return self._log_readers[key](states, traced, log)

    def _advance(
        self, state: State, traced: dict[str, jax.Array], params: EnvParams, count: jax.Array
    ) -> tuple[State, jax.Array]:
        """Run `count` updates. It is traced, so every chunk length runs the same instructions."""
        agent, width = self._agent_with(traced), MAX_METRICS + len(self.agent.config.log_info)
        one_update = _learn_offline if isinstance(self.env, StandIn) else type(agent).update
        step = with_planned_prng(
            agent, functools.partial(one_update, agent, self.env.with_params(params))
        )

        def update(number: jax.Array, carry: Any) -> Any:
            state, metrics = step(carry[0], traced["budget"])
            if len(metrics) > width:
                raise UsageError(
                    f"an update reports {len(metrics)} metrics, past the limit of {width}."
                )
            self.metric_names = tuple(metrics)
            row = jnp.stack(list(metrics.values()), dtype=jnp.float32)
            return state, jax.lax.dynamic_update_slice(
                carry[1], row[None], (number, jnp.zeros_like(number))
            )

        table = jnp.zeros((MAX_CHUNK, width), jnp.float32)
        return jax.lax.fori_loop(0, count, update, (state, table))


def start_from_log(agent: Agent, state: State, log: Transitions, *, is_warm: bool) -> State:
    def read(state: State) -> State:
        return agent.remember_log(state if is_warm else agent.fit_to_log(state, log), log)

    return with_planned_prng(agent, read)(state)


def _learn_offline(
    agent: Agent, env: Environment, state: State, budget: jax.Array
) -> tuple[State, Metrics]:
    state, metrics = agent.learn_offline(state, budget)
    return state, Outcome(jnp.zeros(1, bool), jnp.zeros(1, jnp.float32), {}).metrics() | metrics


def compile_for_agent(agent: Agent, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compile with the XLA options that suit the agent's plan."""
    return _compile(lowered, _KERNEL_OPTIONS if agent.plan.native("network") else {})


def _compile(lowered: jax.stages.Lowered, options: dict[str, Any]) -> jax.stages.Compiled:
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        # They only save time, and XLA drops options from one version to the next.
        unknown = [name for name in options if name in str(error)]
        if not unknown:
            raise
        return _compile(lowered, {name: options[name] for name in options.keys() - unknown})


def with_planned_prng(agent: Agent, function: Callable[..., Any]) -> Callable[..., Any]:
    return with_native_keys(function) if agent.plan.native("random") else function


def _over_seeds(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Map over the first argument. One seed needs no vmap, which would copy the kernel's store."""

    def mapped(batched: Any, *shared: Any) -> Any:
        if size > 1:
            return jax.vmap(lambda one: function(one, *shared))(batched)
        result = function(jax.tree.map(lambda leaf: leaf[0], batched), *shared)
        return jax.tree.map(lambda leaf: leaf[None], result)

    return mapped


_programs: dict[tuple[str, str], Program] = {}
_programs_lock = threading.Lock()


def environment_for(config: Config, parts: Parts, stored: Spaces | None = None) -> Environment:
    """Make the environment of a run. A resumed run passes its `stored` spaces."""
    require_unforked()
    guard_forks()
    return make_environment(parts.env(config), options_for(config, stored))


def program_for(config: Config, parts: Parts, env: Environment | None = None) -> Program:
    """Programs of built-in parts are reused. A user's part may have changed since the last run."""
    require_unforked()
    if own_parts(config) or "data_dir" in config.env_args:
        return Program(config, parts, env)
    key = program_key(config), default_platform()
    with _programs_lock:
        program = _programs.pop(key, None) or Program(config, parts, env)
        _programs[key] = program
        if len(_programs) > _KEPT_PROGRAMS:
            del _programs[next(iter(_programs))]
    return program


def program_key(config: Config) -> str:
    """Return a key that is equal for runs that compile to the same program on one platform."""
    sizes = [getattr(config, name) for name in with_role(type(config), "static")]
    return json.dumps([sizes, sorted(traced_hyperparameters(config)), config.agent, config.backend])

"""Hamiltonian Monte Carlo on the single and the double density."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from jax import Array

from ebo_tabular.samplers import densities
from ebo_tabular.samplers.chains import Keys
from ebo_tabular.samplers.double_moves import refresh_residual, sweep_states
from ebo_tabular.samplers.problem import Problem

_FIRST_STEP_SIZE = 0.05
# Trajectories of one fixed length can return to where they began.
_STEP_JITTER = 0.5


class HamiltonianState(NamedTuple):
    stack: Array
    adaptation: DualAveragingAdaptationState


@dataclass(frozen=True)
class Hamiltonian:
    """This HMC adapts its step size in warm-up. By itself, it is the supplement's sampler."""

    num_tables: int
    leapfrog_steps: int
    target_acceptance: float = 0.9

    def init(self, problem: Problem, table: Array) -> HamiltonianState:
        init, _, _ = dual_averaging_adaptation(self.target_acceptance)
        adaptation = jax.tree.map(jnp.float32, init(_FIRST_STEP_SIZE))
        return HamiltonianState(jnp.stack([table] * self.num_tables), adaptation)

    def step(
        self, keys: Keys, problem: Problem, state: HamiltonianState, adapt: Array
    ) -> tuple[HamiltonianState, Array]:
        log_density = partial(densities.log_density, problem)
        return self._trajectory(keys, log_density, problem.sigma**2, state, adapt)

    def table(self, state: HamiltonianState) -> Array:
        return state.stack[0]

    def _trajectory(
        self,
        keys: Keys,
        log_density: Callable[[Array], Array],
        inverse_mass: Array,
        state: HamiltonianState,
        adapt: Array,
    ) -> tuple[HamiltonianState, Array]:
        stack, adaptation = state
        log_step = jnp.where(adapt, adaptation.log_step_size, adaptation.log_step_size_avg)
        jitter = jax.random.uniform(next(keys), (), stack.dtype, -_STEP_JITTER, _STEP_JITTER)
        moved, info = blackjax.hmc.build_kernel()(
            next(keys),
            blackjax.hmc.init(stack, log_density),
            log_density,
            jnp.exp(log_step) * (1 + jitter),
            jnp.broadcast_to(inverse_mass, stack.shape).ravel(),
            self.leapfrog_steps,
        )
        _, update, _ = dual_averaging_adaptation(self.target_acceptance)
        adapted = update(adaptation, info.acceptance_rate)
        adaptation = jax.tree.map(partial(jnp.where, adapt), adapted, adaptation)
        return HamiltonianState(moved.position, adaptation), info.acceptance_rate


@dataclass(frozen=True)
class CentredHamiltonian(Hamiltonian):
    """This HMC integrates out the levels, by far the slowest directions, and draws them exactly."""

    def step(
        self, keys: Keys, problem: Problem, state: HamiltonianState, adapt: Array
    ) -> tuple[HamiltonianState, Array]:
        direction, _ = densities.level_direction(problem)
        log_density = partial(densities.centred_log_density, problem, direction)
        inverse_mass = 1 / (problem.sigma**-2 + densities.coupling(problem))
        state, acceptance = self._trajectory(keys, log_density, inverse_mass, state, adapt)
        stack = densities.draw_levels(next(keys), problem, state.stack)
        return state._replace(stack=stack), acceptance


@dataclass(frozen=True)
class DoubleHamiltonian(CentredHamiltonian):
    """This runs centred HMC on two tables, between moves that cross their density's jumps."""

    refresh_residuals: bool = True

    def step(
        self, keys: Keys, problem: Problem, state: HamiltonianState, adapt: Array
    ) -> tuple[HamiltonianState, Array]:
        # The density is symmetric, so swapping the tables is a valid move. They take turns.
        state = state._replace(stack=sweep_states(keys, problem, state.stack[::-1]))
        state, acceptance = super().step(keys, problem, state, adapt)
        if self.refresh_residuals:
            state = state._replace(stack=refresh_residual(keys, problem, state.stack))
        return state, acceptance

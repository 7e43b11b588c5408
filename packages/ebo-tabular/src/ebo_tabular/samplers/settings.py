"""The names of the samplers and the settings that they share."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from ebo_theory import InputError

SamplerName = Literal["ebo", "double-ebo", "hmc", "double-hmc", "metropolis"]
SAMPLERS: tuple[SamplerName, ...] = get_args(SamplerName)
"""The names of the samplers that `sample` takes."""
PUSHFORWARD_SAMPLERS = ("ebo", "double-ebo")
HAMILTONIAN_SAMPLERS = ("hmc", "double-hmc")

_MIN_DRAWS_PER_CHAIN = 8


def check_integer(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r}; give a whole number from {low:,} to {high:,}")


def check_between(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Require `low < value < high`."""
    if not isinstance(value, Real) or not low < float(value) < high:
        limits = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} is {value!r}; give a finite number {limits}")


def check_seed(seed: int) -> None:
    check_integer("seed", seed, 0, 2**31 - 1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings say how long and how a sampler runs.

    Raises:
        InputError: If a field is out of range.
    """

    samples: int = 4000
    """Draws kept over all chains, rounded up to a multiple of the chains."""
    chains: int = 4
    """Independent chains, from dispersed starts."""
    thin: int | None = None
    """Steps per kept draw. By default 2/(1-γ) for the EBO samplers, 5 or 25 for double-hmc,
    and otherwise 1."""
    tolerance: float | None = None
    """EBO samplers: the Wasserstein distance to the fixed point at which to start keeping draws.
    By default a thousandth of the largest σ."""
    warmup: int | None = None
    """MCMC samplers: steps discarded, while HMC adapts. By default 500, or 50 for metropolis."""
    leapfrog_steps: int | None = None
    """HMC samplers: steps per trajectory. By default 16 for hmc, 1 for double-hmc, 100 if plain."""
    plain: bool = False
    """HMC samplers: use the supplement's plain HMC, which does not mix on the double density."""

    def __post_init__(self) -> None:
        check_integer("chains", self.chains, 2, 10_000)
        check_integer("samples", self.samples, _MIN_DRAWS_PER_CHAIN * self.chains, 10**7)
        for name in ("thin", "warmup", "leapfrog_steps"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1, 10**6)
        if self.tolerance is not None:
            check_between("tolerance", self.tolerance, 0)

    @property
    def draws_per_chain(self) -> int:
        """This is the number of samples divided by that of chains, rounded up."""
        return -(-self.samples // self.chains)

    def check_for(self, sampler: str) -> None:
        """Check that the settings suit a sampler.

        Args:
            sampler: One of `SAMPLERS`.

        Raises:
            InputError: If the sampler is unknown, or would ignore a setting.
        """
        if sampler not in SAMPLERS:
            raise InputError(f"sampler is {sampler!r}; choose from {', '.join(SAMPLERS)}")
        users = {
            "tolerance": PUSHFORWARD_SAMPLERS,
            "warmup": (*HAMILTONIAN_SAMPLERS, "metropolis"),
            "leapfrog_steps": HAMILTONIAN_SAMPLERS,
            "plain": HAMILTONIAN_SAMPLERS,
        }
        for name, samplers in users.items():
            if getattr(self, name) and sampler not in samplers:
                raise InputError(
                    f"{name} applies to {', '.join(samplers)}, not to {sampler}; leave it out"
                )


DEFAULT_SETTINGS = Settings()

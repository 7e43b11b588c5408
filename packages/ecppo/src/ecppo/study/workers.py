"""Chooses how many local workers fit in memory."""

import contextlib
import warnings
from collections.abc import Sequence

from ecppo.agents.building import build_agent
from ecppo.config.parts import Parts
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.study.environments import Environments
from ecppo.study.units import Unit
from ecppo.training.capacity import bytes_needed, shared_bytes
from ecppo.training.layout import usable_cores

# A low figure for Python, JAX and the compiler, which the study's own process holds too.
_PROCESS_BYTES = 300_000_000


def worker_count(units: Sequence[Unit], envs: Environments, asked: int | None) -> int:
    """Return one worker for each core, or fewer if those would not fit in memory together.

    Raises:
        UsageError: If the number that was `asked` for cannot fit.
    """
    wanted = asked or usable_cores()
    if min(wanted, len(units)) < 2:  # A run checks its own room.
        return wanted
    room, by_program = shared_bytes(), {(u.program, len(u.seeds)): u for u in units}
    need_of = {key: _bytes_for(unit, envs.of(unit.cell)) for key, unit in by_program.items()}
    # One that cannot fit even alone is refused before it allocates anything.
    needs = [need_of[unit.program, len(unit.seeds)] for unit in units]
    largest = sorted((_PROCESS_BYTES + need * (need <= room) for need in needs), reverse=True)
    totals = [_PROCESS_BYTES + sum(largest[: n + 1]) for n in range(min(wanted, len(largest)))]
    if totals[-1] <= room:
        return wanted
    fitting = max(sum(total <= room for total in totals), 1)
    fact = (
        f"{len(totals)} workers need at least {totals[-1] / 1e9:,.1f} GB of memory together, and "
        f"there are {room / 1e9:,.1f}"
    )
    if asked is not None:
        raise UsageError(f"{fact}; lower workers to {fitting}.")
    warnings.warn(f"{fact}, so the study uses {fitting}.", stacklevel=1)
    return fitting


def _bytes_for(unit: Unit, env: Environment) -> int:
    with contextlib.suppress(Exception):  # Its worker will say what is wrong with its parts.
        return sum(bytes_needed(build_agent(unit.config, Parts(), env.spaces)).values())
    return 0

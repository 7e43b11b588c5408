"""Runs units on a Dask cluster whose workers see the study's folder."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ecppo.errors import UsageError
from ecppo.store.curves import Curves
from ecppo.study.units import STOPPED, Event, Failure, Unit, train_unit
from ecppo.training.cache import enable_persistent_cache


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("a scheduler needs Dask; install ecppo[dask].") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"no Dask scheduler answers at {address!r} ({error}); start one with "
            "`dask scheduler`, and pass the address that it prints."
        ) from None
    with client:
        yield client


def run_on_cluster(units: Sequence[Unit], notify: Callable[[Event], None], client: Any) -> None:
    """Dask hands the unit of a dead or retired worker to another, which resumes it."""
    from distributed import as_completed

    futures = {
        client.submit(_train_on_worker, _Sealed(unit), pure=False, priority=-rank): unit
        for rank, unit in enumerate(units)
    }
    for future in as_completed(list(futures), loop=client.loop):
        try:
            outcome = future.result()
        except Exception as error:  # Such as a unit that killed every worker it was given to.
            outcome = Failure(f"{type(error).__name__}: {error}")
        notify((futures.pop(future), outcome))
        future.release()  # Or Dask would compute it again when its worker leaves.


class _Sealed:
    """A wrapper that keeps Dask from taking a dataclass apart in search of futures."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit


def _train_on_worker(sealed: _Sealed) -> Curves | Failure:
    from distributed import Reschedule, Status, get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def should_stop(_: int) -> bool:
        """Dask cannot interrupt a thread, so a unit stops itself if its client or worker leaves."""
        return task.state == "cancelled" or worker.status not in (Status.running, Status.paused)

    enable_persistent_cache()
    outcome = train_unit(sealed.unit, should_stop)
    if outcome is STOPPED:
        raise Reschedule  # A retiring worker is still heard, and this is no failure of the unit.
    return outcome

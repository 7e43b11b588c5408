"""Runs units on this machine: in a pinned process per core, or in this process."""

import collections
import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

from ecppo.study.units import Event, Failure, Unit, train_unit
from ecppo.training.cache import enable_persistent_cache
from ecppo.training.layout import available_cores

_SECONDS_TO_CHECKPOINT = 30


def run_in_process(units: Sequence[Unit], notify: Callable[[Event], None]) -> None:
    def report(unit: Unit, updates: int) -> bool:
        notify((unit, updates))
        return False

    for unit in units:
        notify((unit, train_unit(unit, functools.partial(report, unit))))


def run_in_workers(units: Sequence[Unit], notify: Callable[[Event], None], count: int) -> None:
    """A unit whose worker dies is resumed once by a new worker, and fails the second time."""
    cores, queue = available_cores(), _Queue(units)
    # Two small studies pinned to the first cores would compete while the other cores idle.
    pinned = min(count, len(units)) >= len(cores)
    workers: list[_Worker] = []
    deaths: collections.Counter[str] = collections.Counter()
    try:
        for index in range(min(count, len(units))):
            workers.append(_Worker(cores[index % len(cores)] if pinned else None))
        while True:
            for worker in workers:
                if worker.unit is None and queue:
                    worker.start(queue.take(worker.program, [other.program for other in workers]))
            busy: dict[Any, _Worker] = {w.connection: w for w in workers if w.unit is not None}
            if not busy:
                return
            for connection in wait(busy):
                worker = busy[connection]
                unit = worker.unit
                assert unit is not None
                try:
                    message = worker.connection.recv()
                except (EOFError, OSError):
                    worker.ask_to_stop()
                    worker.wait()
                    workers[workers.index(worker)] = _Worker(worker.core)
                    deaths[str(unit)] += 1
                    if deaths[str(unit)] == 1:
                        queue.put_back(unit)
                        continue
                    message = Failure(f"its worker died twice (exit {worker.process.exitcode})")
                if not isinstance(message, int):
                    worker.unit = None
                notify((unit, message))
    finally:
        _stop(workers)


def _stop(workers: Sequence["_Worker"]) -> None:
    try:
        for worker in workers:
            worker.ask_to_stop()
        if any(worker.unit is not None for worker in workers):
            print(
                "Waiting for the workers' checkpoints; Ctrl-C stops them at once.", file=sys.stderr
            )
        deadline = time.monotonic() + _SECONDS_TO_CHECKPOINT
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.wait(0)


class _Queue:
    """Finishes environments in order, while each worker keeps to one compiled program."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self._waiting = [(unit.program, unit) for unit in units]

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put_back(self, unit: Unit) -> None:
        self._waiting.insert(0, (unit.program, unit))

    def take(self, own_program: str, programs_in_use: Sequence[str]) -> Unit:
        env = self._waiting[0][1].cell.env

        def cost(index: int) -> tuple[bool, bool, bool]:
            program, unit = self._waiting[index]
            return unit.cell.env != env, program != own_program, program in programs_in_use

        return self._waiting.pop(min(range(len(self._waiting)), key=cost))[1]


class _Worker:
    """A worker process. It stops when the connection closes, as it does if this process dies."""

    def __init__(self, core: int | None) -> None:
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork.
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, core))
        with _sigint_blocked(), _on_the_cpu():
            self.process.start()
        far_end.close()
        self.core, self.program = core, ""
        self.unit: Unit | None = None

    def start(self, unit: Unit) -> None:
        self.unit, self.program = unit, unit.program
        with contextlib.suppress(OSError):  # A dead worker is noticed at the next receive.
            self.connection.send(unit)

    def ask_to_stop(self) -> None:
        self.connection.close()
        if self.unit is not None:
            self.process.terminate()  # Training answers with a checkpoint; compiling just ends.

    def wait(self, seconds: float = _SECONDS_TO_CHECKPOINT) -> None:
        self.process.join(seconds)
        self.process.kill()
        self.process.join()


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    """Keep a child process off the GPU, before it imports the user's script."""
    before = os.environ.get("JAX_PLATFORMS")
    os.environ["JAX_PLATFORMS"] = "cpu"
    try:
        yield
    finally:
        if before is None:
            del os.environ["JAX_PLATFORMS"]
        else:
            os.environ["JAX_PLATFORMS"] = before


@contextlib.contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block Ctrl-C in a child process, so that it reaches only this one, which stops the rest."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Its first start would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(connection: Connection, core: int | None) -> None:
    if core is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})  # XLA sizes its thread pool by this when it starts.

    def should_stop(updates: int) -> bool:
        try:
            connection.send(updates)
        except OSError:
            return True
        return False

    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    warnings.filterwarnings("ignore", "φ sat at")  # It would repeat for each seed; see the report.
    enable_persistent_cache()
    with contextlib.suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            connection.send(train_unit(connection.recv(), should_stop))

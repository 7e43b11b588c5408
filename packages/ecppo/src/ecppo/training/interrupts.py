"""Lets training reach a checkpoint before Ctrl-C or SIGTERM ends it."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """A first signal sets the event, and becomes a KeyboardInterrupt when the block is left.

    A second one takes effect at once. Signals reach the main thread only.
    """
    received = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: old for number, old in handlers.items() if is_main and old is not None}

    def put_back() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def on_signal(number: int, _: Any) -> None:
        received.set()
        put_back()
        if number == signal.SIGINT:
            with contextlib.suppress(OSError):  # Not by print, which this may have interrupted.
                os.write(2, b"\nStopping after these updates; Ctrl-C again stops at once.\n")

    for number in handlers:
        signal.signal(number, on_signal)
    try:
        yield received
    finally:
        put_back()
    if received.is_set():
        raise KeyboardInterrupt

"""Process set-up and error handling, shared by the `ecppo` command and the scripts in tools/."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence

from ecppo.errors import UsageError
from ecppo.runtime import keep_cpu_backend
from ecppo.training.cache import enable_persistent_cache

INTERRUPTED = 130


def configure_process() -> None:
    """Change the global settings that only a program may change, not a library."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _repeat_lost_interrupt
    keep_cpu_backend()
    enable_persistent_cache()


def exit_immediately(status: int) -> None:
    """Exit without clean-up, which would wait for XLA to finish compiling, or crash."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _repeat_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that arises in JAX's garbage-collection callback."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(unraisable)


def exit_status(command: Callable[[], int | None], argv: Sequence[str]) -> int:
    """Run a command, with a message in place of a traceback for bad input (2) or Ctrl-C (130)."""
    try:
        _refuse_repeated_flags(argv)
        return command() or 0
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED


def flags_in(argv: Sequence[str]) -> list[str]:
    """Return the names of the flags, spelled as in Python."""
    return [word.partition("=")[0][2:].replace("-", "_") for word in argv if word.startswith("--")]


def _refuse_repeated_flags(argv: Sequence[str]) -> None:
    """The parser would keep the last, and silently drop the values of the others."""
    names = flags_in(argv)
    for name in names:
        if names.count(name) > 1:
            raise UsageError(
                f"--{name.replace('_', '-')} is given twice; give it once, followed by all of its "
                "values."
            )

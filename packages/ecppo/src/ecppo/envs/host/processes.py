"""Spreads a pool's copies over processes.

A worker is a new interpreter that is sent its factory through a pipe. Forking is unsafe once JAX
has started its threads, and multiprocessing's `spawn` would run the user's script again.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import jax
import numpy as np

from ecppo.envs.host.pool import Outcome, Pool, Stages, View
from ecppo.errors import UsageError

_CLOSE_SECONDS = 10
# The arrays of a snapshot in which a copy has several entries, and the arrays that say how many.
_COUNTED_BY = {"actions": "lengths", "emulators": "emulator_sizes"}
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class SpreadPool(Pool):
    """This process steps the first share itself. Results do not depend on the number of shares.

    Args:
        open_share: Opens a pool of so many copies, whose snapshots are as `Copies` makes them.
        count: The number of copies.
        processes: The number of shares.
    """

    def __init__(self, open_share: Callable[[int], Pool], count: int, processes: int) -> None:
        self._is_waiting = False
        self._shares = np.array_split(np.arange(count), min(processes, count))
        recipe = _recipe(open_share)
        with contextlib.ExitStack() as closing:
            self._workers = [
                closing.enter_context(contextlib.closing(_Worker())) for _ in self._shares[1:]
            ]
            for worker, share in zip(self._workers, self._shares[1:], strict=True):
                worker.send((recipe, len(share)))
            self._own = closing.enter_context(contextlib.closing(open_share(len(self._shares[0]))))
            for worker in self._workers:
                worker.receive()
            self._closing = closing.pop_all()

    def reset(self, seeds: np.ndarray) -> View:
        return _join(self._each("reset", [(seeds[share],) for share in self._shares]))

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        return _join(self._each("step", [(actions[rows], seeds[rows]) for rows in self._shares]))

    def snapshot(self) -> dict[str, np.ndarray]:
        shares = self._each("snapshot", [()] * len(self._shares))
        # A share in which every episode has just begun has no actions, and so no dtype for them.
        filled = [share["actions"] for share in shares if len(share["actions"])]
        joined = _join([{n: share[n] for n in share.keys() - {"actions"}} for share in shares])
        return joined | {"actions": np.concatenate(filled or [shares[0]["actions"]])}

    def replay(self, snapshot: dict[str, np.ndarray], stages: Stages) -> View | None:
        copies = np.arange(len(snapshot["seeds"]))
        owners = {
            name: np.repeat(copies, snapshot[_COUNTED_BY[name]]) if name in _COUNTED_BY else copies
            for name in snapshot.keys() & {"seeds", *_COUNTED_BY, *_COUNTED_BY.values()}
        }
        shares = [
            {name: snapshot[name][np.isin(owner, share)] for name, owner in owners.items()}
            for share in self._shares
        ]
        views = self._each("replay", [(share, stages) for share in shares])
        return None if any(view is None for view in views) else _join(views)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._each("set_attributes", [(values,)] * len(self._shares))

    def render(self) -> Any:
        return self._own.render()

    def members(self) -> list[Any]:
        return self._own.members()

    def close(self) -> None:
        if self._is_waiting:  # Another thread is, for a step that may never end.
            for worker in self._workers:
                worker.kill()
        self._closing.close()

    def _each(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        for worker, own in zip(self._workers, arguments[1:], strict=True):
            worker.send((method, own))
        self._is_waiting = True
        try:
            first = getattr(self._own, method)(*arguments[0])
            return [first, *(worker.receive() for worker in self._workers)]
        finally:
            self._is_waiting = False


class Remote:
    """A pool of one copy in another process, which can only be played."""

    def __init__(self, open_share: Callable[[int], Pool]) -> None:
        recipe = _recipe(open_share)
        with contextlib.ExitStack() as closing:
            self._worker = closing.enter_context(contextlib.closing(_Worker()))
            self._ask(recipe, 1)
            closing.pop_all()

    def reset(self, seeds: np.ndarray) -> View:
        return self._ask("reset", (seeds,))

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        return self._ask("step", (actions, seeds))

    def close(self) -> None:
        self._worker.close()

    def _ask(self, *message: Any) -> Any:
        self._worker.send(message)
        return self._worker.receive()


def _recipe(open_share: Callable[[int], Pool]) -> bytes:
    try:
        return cloudpickle.dumps(open_share)
    except Exception as error:
        raise UsageError(
            f"the environment's factory cannot be sent to another process ({error}). Name it "
            "as module:factory, or set env_processes to 1."
        ) from error


class _Worker:
    def __init__(self) -> None:
        # A session of its own keeps Ctrl-C from it, since the last checkpoint needs its copies.
        # It ends when its pipe closes, so it does not outlive a killed parent.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def send(self, message: Any) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` reports it.
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        try:
            result, failure = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise UsageError(
                f"an environment's process died with status {self._process.wait()}. Set "
                "env_processes to 1 to debug the environment in this one."
            ) from None
        if failure is not None:
            raise failure
        return result

    def close(self) -> None:
        try:
            self._process.communicate(timeout=_CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:  # Also on Ctrl-C, which its own session keeps from it.
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def serve() -> None:
    """A worker's life: open a pool, and call its methods until the pipe closes."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must not enter the replies.

    def answer(result: Any, failure: Exception | None = None) -> None:
        replies.write((cloudpickle if failure else pickle).dumps((result, failure)))
        replies.flush()

    with contextlib.suppress(BrokenPipeError), contextlib.ExitStack() as closing:
        try:
            recipe, count = pickle.load(requests)
            pool = closing.enter_context(contextlib.closing(pickle.loads(recipe)(count)))
            answer(None)
            while requests.peek(1):  # type: ignore[union-attr]
                method, arguments = pickle.load(requests)
                answer(getattr(pool, method)(*arguments))
        except Exception as error:
            answer(None, _portable(error))


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it would not survive the pipe."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In an environment's process:\n{trace}")
    return error


def _join(shares: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *shares)

"""Spreads a pool's environments over processes.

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
# The arrays of a snapshot with several entries for each environment, and those that count them.
_COUNTED_BY = {"actions": "lengths", "emulators": "emulator_sizes"}
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class MultiprocessPool(Pool):
    """This process steps the first shard itself. Results do not depend on the number of shards.

    Args:
        open_shard: Opens a pool of so many environments, with snapshots like `SerialPool`'s.
        count: The number of environments.
        processes: The number of shards.
    """

    def __init__(self, open_shard: Callable[[int], Pool], count: int, processes: int) -> None:
        self._is_waiting = False
        self._shards = np.array_split(np.arange(count), min(processes, count))
        factory = pickled(open_shard)
        with contextlib.ExitStack() as closing:
            self._workers = [
                closing.enter_context(contextlib.closing(RemotePool())) for _ in self._shards[1:]
            ]
            for worker, shard in zip(self._workers, self._shards[1:], strict=True):
                worker.send((factory, len(shard)))
            self._own = closing.enter_context(contextlib.closing(open_shard(len(self._shards[0]))))
            for worker in self._workers:
                worker.receive()
            self._closing = closing.pop_all()

    def reset(self, seeds: np.ndarray) -> View:
        return _join(self._each("reset", [(seeds[shard],) for shard in self._shards]))

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        return _join(self._each("step", [(actions[rows], seeds[rows]) for rows in self._shards]))

    def snapshot(self) -> dict[str, np.ndarray]:
        shards = self._each("snapshot", [()] * len(self._shards))
        # A shard in which every episode has just begun has no actions, and so no dtype for them.
        filled = [shard["actions"] for shard in shards if len(shard["actions"])]
        joined = _join([{n: shard[n] for n in shard.keys() - {"actions"}} for shard in shards])
        return joined | {"actions": np.concatenate(filled or [shards[0]["actions"]])}

    def replay(self, snapshot: dict[str, np.ndarray], stages: Stages) -> View | None:
        envs = np.arange(len(snapshot["seeds"]))
        owners = {
            name: np.repeat(envs, snapshot[_COUNTED_BY[name]]) if name in _COUNTED_BY else envs
            for name in snapshot.keys() & {"seeds", *_COUNTED_BY, *_COUNTED_BY.values()}
        }
        shards = [
            {name: snapshot[name][np.isin(owner, shard)] for name, owner in owners.items()}
            for shard in self._shards
        ]
        views = self._each("replay", [(shard, stages) for shard in shards])
        return None if any(view is None for view in views) else _join(views)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._each("set_attributes", [(values,)] * len(self._shards))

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


def pickled(open_shard: Callable[[int], Pool]) -> bytes:
    try:
        return cloudpickle.dumps(open_shard)
    except Exception as error:
        raise UsageError(
            f"the environment's factory cannot be sent to another process ({error}). Name it "
            "as module:factory, or set env_processes to 1."
        ) from error


class RemotePool:
    """A pool in another process. Its first message is a `pickled` factory and the pool's size."""

    def __init__(self) -> None:
        # A session of its own keeps Ctrl-C from it, since the last checkpoint needs its state.
        # It ends when its pipe closes, so it does not outlive a killed parent.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def reset(self, seeds: np.ndarray) -> View:
        return self.call("reset", (seeds,))

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> Outcome:
        return self.call("step", (actions, seeds))

    def call(self, *message: Any) -> Any:
        self.send(message)
        return self.receive()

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
    """Run a worker: open a pool, and call its methods until the pipe closes."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must not enter the replies.

    def answer(result: Any, failure: Exception | None = None) -> None:
        replies.write((cloudpickle if failure else pickle).dumps((result, failure)))
        replies.flush()

    with contextlib.suppress(BrokenPipeError), contextlib.ExitStack() as closing:
        try:
            factory, count = pickle.load(requests)
            pool = closing.enter_context(contextlib.closing(pickle.loads(factory)(count)))
            answer(None)
            while requests.peek(1):  # type: ignore[union-attr]
                method, arguments = pickle.load(requests)
                answer(getattr(pool, method)(*arguments))
        except Exception as error:
            answer(None, _portable(error))


def _portable(error: Exception) -> Exception:
    """Return the error with its traceback as a note, or a substitute if it does not pickle."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In an environment's process:\n{trace}")
    return error


def _join(shards: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *shards)

"""The host loop: compiled chunks, with records, evaluations and checkpoints between them."""

import contextlib
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.agents.assembly import build_model
from ecppo.config.settings import Config
from ecppo.errors import UsageError
from ecppo.kernels.backend import default_platform
from ecppo.run.advice import saturation_warning
from ecppo.run.compilation import Program
from ecppo.run.evaluation import EndlessEpisodeError, Evaluator
from ecppo.run.interrupts import deferred_interrupts
from ecppo.run.layout import plan_layout, usable_cores
from ecppo.run.policy import Policy
from ecppo.run.progress import display
from ecppo.run.results import Callback, Result, result_of
from ecppo.run.seeds import Seeds
from ecppo.store import records
from ecppo.store.checkpoint import FORMAT_VERSION, Arrays
from ecppo.store.folder import RunFolder
from ecppo.store.history import History

_CHUNK_SECONDS = 1.0


class Driver:
    """One run. The caller holds the lock on `path`, if there is one."""

    def __init__(self, config: Config, program: Program, path: Path | None) -> None:
        self._config, self._program, self._path = config, program, path
        self._history = History(config)
        self._folder = None if path is None else RunFolder(path, config, self._history)
        self._layout = plan_layout(config.seeds, config.workers, on_host=program.env.on_host)
        self._compile_seconds = 0.0
        self.backend = {"platform": default_platform(), "layout": self._layout.reason}
        self.backend["cores"] = str(usable_cores())
        for op, choice in program.backends.items():
            self.backend[op] = "native" if choice.native else "reference"
            self.backend[f"{op}_reason"] = choice.reason
        if config.eval_every:
            model = build_model(config, program.parts, program.env.spaces)
            self._evaluator = Evaluator(
                program.env, model, config.eval_episodes, config.num_envs, greedy=False
            )

    def run(self, saved: Arrays | None, *, progress: bool, callback: Callback | None) -> Result:
        """Train from the start, or from the checkpoint `saved`."""
        config = self._config
        with contextlib.ExitStack() as stack:
            show = stack.enter_context(display(config, self.backend)) if progress else None
            started = time.perf_counter()
            self._seeds = Seeds(config, self._program, self._layout)
            self._compile_seconds = time.perf_counter() - started
            stack.callback(self._seeds.close)
            if saved is None:
                self._seeds.start()
            else:
                self._history.restore(saved)
                self._seeds.restore(saved)
            if self._folder:
                stack.callback(self._folder.close)
                self._folder.begin(self._record("running"))
            self._train(show, callback)
        result = self._result(self._final_status())
        if message := saturation_warning(config, result.metrics):
            warnings.warn(message, stacklevel=1)
        return result

    def _train(self, show: Callable[[Result], None] | None, callback: Callback | None) -> None:
        config, history = self._config, self._history
        last_saved, chunk, stop = time.monotonic(), 1, False
        with deferred_interrupts() as interrupted:
            while not stop and self._final_status() == "stopped":
                chunk = self._train_chunk(config.chunk_updates or chunk)
                if show:
                    show(self._result("running"))
                try:
                    stop = callback is not None and bool(callback(self._result("running")))
                except BaseException:
                    self._save("stopped")
                    raise
                stop = stop or interrupted.is_set()
                is_due = time.monotonic() - last_saved >= config.checkpoint_seconds
                if is_due and not stop and history.updates_done < config.updates:
                    self._save("running")
                    last_saved = time.monotonic()
            self._save(self._final_status())

    def _train_chunk(self, wanted: int) -> int:
        """Train for up to `wanted` updates, and give a good length for the next chunk."""
        config, history = self._config, self._history
        first, known_failures = history.updates_done, set(history.failures)
        period = config.eval_every or config.updates
        count = min(wanted, config.updates - first, period - first % period)
        started = time.perf_counter()
        history.extend(self._seeds.advance(count))
        seconds = time.perf_counter() - started
        history.train_seconds += seconds
        if config.eval_every and history.updates_done % period == 0:
            history.evaluations[history.updates_done] = self._evaluate()
        if self._folder:
            self._folder.append(first)
        for seed in sorted(history.failures.keys() - known_failures):
            warnings.warn(
                f"seed {seed} met a NaN or an infinity at update {history.failures[seed]} and is "
                "left out from there on. ecppo.check_env tests the environment for them; otherwise "
                "lower learning_rate.",
                stacklevel=1,
            )
        return max(1, min(4 * wanted, int(count * _CHUNK_SECONDS / seconds)))

    def _evaluate(self) -> np.ndarray:
        means = np.full(self._config.seeds, np.nan, np.float32)
        for position, seed in enumerate(self._config.seed_ids):
            if seed not in self._history.failures:
                weights, stream = self._seeds.weights(position), self._history.updates_done
                try:
                    means[position] = self._evaluator.returns(weights, seed, stream).mean()
                except EndlessEpisodeError as error:
                    warnings.warn(f"{error} Its evaluation stays empty.", stacklevel=1)
        return means

    def _final_status(self) -> str:
        """The status if training ended now."""
        history, config = self._history, self._config
        is_over = history.updates_done == config.updates or len(history.failures) == config.seeds
        return "finished" if is_over else "stopped"

    def _save(self, status: str) -> None:
        if self._folder:
            arrays = self._seeds.to_arrays() | self._history.to_arrays()
            self._folder.save(arrays, self._record(status))

    def _record(self, status: str) -> dict[str, Any]:
        result = self._result(status)
        return {
            "format_version": FORMAT_VERSION,
            "status": status,
            "updates_done": result.updates_done,
            "steps_done": result.updates_done * self._config.batch_size,
            "failures": [{"seed": seed, "update": at} for seed, at in result.failures.items()],
            "compile_seconds": result.compile_seconds,
            "steps_per_second": result.steps_per_second,
            "backend": self.backend,
            "versions": records.versions(),
            "config": dataclasses.asdict(self._config),
            "spaces": self._program.env.spaces.to_json(),
        }

    def _result(self, status: str) -> Result:
        return result_of(
            self._config,
            self._history,
            status=status,
            compile_seconds=self._compile_seconds,
            backend=self.backend,
            folder=self._path,
            _policy_at=functools.partial(self._policy_at, self._history.updates_done),
        )

    def _policy_at(self, updates_done: int, position: int) -> Policy:
        if updates_done != self._history.updates_done:
            raise UsageError(
                f"the weights of update {updates_done} are gone, since training went on; to keep "
                "them, call policy() inside the callback."
            )
        program = self._program
        return Policy(
            self._config, program.parts, program.env.spaces, self._seeds.weights(position)
        )

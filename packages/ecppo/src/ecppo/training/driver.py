"""The host loop: compiled chunks, with records, evaluations and checkpoints between them."""

import contextlib
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.agents.building import with_config
from ecppo.config.settings import Config, as_dict
from ecppo.core.arrays import Arrays
from ecppo.evaluation.episodes import EndlessEpisodeError, Evaluator
from ecppo.kernels.backend import default_platform
from ecppo.logs.log import Log
from ecppo.logs.verdict import Verdict, judge, verdict_to_json
from ecppo.store import records
from ecppo.store.folder import RunFolder
from ecppo.store.history import Best, History
from ecppo.training.capacity import explain_out_of_memory, require_memory
from ecppo.training.compilation import Program
from ecppo.training.curriculum import warn_if_edited
from ecppo.training.interrupts import deferred_interrupts
from ecppo.training.layout import plan_layout, usable_cores
from ecppo.training.logged import RunLog
from ecppo.training.progress import display, show_verdicts
from ecppo.training.results import Callback, Policies, Result, result_of, seeds_with_policy
from ecppo.training.seeds import Seeds
from ecppo.training.warm_start import first_weights

_CHUNK_SECONDS = 1.0


class Driver:
    """One run, from its start or from the checkpoint `saved`.

    Constructing it writes nothing. For `run`, the caller holds the lock on `path`, if there is one.
    `earlier_steps` are the budgets that the run had before it was extended, and `origin` holds
    more entries for its record. With a `log`, it starts from the `pretrained` weights, if any.
    """

    def __init__(
        self,
        config: Config,
        program: Program,
        path: Path | None,
        saved: Arrays | None = None,
        earlier_steps: Sequence[int] = (),
        origin: dict[str, Any] | None = None,
        log: RunLog | None = None,
        pretrained: list[Any] | None = None,
    ) -> None:
        self._config, self._program, self._path = config, program, path
        self._saved, self._earlier_steps = saved, list(earlier_steps)
        self._origin = origin or {}
        self._agent = with_config(program.agent, config)
        require_memory(self._agent)
        is_warm = saved is None and config.init is not None
        self._first_weights = first_weights(self._agent) if is_warm else pretrained
        self._log, self._verdicts = log, dict[int, Verdict]()
        self._layout = plan_layout(config.seeds, config.workers, on_host=program.env.on_host)
        self._compile_seconds = 0.0
        self.backend = {"platform": default_platform(), "layout": self._layout.reason}
        self.backend |= {"cores": str(usable_cores())} | self._agent.plan.report()
        self._agent.plan.warn_of_plain_jax(config.backend)
        if config.eval_every:
            env, episodes = program.env.for_evaluation(), config.eval_episodes
            self._evaluator = Evaluator(env, self._agent, episodes, config.num_envs, greedy=False)

    def run(self, *, progress: bool, callback: Callback | None) -> Result:
        with contextlib.ExitStack() as stack:
            stack.callback(self._program.env.shutdown)
            stack.enter_context(explain_out_of_memory(self._agent))
            show = stack.enter_context(display(self._config, self.backend)) if progress else None
            started = time.perf_counter()
            self._seeds = Seeds(self._agent, self._program, self._layout)
            self._compile_seconds = time.perf_counter() - started
            config, names, path = self._config, self._program.metric_names, self._path
            saved = self._saved
            self._history = (
                History(config, names) if saved is None else History.restored(config, saved, names)
            )
            self._folder = None if path is None else RunFolder(path, config, self._history)
            if saved is None or self._folder is None:
                self._seeds.start(self._first_weights, self._log and self._log.transitions())
            else:
                self._seeds.restore(saved, self._folder.segments)
            if self._folder:
                stack.callback(self._folder.close)
                self._folder.begin(self._record("running"))
            self._train(show, callback)
        result = self._result(self._final_status())
        if progress:
            show_verdicts(result)
        for message in self._agent.advice(result.metrics, self._seeds.ending):
            warnings.warn(message, stacklevel=1)
        return dataclasses.replace(result, _policies=result._policies.detached())

    def _train(self, show: Callable[[Result], None] | None, callback: Callback | None) -> None:
        config, history = self._config, self._history
        env, own = self._program.env, self._agent.parts.objects.get("env")
        copied = None if env.fixed_size else own  # A vector or one instance is stepped itself.
        last_saved, chunk, stop = time.monotonic(), 1, False
        with deferred_interrupts() as interrupted:
            while not stop and self._final_status() == "stopped":
                chunk = self._train_chunk(config.chunk_updates or chunk)
                if show:
                    show(self._result("running"))
                if callback is not None:
                    with self._saving_on_failure(), warn_if_edited(copied), env.lending():
                        stop = bool(callback(self._result("running")))
                stop = stop or interrupted.is_set()
                is_due = time.monotonic() - last_saved >= config.checkpoint_seconds
                if is_due and not stop and history.updates_done < config.updates:
                    self._save("running")
                    last_saved = time.monotonic()
            held_out = self._log.held_out if self._log else None
            if held_out is not None and self._final_status() == "finished":
                with self._saving_on_failure():
                    self._verdicts = self._judge(held_out)
            self._save(self._final_status())

    def _judge(self, held_out: Log) -> dict[int, Verdict]:
        result = self._result("finished")
        seeds = seeds_with_policy(result, best=False)
        return {seed: judge(result.policy(seed), held_out) for seed in seeds}

    @contextlib.contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """Write a checkpoint if the user's code that runs between chunks raises."""
        try:
            yield
        except BaseException:
            self._save("stopped")
            raise

    def _train_chunk(self, wanted: int) -> int:
        """Train for up to `wanted` updates, and give a good length for the next chunk."""
        config, history = self._config, self._history
        first, known_failures = history.updates_done, set(history.failures)
        period = config.eval_every or config.updates
        count = min(wanted, config.updates - first, period - first % period)
        started = time.perf_counter()
        with self._saving_on_failure():
            stages = self._seeds.stages(first, count)
        history.extend(self._seeds.advance(count, stages))
        seconds = time.perf_counter() - started
        history.train_seconds += seconds
        if config.eval_every and history.updates_done % period == 0:
            history.evaluations[history.updates_done] = self._evaluate()
        if self._folder:
            self._folder.append(first)
        for seed in sorted(history.failures.keys() - known_failures):
            update, position = history.failures[seed], config.seed_ids.index(seed)
            metrics = {name: rows[position, update] for name, rows in history.metrics.items()}
            warnings.warn(
                f"seed {seed} met a NaN or an infinity at update {update} and is left out from "
                f"there on. {self._agent.explain_nan(metrics)}",
                stacklevel=1,
            )
        return max(1, min(4 * wanted, int(count * _CHUNK_SECONDS / seconds)))

    def _evaluate(self) -> np.ndarray:
        history, means = self._history, np.full(self._config.seeds, np.nan, np.float32)
        if not self._program.env.can_pause and history.updates_done < self._config.updates:
            return means
        for position, seed in enumerate(self._config.seed_ids):
            if seed in history.failures:
                continue
            weights = self._seeds.weights(position)
            try:
                played = self._evaluator.play(weights, seed, stream=history.updates_done)
            except EndlessEpisodeError as error:
                warnings.warn(f"{error} Its evaluation stays empty.", stacklevel=1)
                continue
            means[position] = mean = float(played.returns.mean())
            if history.beats_best(seed, mean):
                history.best[seed] = Best(
                    mean, history.updates_done, self._seeds.policy_arrays(position)
                )
        return means

    def _final_status(self) -> str:
        """Return the status that the run would have if training ended now."""
        history, config = self._history, self._config
        is_over = history.updates_done == config.updates or len(history.failures) == config.seeds
        return "finished" if is_over else "stopped"

    def _save(self, status: str) -> None:
        if self._folder:
            self._folder.save(self._seeds.to_arrays, self._record(status))

    def _record(self, status: str) -> dict[str, Any]:
        result = self._result(status)
        verdicts = {str(seed): verdict_to_json(each) for seed, each in self._verdicts.items()}
        return {
            "status": status,
            "updates_done": result.updates_done,
            "steps_done": result.updates_done * self._config.batch_size,
            "earlier_steps": self._earlier_steps,
            "failures": [{"seed": seed, "update": at} for seed, at in result.failures.items()],
            "compile_seconds": result.compile_seconds,
            "steps_per_second": result.steps_per_second,
            "backend": self.backend,
            "versions": records.versions(),
            **self._origin,
            **({"verdicts": verdicts} if verdicts else {}),
            "config": as_dict(self._config),
            "spaces": self._program.env.spaces.to_json(),
        }

    def _result(self, status: str) -> Result:
        config, history, agent = self._config, self._history, self._agent
        latest = functools.partial(self._policy_at, history.updates_done)
        return result_of(
            config,
            history,
            status=status,
            compile_seconds=self._compile_seconds,
            backend=self.backend,
            folder=self._path,
            verdicts=self._verdicts,
            _policies=Policies(agent.parts, agent.spaces, config.seeds, latest, dict(history.best)),
        )

    def _policy_at(self, updates_done: int, position: int) -> Arrays | None:
        is_current = updates_done == self._history.updates_done
        return self._seeds.policy_arrays(position) if is_current else None

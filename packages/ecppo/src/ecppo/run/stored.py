"""Reads a run back from its folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from ecppo.agents.assembly import PARTS, Parts, build_model
from ecppo.config.reading import make_config
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.run.policy import Policy
from ecppo.run.results import Result, result_of
from ecppo.store import checkpoint, records
from ecppo.store.history import History


class StoredRun:
    def __init__(self, folder: str | Path, parts: Mapping[str, Any]) -> None:
        self.folder = Path(folder).expanduser()
        self.record = records.read_record(self.folder)
        self.config = make_config(self.record["config"])
        for name in parts:
            if name not in PARTS or ":" not in str(getattr(self.config, name)):
                raise UsageError(
                    f"this run's {name} cannot be replaced. A run keeps its settings, and takes "
                    "again only the parts that were your own; for others, train a new one."
                )
        self.parts = Parts(parts)

    def read_checkpoint(self, *, set_aside_damaged: bool = False) -> checkpoint.Arrays | None:
        arrays = checkpoint.load(self.folder, set_aside_damaged=set_aside_damaged)
        if arrays is None and self.record["updates_done"] > 0:
            raise UsageError(
                f"{self.folder / checkpoint.LATEST} is missing; restore it from a copy."
            )
        return arrays

    def result(self) -> Result:
        """The run as of its checkpoint. This needs no environment and compiles nothing."""
        arrays = self.read_checkpoint()
        if arrays is None:
            raise UsageError(f"{self.folder} has no checkpoint yet; `ecppo resume` continues it.")
        return self.result_from(arrays)

    def history_from(self, arrays: checkpoint.Arrays) -> History:
        history = History(self.config)
        history.restore(arrays)
        return history

    def result_from(self, arrays: checkpoint.Arrays) -> Result:
        def policy_at(position: int) -> Policy:
            spaces = Spaces.from_json(self.record["spaces"])
            model = build_model(self.config, self.parts, spaces)
            shapes = jax.eval_shape(model.init, jax.random.key(0))
            weights = checkpoint.from_arrays(arrays, "state/weights", shapes, position)
            return Policy(self.config, self.parts, spaces, weights)

        return result_of(
            self.config,
            self.history_from(arrays),
            status=self.record["status"],
            compile_seconds=self.record["compile_seconds"],
            backend=self.record["backend"],
            folder=self.folder,
            _policy_at=policy_at,
        )


def load(folder: str | Path, seed: int | None = None, **parts: Any) -> Policy:
    """The policy of `seed`, by default the first that has not failed, from the latest checkpoint.

    A network or critic that was passed to `train` as an object must be passed again.
    """
    run = StoredRun(folder, parts)
    return run.result().policy(seed)

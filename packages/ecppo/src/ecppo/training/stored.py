"""Reads a run back from its folder, or a policy from its file. Neither is written to."""

import functools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecppo.agents.configuration import stored_config
from ecppo.config.parts import Parts
from ecppo.core.arrays import Arrays, within
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.logs.verdict import verdict_from_json
from ecppo.policies.policy import Policy, restore_policy
from ecppo.store import checkpoint, records
from ecppo.store.history import History
from ecppo.store.policy_file import read_policy
from ecppo.training.results import Policies, Result, result_of


class StoredRun:
    def __init__(
        self, folder: str | Path, parts: Mapping[str, Any], *, trust: bool = False
    ) -> None:
        self.folder = Path(folder).expanduser()
        self.record = records.read_record(self.folder)
        with records.reporting_damage(self.folder / records.RUN_FILE):
            self.config = stored_config(self.record["config"])
            self.spaces = Spaces.from_json(self.record["spaces"])
            stored = self.record.get("verdicts", {}).items()
            self.verdicts = {int(seed): verdict_from_json(each) for seed, each in stored}
        self.signature = self.record["signature"]
        self.parts = Parts.of_file(self.folder, self.config, self.signature, parts, trust=trust)

    def read_checkpoint(self, *, set_aside_damaged: bool = False) -> Arrays | None:
        path = self.folder / checkpoint.LATEST
        arrays = checkpoint.load(self.folder, self.config, set_aside_damaged=set_aside_damaged)
        if arrays is None:
            if self.record["updates_done"] > 0:
                raise UsageError(f"{path} is missing; restore it from a copy.")
            return None
        with records.reporting_damage(path):
            fault = checkpoint.disagreement(arrays, self.config, self.record["earlier_steps"])
            updates = 0 if fault else History.restored(self.config, arrays).updates_done
        if fault:
            raise UsageError(
                f"{path} does not belong to the {records.RUN_FILE} beside it: {fault}. Restore "
                "whichever was changed. For a larger budget use `ecppo resume --steps`, and for "
                "other settings `ecppo train --init`."
            )
        if updates < self.record["updates_done"]:
            warnings.warn(
                f"{path} is missing or older than {records.RUN_FILE} says, so the weights are "
                f"those of update {updates:,}, not {self.record['updates_done']:,}. Restore it "
                "from a copy, or train the rest again with `ecppo resume`.",
                stacklevel=1,
            )
        return arrays

    def result(self) -> Result:
        """Return the run as of its checkpoint, with no environment and no compilation."""
        arrays = self.read_checkpoint()
        if arrays is None:
            raise UsageError(f"{self.folder} has no checkpoint yet; `ecppo resume` continues it.")
        return self.result_from(arrays)

    def result_from(self, arrays: Arrays) -> Result:
        history = History.restored(self.config, arrays)
        kept = {
            n: a for n, a in arrays.items() if n.startswith(("state/weights", "state/late_states/"))
        }
        latest = functools.partial(within, "state", kept)
        is_behind = history.updates_done < self.record["updates_done"]
        return result_of(
            self.config,
            history,
            status="stopped" if is_behind else self.record["status"],
            compile_seconds=self.record["compile_seconds"],
            backend=self.record["backend"],
            folder=self.folder,
            verdicts={} if is_behind else self.verdicts,
            _policies=Policies(self.parts, self.spaces, self.config.seeds, latest, history.best),
        )


def load(
    folder: str | Path,
    seed: int | None = None,
    *,
    best: bool = False,
    trust: bool = False,
    **parts: Any,
) -> Policy:
    """Load a policy.

    Args:
        folder: A run's folder, or a file that `Policy.save` wrote.
        seed: Which of a run's seeds; by default the first that has a policy.
        best: Take the policy with the seed's highest evaluation, not that of the last checkpoint.
        trust: Import the parts that it names as `module:name`, and make any environment that it
            names, although you did not store it yourself.
        **parts: An `agent`, `network` or `critic` that was an object must be passed again.

    Returns:
        The policy.

    Raises:
        UsageError: For a missing, damaged or newer file, a seed that has no such policy, or a part
            that needs `trust`.

    Example:
        >>> _ = ecppo.train("Catch-bsuite", agent="ppo", seeds=2, steps=8192, out="runs/catch")
        >>> load("runs/catch", seed=1).save("policy.npz")
        >>> load("policy.npz").config.env
        'Catch-bsuite'
    """
    path = Path(folder).expanduser()
    if not is_policy_file(path):
        return StoredRun(path, parts, trust=trust).result().policy(seed, best=best)
    stored = read_policy(path)
    if best or seed not in (None, stored.seed):
        raise UsageError(
            f"{path} holds one policy, of seed {stored.seed}; seed and best choose among those of "
            "a run's folder."
        )
    return restore_policy(
        stored, Parts.of_file(path, stored.config, stored.signature, parts, trust=trust)
    )


def is_policy_file(path: Path) -> bool:
    if not path.exists():
        raise UsageError(f"{path} is missing: there is no such run folder or policy file.")
    return path.is_file()

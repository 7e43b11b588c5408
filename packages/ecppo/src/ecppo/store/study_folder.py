"""The layout of a study's folder."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.migrations.files import STUDY_FORMAT, upgrade_index
from ecppo.store.curves import Curves, merged, read_curves, write_curves


def read_study(folder: str | Path) -> list[Curves]:
    """Read the seeds that a study has finished, also while it runs. Nothing is written.

    Args:
        folder: The study's folder, of this version of ecppo or an earlier one.

    Returns:
        A `Curves` for each cell, in the order in which plans first named environments and agents.

    Raises:
        UsageError: If the folder holds no study, a damaged one, or one of a newer format.
    """
    return StudyFolder(Path(folder).expanduser()).read_all()


def policy_path(policies: Path, seed: int, *, best: bool = False) -> Path:
    """Name a seed's policy file in its cell's folder of policies."""
    return policies / (f"seed-{seed}-best.npz" if best else f"seed-{seed}.npz")


@dataclass(frozen=True)
class StudyFolder:
    """study.json orders the names, curves/ and policies/ hold results, and runs/ is unfinished."""

    root: Path

    def curves_path(self, env: str, agent: str) -> Path:
        return self.root / "curves" / _file_name(env) / f"{_file_name(agent)}.npz"

    def runs_path(self, env: str, agent: str) -> Path:
        return self.root / "runs" / _file_name(env) / _file_name(agent)

    def policies_path(self, env: str, agent: str) -> Path:
        return self.root / "policies" / _file_name(env) / _file_name(agent)

    def read(self, env: str, agent: str) -> Curves | None:
        path = self.curves_path(env, agent)
        if not path.exists():
            return None
        curves = read_curves(path)
        if (curves.env, curves.agent) != (env, agent):
            raise UsageError(
                f"{path} holds {curves.agent} on {curves.env}, not {agent} on {env}; move it away."
            )
        return self._with_policies(curves)

    def read_all(self) -> list[Curves]:
        """Read every cell, in the order in which plans first named environments and agents."""
        order = self._read_index()
        cells = [self._read_in_place(path) for path in self._curve_files()]
        envs = order["envs"] + [cell.env for cell in cells]
        agents = order["agents"] + [cell.agent for cell in cells]
        return sorted(cells, key=lambda cell: (envs.index(cell.env), agents.index(cell.agent)))

    def add(self, new: Curves) -> Curves:
        """Fold finished seeds into their cell's file, and return the whole cell."""
        stored = self.read(new.env, new.agent)
        curves = new if stored is None else merged(stored, new)
        write_curves(self.curves_path(new.env, new.agent), curves)
        return curves

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Create the folder if need be, and keep other writers out."""
        runs = self.root / "runs"
        for name in ("runs", "curves", "policies"):
            if not self._index.exists() and (self.root / name).exists():
                raise UsageError(
                    f"{self.root} has {name}/ but no study.json; choose another folder."
                )
        lock = filelock.FileLock(runs / ".lock", blocking=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if not self._index.exists():
                self._write_index({"started_in_format": STUDY_FORMAT, "envs": [], "agents": []})
            self._read_index()
            runs.mkdir(exist_ok=True)
            (runs / ".gitignore").write_text("*\n")
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"a study is running in {self.root}; wait for it or stop it."
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot write to {self.root}: {error.strerror}; choose another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def started_in_format(self) -> int:
        """Return the format in which the study began, whose defaults it keeps."""
        return self._read_index()["started_in_format"]

    def remember_order(self, envs: Sequence[str], agents: Sequence[str]) -> None:
        index = self._read_index()
        for key, names in (("envs", envs), ("agents", agents)):
            index[key] = list(dict.fromkeys([*index[key], *names]))
        self._write_index(index)

    def _curve_files(self) -> list[Path]:
        patterns = "curves/*/*.npz", "curves/*.npz", "curves/*/*/*.npz"
        found = sorted(p.relative_to(self.root) for each in patterns for p in self.root.glob(each))
        return [self.root / path for path in found if not any(p[0] == "." for p in path.parts)]

    def _read_in_place(self, path: Path) -> Curves:
        curves = read_curves(path)
        place = self.curves_path(curves.env, curves.agent)
        if str(place).casefold() != str(path).casefold():
            raise UsageError(
                f"{path} holds {curves.agent} on {curves.env}, whose place is {place}; move it "
                "there, or out of the study."
            )
        return self._with_policies(curves)

    def _with_policies(self, curves: Curves) -> Curves:
        policies = self.policies_path(curves.env, curves.agent)
        paths = {seed: policy_path(policies, seed) for seed in curves.seeds}
        return replace(curves, policies={s: path for s, path in paths.items() if path.is_file()})

    @property
    def _index(self) -> Path:
        return self.root / "study.json"

    def _write_index(self, index: dict[str, Any]) -> None:
        text = json.dumps({"format_version": STUDY_FORMAT, **index}, indent=2) + "\n"
        with write_atomically(self._index) as file:
            file.write(text.encode())

    def _read_index(self) -> dict[str, Any]:
        if not self._index.is_file():
            raise UsageError(f"{self.root} has no study.json; name the --out folder of a study.")
        try:
            index = upgrade_index(json.loads(self._index.read_bytes()), self._index)
            names = {key: list(index[key]) for key in ("envs", "agents")}
            return {"started_in_format": int(index["started_in_format"]), **names}
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{self._index} is damaged or is not ecppo's; restore it, or choose another folder."
            ) from None


def _file_name(name: str) -> str:
    """Make a portable file name. A hash keeps apart names that lose characters here."""
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)[:80].strip(".-")
    if plain == name:
        return name
    return f"{plain or 'name'}~{hashlib.sha256(name.encode()).hexdigest()[:10]}"

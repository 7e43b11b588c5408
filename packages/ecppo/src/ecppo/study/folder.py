"""The layout of a study's folder."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock

from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.study.curves import FORMAT_VERSION, Curves, read_curves, write_curves
from ecppo.study.plan import Cell


@dataclass(frozen=True)
class StudyFolder:
    """study.json orders the names, curves/ holds the results, and runs/ the work in progress."""

    root: Path

    def curves_path(self, env: str, agent: str) -> Path:
        return self.root / "curves" / _file_name(env) / f"{_file_name(agent)}.npz"

    def runs_path(self, env: str, agent: str) -> Path:
        return self.root / "runs" / _file_name(env) / _file_name(agent)

    def read(self, env: str, agent: str) -> Curves | None:
        path = self.curves_path(env, agent)
        if not path.exists():
            return None
        curves = read_curves(path)
        if (curves.env, curves.agent) != (env, agent):
            raise UsageError(
                f"{path} holds {curves.agent} on {curves.env}, not {agent} on {env}; move it away."
            )
        return curves

    def read_all(self) -> list[Curves]:
        """Every stored cell, in the order in which plans first named environments and agents."""
        order = self._read_order()
        cells = [read_curves(path) for path in sorted(self.root.glob("curves/*/[!.]*.npz"))]
        envs = order["envs"] + [cell.env for cell in cells]
        agents = order["agents"] + [cell.agent for cell in cells]
        return sorted(cells, key=lambda cell: (envs.index(cell.env), agents.index(cell.agent)))

    def add(self, new: Curves) -> Curves:
        """Fold finished seeds into their cell's file, and return the whole cell."""
        stored = self.read(new.env, new.agent)
        curves = new if stored is None else stored.merged(new)
        write_curves(self.curves_path(new.env, new.agent), curves)
        return curves

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Create the folder if need be, and keep other writers out."""
        runs = self.root / "runs"
        if not self._index.exists() and (runs.exists() or (self.root / "curves").exists()):
            raise UsageError(
                f"{self.root} has runs/ or curves/ but no study.json; choose another folder."
            )
        lock = filelock.FileLock(runs / ".lock", blocking=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if not self._index.exists():
                self._write_order({"envs": [], "agents": []})
            self._read_order()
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

    def remember_order(self, cells: Sequence[Cell]) -> None:
        old = self._read_order()
        envs = dict.fromkeys(old["envs"] + [cell.env for cell in cells])
        agents = dict.fromkeys(old["agents"] + [cell.agent for cell in cells])
        self._write_order({"envs": list(envs), "agents": list(agents)})

    @property
    def _index(self) -> Path:
        return self.root / "study.json"

    def _write_order(self, order: dict[str, list[str]]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **order}, indent=2) + "\n"
        with write_atomically(self._index) as file:
            file.write(text.encode())

    def _read_order(self) -> dict[str, list[str]]:
        if not self._index.is_file():
            raise UsageError(f"{self.root} has no study.json; name the --out folder of a study.")
        try:
            index = json.loads(self._index.read_bytes())
            version = index["format_version"]
            if version == FORMAT_VERSION:
                return {key: list(index[key]) for key in ("envs", "agents")}
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{self._index} is damaged or is not ecppo's; restore it, or choose another folder."
            ) from None
        raise UsageError(
            f"{self._index} has format version {version}, not {FORMAT_VERSION}; upgrade ecppo."
        )


def _file_name(name: str) -> str:
    """One portable path component. The hash keeps apart names that lose characters here."""
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)[:80].strip(".-")
    if plain == name:
        return name
    return f"{plain or 'name'}~{hashlib.sha256(name.encode()).hexdigest()[:10]}"

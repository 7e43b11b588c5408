"""Build the sdists and wheels to publish, and check that each works away from this checkout.

Needs uv, git, a C++17 compiler and a package index for the dependencies. Uploads nothing.
"""

import argparse
import csv
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = {
    "ebo-theory": "packages/ebo-theory",
    "ebo-tabular": "packages/ebo-tabular",
    "ecppo": "packages/ecppo",
    "ecppo-kernels": "csrc",
}
MDP = {
    "transitions": [[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]],
    "rewards": [[5, 10], [-1, 2]],
    "gamma": 0.9,
}


class CheckFailed(Exception):
    pass


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


def run(*command: str | Path, cwd: Path, path: Path | None = None, status: int = 0) -> str:
    """Run a command that cannot import from the checkout. Returns stdout, or an expected error."""
    leaks = ("PYTHONPATH", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in leaks}
    if path is not None:
        environment |= {"PATH": str(path), "CC": "", "CXX": ""}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    require(
        process.returncode == status,
        f"`{' '.join(map(str, command))}` exited with {process.returncode}, not {status}:\n"
        + (process.stdout + process.stderr)[-4000:],
    )
    return process.stderr if status else process.stdout


@dataclass(frozen=True)
class Environment:
    """A fresh virtual environment. Its programs run with nothing else on PATH: no compiler."""

    folder: Path

    def __call__(self, program: str, *arguments: str | Path, status: int = 0) -> str:
        programs = self.folder / "bin"
        return run(programs / program, *arguments, cwd=self.folder, path=programs, status=status)


class Workshop:
    """Builds wheels and makes environments in a scratch folder."""

    def __init__(self, folder: Path, python: str) -> None:
        self.folder, self.python = folder, python
        # The uv on PATH may be a shell script, which would not start once PATH is emptied.
        own_path = (sys.executable, "-c", "import os; print(os.environ['UV'])")
        self.uv = run("uv", "run", "--no-project", *own_path, cwd=folder).strip()

    def wheel(self, name: str) -> Path:
        """Built from the sdist, which shows that the sdist is complete."""
        out = self.folder / "dist" / name
        if not any(out.glob("*.whl")):
            build = (self.uv, "build", "--no-sources", "--python", self.python)
            run(*build, "--sdist", "--out-dir", out, ROOT / SOURCES[name], cwd=self.folder)
            raw = self.folder / "unrepaired" / name
            run(*build, "--wheel", "--out-dir", raw, *out.glob("*.tar.gz"), cwd=self.folder)
            self._repair(next(raw.glob("*.whl")), out)
        (wheel,) = out.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            files = {Path(file).name for file in archive.namelist()}
        for file in ("py.typed", "LICENSE"):
            require(file in files, f"{wheel.name} has no {file}")
        return wheel

    def _repair(self, wheel: Path, out: Path) -> None:
        """An index takes a Linux wheel only with a manylinux tag, which says where it loads."""
        if "-linux_" not in wheel.name:
            shutil.copy(wheel, out)
            return
        auditwheel = (self.uv, "tool", "run", "--with", "patchelf", "auditwheel")
        run(*auditwheel, "repair", "--wheel-dir", out, wheel, cwd=self.folder)
        require(any(out.glob("*manylinux*.whl")), f"{wheel.name} got no manylinux tag")

    def deliver(self, out: Path) -> None:
        """Copy every distribution's sdist and wheel into `out`."""
        folders = [self.wheel(name).parent for name in SOURCES]
        out.mkdir(parents=True, exist_ok=True)
        for folder in folders:
            for file in [*folder.glob("*.tar.gz"), *folder.glob("*.whl")]:
                print(shutil.copy(file, out))

    def environment(self, *options: str) -> Environment:
        folder = Path(tempfile.mkdtemp(prefix="env-", dir=self.folder))
        run(self.uv, "venv", "--python", self.python, *options, folder, cwd=self.folder)
        return Environment(folder)

    def install(self, *requirements: str | Path) -> Environment:
        """Install with no compiler on PATH."""
        environment = self.environment()
        command = (self.uv, "pip", "install", "--python", environment.folder, *requirements)
        run(*command, cwd=self.folder, path=environment.folder / "bin")
        return environment


def verify_theory(environment: Environment) -> None:
    report = json.loads(environment("ebo-theory", "verify", "--json"))
    require(report["checks"], "ebo-theory verify ran no check")


def sample_tabular(environment: Environment) -> None:
    (environment.folder / "mdp.json").write_text(json.dumps(MDP))
    arguments = ("sample", "mdp.json", "--sampler", "ebo", "--sigma", "1", "--json")
    report = json.loads(environment("ebo-tabular", *arguments))
    require(math.isfinite(report["gap"]), f"ebo-tabular reported a gap of {report['gap']}")


def training(backend: str) -> list[str]:
    command = "ecppo train CartPole-v1 --agent ensemble --steps 4096 --seeds 2"
    command += " --num-envs 16 --rollout-steps 128"
    return [*command.split(), "--backend", backend, "--out", f"run-{backend}"]


def train(environment: Environment, backend: str) -> None:
    environment(*training(backend))
    out = environment.folder / f"run-{backend}"
    updates = json.loads((out / "run.json").read_text())["updates_done"]
    with (out / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    require(updates == 2 and len(rows) == 4, f"{updates} updates and {len(rows)} rows, not 2 and 4")
    require(all(float(row["clip_scale"]) > 0 for row in rows), "metrics.csv has a bad clip_scale")


def check_theory(workshop: Workshop) -> None:
    verify_theory(workshop.install(workshop.wheel("ebo-theory")))


def check_tabular(workshop: Workshop) -> None:
    sample_tabular(workshop.install(workshop.wheel("ebo-theory"), workshop.wheel("ebo-tabular")))


def check_kernels(workshop: Workshop) -> None:
    ecppo_with_extra = f"ecppo[kernels] @ {workshop.wheel('ecppo').as_uri()}"
    train(workshop.install(ecppo_with_extra, workshop.wheel("ecppo-kernels")), "native")


def check_no_compiler(workshop: Workshop) -> None:
    environment = workshop.install(workshop.wheel("ecppo"))
    train(environment, "auto")
    refusal = environment(*training("native"), status=2)
    require("./csrc" in refusal, f"--backend native gave no remedy: {refusal}")


def check_logs(workshop: Workshop) -> None:
    extras = f"ecppo[logs,minari,onnx] @ {workshop.wheel('ecppo').as_uri()}"
    environment = workshop.install(extras, *map(workshop.wheel, ("ebo-theory", "ebo-tabular")))
    rows = [f"{n},{math.sin(n)},{math.sin(n * n)},{math.sin(n * n)}" for n in range(2000)]
    (environment.folder / "log.csv").write_text("\n".join(["time,state,action,reward", *rows]))
    environment("ecppo", "train", "--data", "log.csv", "--steps", "200", "--out", "run")
    environment("ecppo", "export", "run", "--out", "policy.onnx")
    environment(
        "python", "-c", "import h5py, minari, onnx; onnx.checker.check_model('policy.onnx')"
    )


def check_git(workshop: Workshop) -> None:
    """Plain pip, which ignores the workspace's settings. It sees only what is committed."""
    environment = workshop.environment("--seed")
    urls = [f"git+{ROOT.as_uri()}#subdirectory={source}" for source in SOURCES.values()]
    run(environment.folder / "bin/pip", "install", "--no-compile", *urls, cwd=workshop.folder)
    verify_theory(environment)
    sample_tabular(environment)
    train(environment, "native")


CHECKS: dict[str, Callable[[Workshop], None]] = {
    "theory": check_theory,
    "tabular": check_tabular,
    "kernels": check_kernels,
    "no-compiler": check_no_compiler,
    "logs": check_logs,
    "git": check_git,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="a version (3.12) or a path")
    parser.add_argument(
        "--only", nargs="*", choices=CHECKS, default=list(CHECKS), help="with no name, no check"
    )
    parser.add_argument("--out", type=Path, help="a folder for the files, if the checks pass")
    arguments = parser.parse_args()
    if shutil.which("uv") is None:
        parser.error("uv is not on PATH; install it with `pip install uv`")
    if arguments.out is not None and arguments.out.is_file():
        parser.error(f"--out must be a folder, and {arguments.out} is a file")
    if not (arguments.only or arguments.out):
        parser.error("there is nothing to do; name a check after --only, or give --out")
    python = arguments.python
    if os.sep in python:  # Commands run in another folder.
        python = str(Path(python).absolute())

    failed = False
    with tempfile.TemporaryDirectory(prefix="check-dists-") as folder:
        workshop = Workshop(Path(folder), python)
        for name in arguments.only:
            start = time.monotonic()
            try:
                CHECKS[name](workshop)
                print(f"{name}: ok in {time.monotonic() - start:.0f} s", flush=True)
            except (CheckFailed, OSError) as failure:
                print(f"{name}: FAILED: {failure}", flush=True)
                failed = True
        if arguments.out is not None and not failed:
            try:
                workshop.deliver(arguments.out)
            except (CheckFailed, OSError) as failure:
                print(f"build: FAILED: {failure}")
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

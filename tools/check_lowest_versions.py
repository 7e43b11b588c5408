"""Install the lowest version that each package declares of each dependency, and run its main job.

Each package and each extra gets an environment of its own, since another's requirements could
raise a version. Needs uv, a C++17 compiler and a package index.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from check_dists import (
    ROOT,
    SOURCES,
    CheckFailed,
    Environment,
    Workshop,
    require,
    run,
    sample_tabular,
    train,
    verify_theory,
)

Job = Callable[[Environment], object]

OLDEST_PYTHON = "3.11"
LOG = "state,action,reward,next_state\n" + "a,x,1,b\na,y,0,a\nb,x,0,a\nb,y,2,b\n" * 10
FIT_A_FRAME = """
import sys, ebo_tabular
frames = __import__(sys.argv[1])
result = ebo_tabular.fit(frames.read_csv("log.csv"), 0.9)
assert len(result.to_frame(sys.argv[1])) == 4
"""
STUDY_ON_DASK = """
import distributed, ecppo
plan = {"envs": ["Catch-bsuite"], "agents": ["ppo"], "seeds": 1, "steps": 4096}
options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
with distributed.LocalCluster(**options) as cluster:
    assert ecppo.run_study(plan, "study", scheduler=cluster.scheduler_address) == []
"""


def commands(*lines: str, leaving: str) -> Job:
    """A job of command lines, which must leave a file that matches a pattern."""

    def job(environment: Environment) -> None:
        for line in lines:
            environment(*line.split())
        require(any(environment.folder.glob(leaving)), f"`{lines[-1]}` left no {leaving}")

    return job


def training(env: str, flags: str = "") -> str:
    sizes = "--num-envs 2 --rollout-steps 32 --steps 128"
    return f"ecppo train {env} --agent ppo {sizes} --out run {flags}"


def trains_on(env: str, flags: str = "") -> Job:
    return commands(training(env, flags), leaving="run/checkpoint.npz")


def fit_log(environment: Environment, frames: str | None = None) -> None:
    (environment.folder / "log.csv").write_text(LOG)
    if frames is None:
        commands("ebo-tabular fit log.csv --gamma 0.9 --out fit", leaving="fit/*.png")(environment)
    else:
        environment("python", "-c", FIT_A_FRAME, frames)


JOBS: dict[str, list[Job]] = {
    "ebo-theory": [verify_theory],
    "ebo-theory[gymnasium]": [
        lambda environment: environment(
            "ebo-theory", "verify", "gymnasium:FrozenLake-v1", "--gamma", "0.9"
        )
    ],
    "ebo-tabular": [sample_tabular, fit_log, partial(fit_log, frames="pandas")],
    "ebo-tabular[gymnasium]": [
        commands(
            "ebo-tabular learn gymnasium:FrozenLake-v1 --gamma 0.9 --episodes 5 --out learned",
            leaving="learned/*.png",
        )
    ],
    "ebo-tabular[polars]": [partial(fit_log, frames="polars")],
    "ecppo": [
        partial(train, backend="reference"),
        commands(
            training("gymnasium:CartPole-v1"),
            "ecppo eval run --episodes 4",
            "ecppo study --envs Catch-bsuite --agents ppo laplace --seeds 2 --steps 4096 "
            "--workers 1 --out study",
            "ecppo report study",
            leaving="study/learning-curves.png",
        ),
    ],
    "ecppo[kernels]": [partial(train, backend="native")],
    "ecppo[dask]": [lambda environment: environment("python", "-c", STUDY_ON_DASK)],
    "ecppo[tensorboard]": [
        commands(training("CartPole-v1", "--tensorboard"), leaving="run/**/*tfevents*")
    ],
    "ecppo[onnx]": [
        commands(training("CartPole-v1"), "ecppo export run --out p.onnx", leaving="p.onnx")
    ],
    "ecppo[video]": [
        commands(
            training("gymnasium:CartPole-v1"),
            "ecppo eval run --episodes 1 --video episode.gif",
            "ecppo eval run --episodes 1 --video episode.mp4",
            leaving="episode.mp4",
        )
    ],
    # Episodes must end, since the emulator's state is stored then.
    "ecppo[atari]": [
        trains_on("gymnasium:ALE/Pong-v5", "--env-args max_num_frames_per_episode=100")
    ],
    "ecppo[envpool]": [trains_on("envpool:CartPole-v1")],
    "ecppo[brax]": [trains_on("brax:inverted_pendulum")],
    "ecppo[craftax]": [trains_on("craftax:Craftax-Classic-Symbolic-v1")],
    "ecppo[jumanji]": [trains_on("jumanji:Snake-v1")],
    "ecppo[navix]": [trains_on("navix:Navix-DoorKey-5x5-v0")],
}
# It needs a GPU, and declares no bound that ecppo[kernels] lacks.
WITHOUT_A_JOB = {"ecppo[cuda]"}


def unchecked_extras() -> set[str]:
    extras = {f"{n}[{e}]" for n in SOURCES for e in project(n).get("optional-dependencies", ())}
    return extras - JOBS.keys() - WITHOUT_A_JOB


def project(name: str) -> dict:
    return tomllib.loads((ROOT / SOURCES[name] / "pyproject.toml").read_text())["project"]


def requirements(target: str) -> tuple[set[str], set[str]]:
    """The packages of this repository that `name[extra]` needs, and what they ask of others."""
    name, _, extra = target.removesuffix("]").partition("[")
    declared = project(name)
    of_extra = declared["optional-dependencies"][extra] if extra else []
    own, others = {name}, set[str]()
    for line in declared["dependencies"] + of_extra:
        needed = re.split("[<>=;]", line)[0]
        if needed.partition("[")[0] in SOURCES:
            more_own, more_others = requirements(needed)
            own, others = own | more_own, others | more_others
        else:
            others.add(line)
    return own, others


def check(workshop: Workshop, target: str) -> bool:
    """Run a target's jobs, and print the outcome with each version that is above its bound."""
    own, others = requirements(target)
    environment, installed = workshop.environment(), {}
    try:
        # uv takes the lowest version only of what the command itself names.
        wanted = [*(str(workshop.wheel(name)) for name in sorted(own)), *sorted(others)]
        pip, here = (workshop.uv, "pip"), ("--python", environment.folder)
        run(*pip, "install", *here, "--resolution", "lowest-direct", *wanted, cwd=workshop.folder)
        listed = json.loads(run(*pip, "list", *here, "--format", "json", cwd=workshop.folder))
        installed = {row["name"].replace("_", "-").lower(): row["version"] for row in listed}
        for job in JOBS[target]:
            job(environment)
    except (CheckFailed, OSError) as failure:
        print(f"{target}: FAILED: {failure}", flush=True)
        return False
    finally:
        shutil.rmtree(environment.folder)
    raised = [
        f"{name} {installed[name.lower()]}"
        for name, bound in re.findall(r"([\w-]+)>=([\d.]+)", " ".join(sorted(others)))
        if not re.fullmatch(rf"{re.escape(bound)}(\.0)*", installed[name.lower()])
    ]
    print(f"{target}: ok" + f"; above its bound: {', '.join(raised)}" * bool(raised), flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="TARGET")
    arguments = parser.parse_args()
    if shutil.which("uv") is None:
        parser.error("uv is not on PATH; install it with `pip install uv`")
    if missing := unchecked_extras():
        parser.error(f"JOBS has no job for {', '.join(sorted(missing))}; add one")
    with tempfile.TemporaryDirectory(prefix="check-lowest-") as folder:
        workshop = Workshop(Path(folder), OLDEST_PYTHON)
        passed = [check(workshop, target) for target in arguments.only]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

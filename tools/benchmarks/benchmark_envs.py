"""Speed and learning on other libraries' environments, for docs/results.

All but `learn` measure time, so they need an idle machine.
"""

import contextlib
import functools
import subprocess
import time
import tomllib
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tyro

import ecppo

EXAMPLES = Path(__file__).parents[2] / "examples"
SOLVED, WINDOW = 200, 100
SPEED_CASES = (
    ("envpool:LunarLander-v3", "lunar_lander", 1, 200_000),
    ("envpool:Hopper-v5", "hopper", 1, 40_000),
    ("gymnasium:LunarLander-v3", "lunar_lander", 1, 30_000),
    ("gymnasium:LunarLander-v3", "lunar_lander", 2, 30_000),
    ("gymnasium:Hopper-v5", "hopper", 1, 16_000),
    ("gymnasium:Hopper-v5", "hopper", 2, 16_000),
)
_SMALL = {"num_envs": 32, "rollout_steps": 64}
TASKS: dict[str, dict[str, Any]] = {
    "hopper": {"config": EXAMPLES / "hopper.toml"},
    "taxi": {"env": "gymnasium:Taxi-v4", "steps": 2e5, "action_mask": True, **_SMALL},
    "taxi-unmasked": {"env": "gymnasium:Taxi-v4", "steps": 2e5, **_SMALL},
    "brax": {
        "env": "brax:inverted_pendulum",
        "env_args": {"backend": "spring"},
        "steps": 2e5,
        "learning_rate": 0.001,
        "normalize_observations": True,
        **_SMALL,
    },
    "snake": {
        "env": "jumanji:Snake-v1",
        "env_args": {"num_rows": 6, "num_cols": 6},
        "steps": 5e5,
        "learning_rate": 0.002,
        "normalize_observations": True,
    },
    "navix": {
        "env": "navix:Navix-DoorKey-5x5-v0",
        "steps": 5e5,
        "learning_rate": 0.001,
        "normalize_observations": True,
    },
    "craftax": {"env": "craftax:Craftax-Classic-Symbolic-v1", "steps": 1.5e5, **_SMALL},
}

# It runs in an interpreter of its own, since PyTorch is no dependency of this project.
SB3_LANDER = f"""
import sys, time
import numpy as np, torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

def unsolved(scope, _):
    episodes = model.ep_info_buffer
    if not scope["dones"].any() or len(episodes) < {WINDOW}:
        return True
    return np.mean([episode["r"] for episode in episodes]) < {SOLVED}

torch.set_num_threads(1)
start, seed = time.perf_counter(), int(sys.argv[1])
model = PPO(
    "MlpPolicy", make_vec_env("LunarLander-v3", 16, seed), n_steps=1024, batch_size=64,
    n_epochs=4, gamma=0.999, gae_lambda=0.98, ent_coef=0.01, seed=seed, device="cpu",
)
model.learn(int(sys.argv[2]), unsolved)
recent = np.mean([episode["r"] for episode in model.ep_info_buffer])
print(f"{{model.num_timesteps:,}} | {{time.perf_counter() - start:.1f}} | {{recent:.0f}}")
"""


def speed(agent: str = "ppo", only: str = "") -> None:
    """Steps per second in a run's first updates, against random actions in the bare library.

    Each is the median of three runs, taken in turn.

    Args:
        agent: Which to train.
        only: Text that an environment's name must hold.
    """
    print("| Environment | Processes | Bare | Training | Share |")
    for name, example, processes, steps in SPEED_CASES:
        if only not in name:
            continue
        settings = tomllib.loads((EXAMPLES / f"{example}.toml").read_text())
        settings |= {"env": name, "agent": agent, "seeds": 1, "env_processes": processes}
        # Without learning, the policy meets the states that random actions do.
        settings |= {"steps": steps, "learning_rate": 0.0}
        runs = [
            (
                ecppo.train(progress=False, **settings).steps_per_second,
                _bare_speed(name, settings["num_envs"], steps),
            )
            for _ in range(3)
        ]
        trained, bare = np.median(runs, axis=0)
        print(f"| {name} | {processes} | {bare:,.0f} | {trained:,.0f} | {trained / bare:.2f} |")


def _bare_speed(name: str, count: int, steps: int) -> float:
    library, _, task = name.partition(":")
    vector: Any
    if library == "envpool":
        import envpool

        vector = envpool.make_gymnasium(task, num_envs=count)
    else:
        vector = gymnasium.make_vec(task, count, "sync")
    with contextlib.closing(vector):
        space = gymnasium.vector.utils.batch_space(vector.single_action_space, count)
        actions = [space.sample() for _ in range(steps // count)]
        vector.reset()
        start = time.perf_counter()
        for action in actions:
            vector.step(action)
        return len(actions) * count / (time.perf_counter() - start)


def share(example: str = "lunar_lander", seed: int = 0) -> None:
    """The share of a whole example's training time that EnvPool itself takes."""
    import envpool

    settings = tomllib.loads((EXAMPLES / f"{example}.toml").read_text())
    task, seconds = settings["env"].removeprefix("envpool:"), []
    pool: Any = envpool.make_gymnasium(task, num_envs=settings["num_envs"], seed=seed)

    def timed(method: Any, *arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        result = method(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
        return result

    pool.step, pool.reset = (functools.partial(timed, method) for method in (pool.step, pool.reset))
    settings["env"] = pool
    result = ecppo.train(progress=False, seed=seed, **settings)
    bare, trained = (
        result.config.updates * result.config.batch_size / sum(seconds),
        result.steps_per_second,
    )
    print("| Bare | Training | Share | Last return |")
    print(f"| {bare:,.0f} | {trained:,.0f} | {trained / bare:.2f} | {_last_episodes(result):.0f} |")


def lander(seeds: int = 5, sb3_python: Path | None = None, sb3_steps: int = 1_000_000) -> None:
    """The time until the last 100 episodes of training average 200, with compilation included.

    Args:
        seeds: How many to train, each on its own.
        sb3_python: An interpreter that has stable-baselines3 and Box2D, to time one seed of that.
        sb3_steps: Where it gives up.
    """
    print("| Run | Steps | Seconds | Return |")
    for seed in range(seeds):
        start = time.perf_counter()
        result = ecppo.train(
            config=EXAMPLES / "lunar_lander.toml",
            seed=seed,
            progress=False,
            callback=lambda result: _last_episodes(result) >= SOLVED,
        )
        steps, seconds = result.updates_done * result.config.batch_size, time.perf_counter() - start
        print(f"| ecppo, seed {seed} | {steps:,} | {seconds:.1f} | {_last_episodes(result):.0f} |")
    if sb3_python is not None:
        command = [str(sb3_python), "-W", "ignore", "-c", SB3_LANDER, "0", str(sb3_steps)]
        print(f"| Stable-Baselines3 | {subprocess.check_output(command, text=True).strip()} |")


def learn(tasks: tuple[str, ...] = tuple(TASKS), seed: int = 0, agent: str = "ppo") -> None:
    """The mean return of a run's first 100 episodes, and of its last 100.

    Speed is by CPU time, from the first chunk of updates on, so other work may run beside it.
    """
    print("| Task | Steps | First | Last | Steps per CPU second | CPU seconds to start |")
    for task in tasks:
        print(f"| {task} | {_learn(TASKS[task] | {'seed': seed, 'agent': agent})} |", flush=True)


def _learn(settings: dict[str, Any]) -> str:
    start, marks = time.process_time(), []

    def mark(result: ecppo.Result) -> None:
        marks.append((result.updates_done * result.config.batch_size, time.process_time()))

    result = ecppo.train(progress=False, workers=1, callback=mark, recipe="none", **settings)
    steps, seconds = np.subtract(marks[-1], marks[0])
    returns = f"{_last_episodes(result, order=1):.4g} | {_last_episodes(result):.4g}"
    return f"{marks[-1][0]:,} | {returns} | {steps / seconds:,.0f} | {marks[0][1] - start:.0f}"


def _last_episodes(result: ecppo.Result, order: int = -1) -> float:
    """The mean return over the fewest updates, from the end, in which 100 episodes ended."""
    counts, means = (result.metrics[name][0, ::order] for name in ("episodes", "episode_return"))
    taken = (np.cumsum(counts) - counts < WINDOW) & (counts > 0)
    return float(np.average(means[taken], weights=counts[taken])) if taken.any() else np.nan


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="gymnasium")
    tyro.extras.subcommand_cli_from_dict(
        {command.__name__: command for command in (speed, share, lander, learn)}
    )

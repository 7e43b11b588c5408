"""Return against seconds beside rejax and Stable-Baselines3, which get published settings.

Needs Linux, an idle machine and the `bench` group. Each entrant has one core and a process of its
own. The clock starts after the imports, and counts compiling.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

RESULTS = Path(__file__).with_suffix(".json")
FIGURE = Path(__file__).parents[2] / "docs/figures/race.png"
SEED = 100
# Our agents' budget in steps, and the peers' in seconds.
TASKS = {
    "CartPole-v1": (1e6, 25, ("ppo", "ensemble", "rejax", "Stable-Baselines3")),
    "Asterix-MinAtar": (3e6, 90, ("ppo", "ensemble", "pqn", "rejax")),
    "envpool:Hopper-v5": (1e6, 150, ("ppo", "Stable-Baselines3")),
}
OURS: dict[str, dict[str, Any]] = {
    "ppo": {"agent": "ppo"},
    "ensemble": {"agent": "ensemble"},
    "pqn": {"agent": "pqn", "network": "cnn"},
}
COLOURS = dict(zip(OURS, ("#d55e00", "#0072b2", "#009e73"), strict=True))
PEER_LINES = {"rejax": "--", "Stable-Baselines3": ":"}

Curve = list[tuple[float, float]]


def ours(env: str, name: str) -> Curve:
    import gymnax  # noqa: F401  Before the clock starts, as for rejax.

    import ecppo

    train, curve, done, started = ecppo.train, [], [0], time.perf_counter()

    def note(result: Any) -> None:
        counts, means = (result.metrics[n][0, done[-1] :] for n in ("episodes", "episode_return"))
        if counts.sum() >= result.config.num_envs:
            done.append(result.updates_done)
            mean = np.nansum(counts * means) / counts.sum()
            curve.append((time.perf_counter() - started, float(mean)))

    steps = TASKS[env][0]
    train(env, steps=steps, seed=SEED, chunk_updates=8, progress=False, callback=note, **OURS[name])
    return curve


def rejax_ppo(env: str) -> Curve:
    """It logs no returns in training, so sampled actions are evaluated while the clock stands."""
    import jax
    from benchmark_probes import rejax_algorithm

    started, curve = time.perf_counter(), []
    algorithm = rejax_algorithm(env)
    state = algorithm.init_state(jax.random.PRNGKey(SEED))
    advance = jax.jit(
        lambda state: jax.lax.fori_loop(0, 4, lambda _, s: algorithm.train_iteration(s), state)
    )
    evaluate = jax.jit(lambda state: algorithm.eval_callback(algorithm, state, state.rng)[1].mean())
    while time.perf_counter() - started < TASKS[env][1]:
        state = jax.block_until_ready(advance(state))
        paused = time.perf_counter()
        curve.append((paused - started, float(evaluate(state))))
        started += time.perf_counter() - paused
    return curve


def zoo_settings(task: str) -> tuple[int, float, dict[str, Any]]:
    """The environments, budget and PPO settings in rl_zoo3 2.9.2, whose Hopper is version 4."""
    import torch

    if task == "CartPole-v1":
        settings: dict[str, Any] = {"n_steps": 32, "batch_size": 256, "n_epochs": 20}
        falling = {
            "learning_rate": lambda left: 0.001 * left,
            "clip_range": lambda left: 0.2 * left,
        }
        return 8, 1e5, settings | falling | {"gamma": 0.98, "gae_lambda": 0.8}
    network = {"net_arch": [256, 256], "activation_fn": torch.nn.ReLU}
    settings = {"policy_kwargs": network | {"log_std_init": -2, "ortho_init": False}}
    settings |= {"n_steps": 512, "batch_size": 32, "n_epochs": 5, "learning_rate": 9.80828e-5}
    settings |= {"gamma": 0.999, "gae_lambda": 0.99, "max_grad_norm": 0.7}
    return 1, 1e6, settings | {"ent_coef": 0.00229519, "vf_coef": 0.835671}


def sb3_ppo(env: str) -> Curve:
    """On Gymnasium's version of the task."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    task, curve, started = env.removeprefix("envpool:"), list[Any](), time.perf_counter()
    count, steps, settings = zoo_settings(task)
    envs = make_vec_env(task, count, SEED)
    envs = envs if task == "CartPole-v1" else VecNormalize(envs, gamma=settings["gamma"])
    model = PPO("MlpPolicy", envs, seed=SEED, device="cpu", **settings)

    def note(*_: Any) -> bool:
        seconds = time.perf_counter() - started
        if model.num_timesteps % 2048 == 0:
            recent = [episode["r"] for episode in model.ep_info_buffer][-16:]
            curve.append((seconds, float(np.mean(recent))))
        return seconds < TASKS[env][1]

    model.learn(int(steps), callback=note)
    return curve


def draw(results: dict[str, dict[str, Curve]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    lines = {}
    for axes, (env, curves) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        for name, curve in curves.items():
            style = {"color": COLOURS.get(name, "#444444"), "ls": PEER_LINES.get(name, "-")}
            label = {"pqn": "pqn, cnn"}.get(name, name) if name in OURS else f"{name}, PPO"
            [lines[label]] = axes.plot(*np.transpose(curve), lw=1.3, **style)
        title = env.removeprefix("envpool:")
        axes.set(title=title, xlabel="seconds on one core, with compiling", xlim=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("return")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(FIGURE, dpi=110)


def main(sb3_python: str = sys.executable, envs: tuple[str, ...] = tuple(TASKS)) -> None:
    """Measure, and write race.json beside this script, and docs/figures/race.png.

    Args:
        sb3_python: One with Stable-Baselines3 and MuJoCo.
        envs: Those to measure again. The others keep their stored curves.
    """
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    core = str(min(os.sched_getaffinity(0)))
    for env in envs:
        results[env] = {}
        for name in TASKS[env][2]:
            python = sb3_python if name == "Stable-Baselines3" else sys.executable
            command = ["taskset", "-c", core, python, __file__, "entrant", env, name]
            printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
            results[env][name] = np.round(json.loads(printed.splitlines()[-1]), 2).tolist()
        RESULTS.write_text(json.dumps(results) + "\n")
    draw(results)


if __name__ == "__main__":
    if sys.argv[1:2] == ["entrant"]:
        task, entrant = sys.argv[2:]
        peers = {"rejax": rejax_ppo, "Stable-Baselines3": sb3_ppo}
        print(json.dumps(peers[entrant](task) if entrant in peers else ours(task, entrant)))
    else:
        import tyro

        tyro.cli(main)

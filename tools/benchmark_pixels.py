"""Steps per second and peak memory on Atari's Pong, against Stable-Baselines3 at the same sizes.

Both train the network of Mnih et al. with the SB3 Zoo's Atari settings, each in its own process and
on its usual environments. The first update, which holds the compilation, is not timed.
"""

import argparse
import resource
import subprocess
import sys
import time

ENVS, STEPS, EPOCHS, MINIBATCH, TIMED_UPDATES = 8, 128, 4, 256, 3
BATCH = ENVS * STEPS


def ecppo_seconds() -> float:
    import ecppo

    moments: list[float] = []
    ecppo.train(
        "envpool:Pong-v5",
        agent="ppo",
        network="cnn",
        hidden=(),
        num_envs=ENVS,
        rollout_steps=STEPS,
        epochs=EPOCHS,
        minibatches=BATCH // MINIBATCH,
        learning_rate=2.5e-4,
        clip=0.1,
        steps=(1 + TIMED_UPDATES) * BATCH,
        chunk_updates=1,
        progress=False,
        callback=lambda _: moments.append(time.perf_counter()),
    )
    return moments[-1] - moments[0]


def sb3_seconds() -> float:
    import ale_py  # noqa: F401  It registers the games.
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", n_envs=ENVS), 4)
    sizes = {"n_steps": STEPS, "n_epochs": EPOCHS, "batch_size": MINIBATCH}
    model = PPO("CnnPolicy", env, learning_rate=2.5e-4, clip_range=0.1, ent_coef=0.01, **sizes)
    model.learn(BATCH)
    started = time.perf_counter()
    model.learn(TIMED_UPDATES * BATCH, reset_num_timesteps=False)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sb3-python", default=sys.executable, help="one with SB3 and ale-py")
    parser.add_argument("--only", choices=("ecppo", "sb3"))
    options = parser.parse_args()
    if options.only is None:
        for name, python in (("ecppo", sys.executable), ("sb3", options.sb3_python)):
            subprocess.run([python, __file__, "--only", name], check=True)
        return
    seconds = ecppo_seconds() if options.only == "ecppo" else sb3_seconds()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # KiB on Linux.
    print(f"{options.only}: {TIMED_UPDATES * BATCH / seconds:.0f} steps/s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()

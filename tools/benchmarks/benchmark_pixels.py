"""One run on Atari's Pong for benchmark.py: of `ecppo`, or of Stable-Baselines3 as `sb3`.

Both train the network of Mnih et al. with the SB3 Zoo's Atari settings, each in its own process and
on its usual environments. The first update, which holds the compilation, is not timed.
"""

import json
import resource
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


if __name__ == "__main__":
    seconds = {"ecppo": ecppo_seconds, "sb3": sb3_seconds}[sys.argv[1]]()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # KiB on Linux.
    print(json.dumps({"speed": TIMED_UPDATES * BATCH / seconds, "memory": gigabytes}))

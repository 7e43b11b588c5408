"""One run of SAC on Gymnasium's Pendulum for benchmark_replay.py, by Stable-Baselines3 or SBX."""

import importlib
import json
import sys
import time

LIBRARIES = {"sb3_sac": "stable_baselines3", "sbx_sac": "sbx"}


def steps_per_second(library: str, warm_up: int, steps: int, **settings: int) -> float:
    importlib.import_module("torch").set_num_threads(1)
    model = importlib.import_module(LIBRARIES[library]).SAC("MlpPolicy", "Pendulum-v1", **settings)
    model.learn(warm_up)
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - started)


if __name__ == "__main__":
    print(json.dumps({"speed": steps_per_second(sys.argv[1], **json.loads(sys.argv[2]))}))

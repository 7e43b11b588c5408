"""Single measurements of what a user's own loop calls, for benchmark_replay.py."""

import json
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import gymnasium
import onnxruntime

import ecppo


def act(env: str, agent: str) -> dict[str, float]:
    """Microseconds for one observation, in `policy.act` and in onnxruntime."""
    policy = ecppo.train(f"gymnasium:{env}", agent=agent, steps=1000, progress=False).policy()
    observation, options = gymnasium.make(env).reset(seed=0)[0], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        policy.save(path := Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    calls = {
        "ours": lambda: policy.act(observation),
        "onnxruntime": lambda: session.run(["action"], {"observation": observation[None]}),
    }
    return {name: 1e3 * min(timeit.repeat(call, number=1000)) for name, call in calls.items()}


def learner(env: str, **settings: Any) -> dict[str, float]:
    """Steps per second with one environment, in `train` and in a `Learner`, without compiling."""
    settings |= {"num_envs": 1}
    trained = ecppo.train(f"gymnasium:{env}", progress=False, **settings)
    plant = gymnasium.make(env)
    own = ecppo.Learner(plant.observation_space, plant.action_space, **settings)
    observation, started = plant.reset(seed=0)[0], 0.0
    for step in range(settings["steps"]):
        started = time.perf_counter() if step == 1 else started  # The first step compiles.
        observation, reward, terminated, truncated, _ = plant.step(own.act(observation[None])[0])
        own.observe([float(reward)], [terminated], [truncated], observation[None])
        if terminated or truncated:
            observation, _ = plant.reset()
    seconds = time.perf_counter() - started
    return {"train": trained.steps_per_second, "learner": (settings["steps"] - 1) / seconds}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))

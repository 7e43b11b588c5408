"""d3rlpy's TD3+BC and IQL at their defaults, on the logs that `offline.py` has recorded.

It needs only d3rlpy and gymnasium[mujoco], so it can run in an environment of its own:
python peers.py hopper Hopper-v5 STEPS
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import gymnasium
import numpy as np

HERE, SEED = Path(__file__).parent, 100


def main(name: str, env_id: str, steps: str) -> None:
    log = np.load(HERE / f"runs/{name}-{SEED}.npz")
    columns = "observations", "actions", "rewards", "terminated", "truncated"
    dataset = d3rlpy.dataset.MDPDataset(*(log[column].astype(np.float32) for column in columns))
    results = {}
    for peer, config in ("td3+bc", d3rlpy.algos.TD3PlusBCConfig), ("iql", d3rlpy.algos.IQLConfig):
        d3rlpy.seed(SEED)
        algorithm, started = config().create(), time.process_time()
        silent = d3rlpy.logging.NoopAdapterFactory()
        algorithm.fit(dataset, int(steps), int(steps), logger_adapter=silent, show_progress=False)
        seconds, env = round(time.process_time() - started), gymnasium.make(env_id)
        env.reset(seed=0)
        score = d3rlpy.metrics.evaluate_qlearning_with_environment(algorithm, env, n_trials=20)
        results[peer] = {"return": round(score, 2), "processor_seconds": seconds}
    record = {"d3rlpy": d3rlpy.__version__, "gradient_steps": int(steps), **results}
    (HERE / f"results/peers-{name}.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

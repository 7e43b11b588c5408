"""How often the verdict's interval holds the true gain, and how often "beats" is wrong.

Held-out rows are independent of the policy. So each policy that `offline.py` trained is judged on
fresh logs of the held-out size, which spares training one for every log.
"""

import functools
import sys
from typing import Any

import numpy as np
from loggers import CACHE, TASKS
from offline import FIRST_SEED, RESULTS
from script_support import completed, run_script, table

import ecppo
from ecppo.logs.log import rows_of
from ecppo.logs.verdict import judge

POLICIES, ROWS = 5, 5000
# A discounted return is summed over episodes this long, since the logs' end at a time limit.
HORIZON, TRUE_EPISODES = 600, 400


def discounted(name: str, controller: Any, gamma: float) -> np.ndarray:
    """Play episodes without their time limit. The same seed gives the same starts."""
    env, longer = TASKS[name].env, {"env_params": {"max_steps_in_episode": HORIZON}}
    if isinstance(env, str):  # gymnax has the same Pendulum, and is far quicker.
        env = env.partition(":")[2]
    log = ecppo.record(controller, env, steps=HORIZON * TRUE_EPISODES, greedy=True, **longer)  # type: ignore[arg-type]
    return log.rewards.reshape(-1, HORIZON) @ gamma ** np.arange(HORIZON)


@functools.cache
def logger_values(name: str, gamma: float) -> np.ndarray:
    return discounted(name, TASKS[name].logger(np.random.default_rng(1)), gamma)


def measure(name: str, seed: int, logs: int) -> dict[str, Any]:
    policy, task = ecppo.load(CACHE / f"policy-{name}-{seed}.npz"), TASKS[name]
    gamma = policy.config.gamma
    gains = discounted(name, policy, gamma) - logger_values(name, gamma)
    logger = task.logger(np.random.default_rng([seed, 1]))
    fresh = ecppo.record(logger, task.env, steps=logs * ROWS, seed=10**6 + seed)
    parts = np.arange(len(fresh)) // ROWS
    verdicts = [judge(policy, rows_of(fresh, parts == part)) for part in range(logs)]
    return {
        "true_gain": round(gains.mean(), 2),
        "its_error": round(gains.std() / len(gains) ** 0.5, 2),
        "intervals": " ".join(f"{each.low:.1f}:{each.high:.1f}" for each in verdicts),
    }


def main(tasks: tuple[str, ...] = (), logs: int = 20) -> None:
    """Measure what `results/` lacks, and print all it holds.

    Args:
        tasks: Names in TASKS whose episodes end only at a time limit.
        logs: How many each policy is judged on.
    """
    rows = []
    for name in TASKS:
        seeds = range(FIRST_SEED, FIRST_SEED + POLICIES * (name in tasks))
        makers: Any = {str(seed): functools.partial(measure, name, seed, logs) for seed in seeds}
        if runs := completed(RESULTS / f"coverage-{name}.json", makers).values():
            true, low, high = np.transpose(
                [
                    (run["true_gain"], *map(float, interval.split(":")))
                    for run in runs
                    for interval in run["intervals"].split()
                ]
            )
            shares = (low <= true) & (true <= high), np.isinf(low), low > 0, (low > 0) & (true <= 0)
            rows.append([name, str(len(true)), *(f"{each.mean():.0%}" for each in shares)])
    print(table(["Log", "Logs", "Covers", "Infinite", "Beats", "Wrongly"], rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

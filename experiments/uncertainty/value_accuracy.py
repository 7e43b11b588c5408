"""How near `policy.value` comes to the discounted returns that the trained policy then gets."""

import sys

from script_support import figure, plain, run_script, table

import ecppo


def main(
    envs: tuple[str, ...] = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1"),
    agent: str = "ensemble",
    seeds: int = 3,
    steps: int = 1_000_000,
    episodes: int = 256,
) -> None:
    """Train with the defaults, and print each seed's value at the starts of fresh episodes.

    Args:
        envs: The environments.
        agent: The agent.
        seeds: Seeds for each environment.
        steps: The budget of each seed.
        episodes: Episodes that each policy plays.
    """
    rows = []
    for env in envs:
        result = ecppo.train(env, agent=agent, seeds=seeds, steps=steps, progress=False)
        for seed in range(seeds):
            check = ecppo.evaluate(result.policy(seed), episodes=episodes).value
            assert check is not None
            numbers = check.predicted, check.observed, check.rms_error, check.uncertainty
            error = f"{check.predicted / check.observed - 1:+.1%}"
            rows.append([plain(env), seed, *map(figure, numbers), error])
    header = ["Task", "Seed", "Value", "Observed", "RMS error", "Uncertainty", "Error of the mean"]
    print(table(header, rows))


if __name__ == "__main__":
    sys.exit(run_script(main))

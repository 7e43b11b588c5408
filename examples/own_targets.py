"""A variant of PPO: the policy skips the steps whose advantages are tiny.

The whole update stays on the kernel.
"""

from typing import Any

import ecppo


class FilteredPpo(ecppo.Ppo):
    def targets(self, trajectory: Any, values: Any) -> Any:
        samples = super().targets(trajectory, values)
        sizes = abs(samples.advantages.mean(axis=-1))
        return samples._replace(policy_weights=sizes > 0.01 * sizes.max())


if __name__ == "__main__":
    result = ecppo.train("Catch-bsuite", agent=FilteredPpo, steps=100_000)
    print("return:", result.recent_return())

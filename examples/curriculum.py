"""A curriculum: MountainCar's engine starts strong enough to drive up, and weakens to its own.

The same function serves gymnax, where `force` is a parameter, and "gymnasium:MountainCar-v0", where
it is an attribute. Evaluation plays the task as it is.
"""

import ecppo


def weakening(spent: float) -> dict[str, float]:
    return {"force": 0.001 * max(1, 5 - 8 * spent)}


if __name__ == "__main__":
    # These defaults settle on a strategy later, and the strong engine's fails with the weak one.
    settings = {"agent": "ppo", "recipe": "none", "normalize_observations": True, "steps": 600_000}
    result = ecppo.train("MountainCar-v0", curriculum=weakening, **settings)
    print("return:", ecppo.evaluate(result.policy()).mean)

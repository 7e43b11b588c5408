"""`Spaces` from Gymnasium's spaces alone, where there is no environment to observe."""

import copy
from typing import Any

import gymnasium

from ecppo.core.spaces import Spaces
from ecppo.envs.base import EnvOptions
from ecppo.envs.host.pool import require_numbers
from ecppo.errors import UsageError


def spaces_of_gymnasium(options: EnvOptions, observation_space: Any, action_space: Any) -> Spaces:
    for name, space in (("observation_space", observation_space), ("action_space", action_space)):
        if not isinstance(space, gymnasium.Space):
            raise UsageError(
                f"{name} must be a gymnasium.spaces.Space, not a {type(space).__name__}."
            )
    example = copy.deepcopy(observation_space).sample()  # A copy leaves its generator alone.
    require_numbers(observation_space, example)
    return options.describe(example, observation_space, action_space)

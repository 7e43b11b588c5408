"""A user's curriculum, and a warning for those who try to make one with a callback."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from ecppo.envs.base import Environment
from ecppo.envs.copying import attributes_of, changed_since
from ecppo.errors import UsageError, prefix_errors, shown
from ecppo.plugins import blame


class Curriculum:
    """A checked curriculum. It is called on the host, so it may be any Python function."""

    def __init__(self, function: Any, env: Environment) -> None:
        if not callable(function):
            raise UsageError(
                "curriculum must be a function from the share of the budget that is spent to a "
                f"dict, such as lambda spent: {{'length': 1 + spent}}, not {shown(function)}."
            )
        self._function, self._env = function, env
        self._names = sorted(self._call(0.0))
        self(0.0)

    def __call__(self, spent: float) -> dict[str, Any]:
        """Return the environment's parameters once the share `spent` of the budget is gone."""
        values = self._call(spent)
        if sorted(values) != self._names:
            raise UsageError(
                f"the curriculum names {self._names} at first, but {sorted(values)} at "
                f"{spent:.3g}; name the same ones each time."
            )
        with prefix_errors(f"curriculum({spent:.3g})"):
            return self._env.checked_params(values)

    def _call(self, spent: float) -> Mapping[str, Any]:
        with blame(f"curriculum({spent:.3g})"):
            values = self._function(spent)
        if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
            raise UsageError(
                f"the curriculum must give a dict of values by name, not {values!r:.80}."
            )
        return values


@contextlib.contextmanager
def warn_if_edited(env: Any) -> Iterator[None]:
    """Warn if a callback edits the object `env`, since training steps copies of it."""
    env = env[0] if isinstance(env, tuple) else env
    before = attributes_of(env)
    yield
    if edited := [name for _, name in sorted(changed_since(before, attributes_of(env)))]:
        warnings.warn(
            f"The callback changed the environment's {edited[0]}, but training runs on copies and "
            f"does not see that. Pass curriculum=lambda spent: {{{edited[0]!r}: ...}} instead.",
            stacklevel=1,
        )

"""Constructs a study's environments once, so that missing data does not surface hours into it."""

from ecppo.config.settings import env_options
from ecppo.envs.base import Environment
from ecppo.envs.make import make_environment
from ecppo.errors import prefix_errors
from ecppo.study.plan import Cell


class Environments:
    """A cache of environments that are shut down, and serve only to describe themselves."""

    def __init__(self) -> None:
        self._by_options: dict[str, Environment] = {}

    def of(self, cell: Cell) -> Environment:
        source, options = cell.config.env, env_options(cell.config)
        # Only a vector reads the number of envs, which a recipe changes for no vector.
        sizes = {"num_envs": cell.requested.get("num_envs"), "instances": cell.config.seeds}
        key = repr((source, vars(options) | sizes))
        if key not in self._by_options:
            with prefix_errors(cell.env):
                self._by_options[key] = make_environment(source, options)
            self._by_options[key].shutdown()
        return self._by_options[key]

    def completed(self, cell: Cell) -> Cell:
        env = self.of(cell)
        with prefix_errors(f"{cell.agent} on {cell.env}"):
            return cell.on(env)

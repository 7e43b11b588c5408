"""Settings that may be Python objects, which a Config can only label."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ecppo.config.settings import Config
from ecppo.plugins import find, name_of_object

ADDITIONS = ("extra_loss", "intrinsic_reward", "curriculum")
PARTS = ("env", "agent", "network", "optimizer", "critic", "schedule", *ADDITIONS)


@dataclass(frozen=True, eq=False)
class Parts:
    """The parts that were passed as objects."""

    objects: Mapping[str, Any] = field(default_factory=dict)

    def get(self, config: Config, setting: str) -> Any:
        part = self.objects.get(setting, getattr(config, setting))
        return find(setting, part) if isinstance(part, str) else part

    def env(self, config: Config) -> Any:
        """The environment's name, or the object."""
        return self.objects.get("env", config.env)


def is_own(config: Config, setting: str) -> bool:
    """Whether a part comes from outside ecppo and gymnax."""
    return ":" in (getattr(config, setting) or "")


def split_parts(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Parts]:
    """Take the objects out of `settings`, and leave their labels."""
    objects = {
        name: settings[name] for name in PARTS if not isinstance(settings.get(name), str | None)
    }
    labels = {name: name_of_object(part) for name, part in objects.items()}
    return {**settings, **labels}, Parts(objects)


def reads_next_observations(config: Config) -> bool:
    """Whether a part of the user's own may, so that a rollout must keep them."""
    return any(is_own(config, name) for name in ("agent", "extra_loss", "intrinsic_reward"))

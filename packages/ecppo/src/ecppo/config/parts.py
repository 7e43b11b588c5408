"""Settings that name code are resolved here, and only if their source is trusted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ecppo.config.settings import Config, as_dict
from ecppo.config.signatures import is_signed, sign
from ecppo.envs.built_in import are_plain, is_built_in
from ecppo.errors import UsageError, shown
from ecppo.plugins import OBJECT_PREFIX, find

ADDITIONS = ("extra_loss", "intrinsic_reward", "curriculum")


@dataclass(frozen=True, eq=False)
class Parts:
    """This is the only way from a setting to the code that it names."""

    objects: Mapping[str, Any] = field(default_factory=dict)
    """These are the parts that the caller passed as objects, or passed again."""
    untrusted_file: str | None = None
    """This is the settings' file, if this user neither signed nor trusts it."""

    @staticmethod
    def of_file(
        path: Any, config: Config, signature: Any, again: Mapping[str, Any], *, trust: bool
    ) -> "Parts":
        """Make the parts of a stored `config`, with those that the caller has passed `again`."""
        for name in again:
            if name not in own_parts(config):
                raise UsageError(
                    f"this run's {name} cannot be replaced. A run keeps its settings, and takes "
                    "again only the parts that were your own; for others, train a new one with "
                    "init=..."
                )
        if not isinstance(trust, bool):  # The text "false" would count as true.
            raise UsageError(f"trust must be True or False, not {shown(trust)}.")
        is_trusted = trust or is_signed(code_settings(config), signature)
        return Parts(again, None if is_trusted else str(path))

    def get(self, config: Config, setting: str) -> Any:
        self.require_trust(config, setting)
        part = self.objects.get(setting, getattr(config, setting))
        return find(setting, part) if isinstance(part, str) else part

    def env(self, config: Config) -> Any:
        """Return the environment's name, or the object."""
        self.require_trust(config, "env")
        return self.objects.get("env", config.env)

    def signature(self, config: Config) -> str | None:
        """Sign `config` for storing. Saving a stranger's settings anew must not vouch for them."""
        return sign(code_settings(config)) if self.untrusted_file is None else None

    def require_trust(self, config: Config, *settings: str) -> None:
        """Raise a UsageError if making any of `settings` would run an untrusted file's code."""
        if self.untrusted_file is None or not any(self._needs_trust(config, n) for n in settings):
            return
        names = dict.fromkeys(["env", *own_parts(config)])
        named = [f"{n} {shown(getattr(config, n))}" for n in names if self._needs_trust(config, n)]
        if config.env_args and self._needs_trust(config, "env"):
            named[0] += f" with env_args {shown(config.env_args)}"
        raise UsageError(
            f"{self.untrusted_file} names {' and '.join(named)}, which may run any code or open "
            "any file, and it does not carry your signature. If you trust it, add --trust "
            "(trust=True). Or pass those parts yourself."
        )

    def _needs_trust(self, config: Config, setting: str) -> bool:
        name = str(getattr(config, setting))
        if setting in self.objects or name.startswith(OBJECT_PREFIX):  # Neither is imported.
            return False
        if setting == "env":
            return not (is_built_in(name) and are_plain(config.env_args))
        return is_own(config, setting)


def code_settings(config: Config) -> dict[str, Any]:
    """Return the settings that decide which code runs, and with which arguments."""
    names = ["env", "env_args", "env_params", *own_parts(config)]
    return {name: getattr(config, name) for name in names}


def is_own(config: Config, setting: str) -> bool:
    """Say whether a part comes from outside ecppo and gymnax."""
    value = getattr(config, setting, None)
    return isinstance(value, str) and ":" in value


def own_parts(config: Config) -> list[str]:
    """Name the settings that may name code. This must not need the class of a user's agent."""
    return [name for name in as_dict(config) if name != "init" and is_own(config, name)]


def reads_next_observations(config: Config) -> bool:
    """Return whether a user's part may read next observations, which a rollout must then keep."""
    return any(is_own(config, name) for name in ("agent", "extra_loss", "intrinsic_reward"))

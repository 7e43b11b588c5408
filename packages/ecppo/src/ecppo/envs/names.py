"""Environment names."""

from ecppo.errors import UsageError, suggest

GYMNASIUM_PREFIX = "gymnasium:"


def canonical_name(name: str) -> str:
    """A gymnax name as registered, whatever its letter case and with or without its suffix."""
    if ":" in name:
        return name
    import gymnax  # Here, since it is slow to import and brings in matplotlib.

    known: list[str] = gymnax.registered_envs
    if name in known:
        return name
    matches = [full for full in known if name.lower() in (full.lower(), _stem(full).lower())]
    if len(matches) == 1:
        return matches[0]
    raise UsageError(
        f"unknown environment {name!r}. {suggest(name, known)} "
        f"For one of Gymnasium's, write {GYMNASIUM_PREFIX}ID; for your own, module:factory."
    )


def _stem(name: str) -> str:
    return name.rsplit("-", 1)[0]

"""Finds what a study's seeds should share and do not, though their settings agree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ecppo.migrations.studies import mixed_searches
from ecppo.store.curves import Curves


def mixtures(
    cells: Sequence[Curves], to_come: Mapping[str, Mapping[str, str]] | None = None
) -> list[str]:
    """Describe each mixture. `to_come` has, by environment, the libraries of untrained seeds."""
    libraries = [(c.env, record.get("env_versions", {})) for c in cells for record in c.records]
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for env, own in [*libraries, *(to_come or {}).items()]:
        for name, version in own.items():
            versions[env, name].add(version)
    starts: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        digests = filter(None, (record.get("init_digest") for record in cell.records))
        starts[cell.settings.get("init", "")].update(digests)
    tasks = [
        f"The seeds on {env} mix {name} {' and '.join(sorted(seen))}, in which the task may differ."
        for (env, name), seen in versions.items()
        if len(seen) > 1
    ]
    weights = [
        f"The seeds began from {len(seen)} different sets of weights, since {init} changed."
        for init, seen in starts.items()
        if len(seen) > 1
    ]
    return [*tasks, *weights, *mixed_searches(cells)]

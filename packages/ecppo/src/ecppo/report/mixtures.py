"""Finds what a study's seeds should share and do not, though their settings agree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ecppo.store.curves import Curves


def mixtures(
    cells: Sequence[Curves], to_come: Mapping[str, Mapping[str, str]] | None = None
) -> list[str]:
    """A sentence for each. `to_come` has, by environment, the libraries of seeds yet to train."""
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
    return [*tasks, *weights, *_mixed_searches(cells)]


def _mixed_searches(cells: Sequence[Curves]) -> list[str]:
    """A report pools an agent's cells, so they count together."""
    searches: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.settings.get("optimism") is not None:
            for search in sorted({record.get("search", "the gate") for record in cell.records}):
                searches[cell.agent][search].append(cell.env)
    return [
        f"The seeds of {agent} mix release 0.2's gate with today's scouts. They searched with "
        + "; ".join(f"{search} on {', '.join(envs)}" for search, envs in seen.items())
        + "."
        for agent, seen in searches.items()
        if seen.keys() not in ({"the gate"}, {"scouts"})
    ]

"""Studies of made-up curves, whose scores are known."""

import numpy as np
from markdown_it import MarkdownIt

from ecppo.core.curves import compact
from ecppo.store.curves import Curves
from ecppo.store.study_folder import StudyFolder
from ecppo.study.plan import defining_settings, make_plan


def cell(env, name, returns, diverged=(), **settings):
    [planned] = make_plan({"envs": [env], "agents": {name: settings}})
    returns = np.array(returns, float)
    scale = np.full_like(returns, 1 if planned.config.agent == "ppo" else 1.5)
    metrics = {"last_return": returns, "episode_return": returns}
    records = [
        {"seed": seed, "diverged_at": 1 if seed in diverged else None, "seconds": 2.0}
        | {"versions": {"jax": "1.2"}, "backend": {"platform": "cpu"}}
        for seed in range(len(returns))
    ]
    stored = compact(metrics | {"clip_scale": scale, "uncertainty": scale / 4})
    return Curves(env, name, defining_settings(planned.config), {}, records, stored)


def store(root, cells):
    folder = StudyFolder(root)
    with folder.writing():
        folder.remember_order([c.env for c in cells], [c.agent for c in cells])
        for curves in cells:
            folder.add(curves)
    return root


def table_rows(markdown):
    """Each table row as a renderer reads it. Anything but plain text is named by its kind."""
    rows = []
    for token in MarkdownIt().enable("table").parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and token.level > 2 and rows:
            parts = [c.content if c.type == "text" else f"<{c.type}>" for c in token.children]
            rows[-1].append("".join(parts))
    return rows

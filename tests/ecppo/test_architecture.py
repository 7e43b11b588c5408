"""The claims of ARCHITECTURE.md that `lint-imports` cannot check."""

import ast
import re
from pathlib import Path

import ecppo
from ecppo.agents.registry import AGENTS
from ecppo.config.declaration import declared

SOURCE = Path(ecppo.__file__).parent
HOST = ("cli", "study", "report", "loops", "training", "evaluation", "policies", "store")


def nodes(folders, kind):
    for path in sorted(path for folder in folders for path in (SOURCE / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, kind):
                yield f"{path.relative_to(SOURCE).as_posix()}:{node.lineno}", node


def test_the_host_uses_only_documented_members_of_an_agent():
    used = {
        node.attr: place
        for place, node in nodes([*HOST, "migrations"], ast.Attribute)
        if re.search(r"(^|\.)_?agent$", ast.unparse(node.value))
    }
    public = {name for name in {*vars(ecppo.Agent), *ecppo.Agent.__annotations__} if name[0] != "_"}
    assert {"learn", "explore", "update"} <= used.keys()
    assert {name: place for name, place in used.items() if name not in public} == {}


def test_only_the_registry_knows_an_agents_name():
    """Critics share two of the names, and a study knows the label of the paper's PPO controls."""
    names = AGENTS.keys() - set(declared(ecppo.Ppo.Settings)["critic"].built_in)
    files = {
        place.split(":")[0] for place, node in nodes(["."], ast.Constant) if node.value in names
    }
    assert files == {"agents/registry.py", "study/plan.py"}


def test_only_the_migrations_compare_a_formats_version_with_a_number():
    found = [
        place
        for place, node in nodes(HOST, ast.Compare)
        if re.search(r"(format_version|version|in_format).{0,3} [<>=]=? \d", ast.unparse(node))
    ]
    assert found == []

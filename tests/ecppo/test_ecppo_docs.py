"""The API reference of ecppo, and the manual's map of the paper."""

import doctest
import inspect
import pkgutil
import re
import sys
from pathlib import Path

import pytest

import ecppo

ROOT = Path(__file__).parents[2]
PUBLIC = {name: getattr(ecppo, name) for name in ecppo.__all__}
METHODS = {
    f"{name}.{method}": function
    for name, public in PUBLIC.items()
    if inspect.isclass(public)
    for method, function in vars(public).items()
    if inspect.isfunction(function) and not method.startswith("_") and method != "replace"
}
FUNCTIONS = {name: f for name, f in PUBLIC.items() if inspect.isfunction(f)} | METHODS
PAPER_MAP = (ROOT / "docs/results/paper-map.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arguments_and_results_are_documented(name):
    signature, text = inspect.signature(FUNCTIONS[name]), inspect.getdoc(FUNCTIONS[name])
    arguments = set(signature.parameters) - {"self"}
    assert arguments <= set(re.findall(r"^ +\**(\w+): ", text, re.MULTILINE))
    assert ("Returns:" in text) == (signature.return_annotation is not None)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_the_docstrings_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = vars(sys.modules[PUBLIC[name].__module__]) | {"ecppo": ecppo}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_paper_map_names_tests_that_exist():
    named = re.findall(r"`(test_\w+\.py)::(\w+)`", PAPER_MAP)
    assert len(named) > 20
    for file, test in named:
        sources = [path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob(file)]
        assert any(f"def {test}(" in source for source in sources), (file, test)


def test_the_paper_map_names_code_that_exists():
    names = re.findall(r"`((?:ecppo|ebo_theory|ebo_tabular)\.[\w.]+)", PAPER_MAP)
    files = re.findall(r"\w+/[\w/]+\.py", PAPER_MAP)
    assert names and files
    for name in names:
        assert callable(pkgutil.resolve_name(name)), name
    for file in files:
        assert (ROOT / file).is_file() or (Path(ecppo.__file__).parent / file).is_file(), file

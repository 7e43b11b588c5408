import doctest
import inspect
import re
from pathlib import Path

import pytest

import ebo_tabular
from ebo_tabular.cli import main

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def beside_the_examples(monkeypatch):
    monkeypatch.chdir(ROOT / "packages/ebo-tabular/examples")


def code_blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("name", [name for name in ebo_tabular.__all__ if not name.isupper()])
def test_public_names_are_documented_and_their_examples_run(name):
    public = getattr(ebo_tabular, name)
    if inspect.isfunction(public):
        for argument in inspect.signature(public).parameters:
            assert f"    {argument}: " in public.__doc__
    for example in doctest.DocTestFinder().find(public):
        assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize(
    "page",
    [
        "packages/ebo-tabular/README.md",
        "docs/logged-data.md",
        "docs/tabular-learning.md",
        pytest.param("docs/tabular.md", marks=pytest.mark.slow),
    ],
)
def test_examples_print_what_their_comments_say(page, capsys):
    source = "\n".join(code_blocks(page, "python"))
    exec(source, {})
    promised = re.findall(r"^print\(.*\)  # (.*)$", source, re.MULTILINE)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


def test_the_manual_shows_what_the_policy_command_prints(capsys):
    assert main(["fit", "machine-log.csv", "--gamma", "0.9", "--policy", "machine-policy.csv"]) == 0
    printed, (shown,) = capsys.readouterr().out, code_blocks("docs/logged-data.md", "text")
    found = printed[printed.index("Value from there") :]
    number = re.compile(r"\d+\.\d+")
    assert number.sub("", found).split() == number.sub("", shown).split()
    # Another NumPy may draw other random numbers.
    expected = pytest.approx(list(map(float, number.findall(shown))), abs=0.5)
    assert list(map(float, number.findall(found))) == expected

import doctest
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ebo_theory as ebo
from ebo_theory import figures

ROOT = Path(__file__).parents[2]
README = ROOT / "packages/ebo-theory/README.md"


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [README, ROOT / "docs/theory.md", ROOT / "docs/results/double-q.md"]
)
def test_examples_print_what_their_comments_say(page, capsys):
    source = "\n".join(code_blocks(page, "python"))
    exec(source, {})
    promised = re.findall(r"^print\(.*\)  # (.*)$", source, re.MULTILINE)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


@pytest.mark.parametrize("name", ebo.__all__)
def test_public_names_are_documented_and_their_examples_run(name):
    public = getattr(ebo, name)
    if inspect.isfunction(public):
        for argument in inspect.signature(public).parameters:
            assert f"    {argument}: " in public.__doc__
    for example in doctest.DocTestFinder().find(public):
        assert doctest.DocTestRunner().run(example).failed == 0


def test_the_readmes_mdp_file_loads(tmp_path):
    (tmp_path / "mdp.json").write_text(code_blocks(README, "json")[0])
    assert ebo.load_mdp(tmp_path / "mdp.json").policy.shape == (2, 2)


def test_the_command_imports_neither_matplotlib_nor_jax():
    code = "import sys, ebo_theory.cli; print(sorted({'matplotlib', 'jax'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_w2_figure_plots_the_distance_and_the_rate():
    distance, rate = (line.get_ydata() for line in figures.wasserstein_figure().axes[0].lines)
    assert distance[10] == pytest.approx(1.862162196)
    assert rate[10] == pytest.approx(5.397091882 * 0.9**10)


def test_exact_and_normal_models_have_the_same_moments_after_a_step():
    exact, _, normal = figures.model_class_figure().axes
    for axes in (exact, normal):
        q, density = axes.lines[1].get_data()
        mean = np.average(q, weights=density)
        assert mean == pytest.approx(-0.7084503, abs=0.01)
        variance = np.average((q - mean) ** 2, weights=density)
        assert variance == pytest.approx(0.81 * 2.45 + 0.2, rel=0.02)


def test_the_script_draws_the_docs_figures_and_overwrites_none(tmp_path):
    main = runpy.run_path(str(ROOT / "tools/reproduce_theory.py"))["main"]
    assert main(tmp_path) == 0
    page = (ROOT / "docs/results/tabular.md").read_text(encoding="utf-8")
    shown = re.findall(r"/figures/(theory-.*?)\)", page)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(shown)
    (tmp_path / shown[0]).write_text("mine")
    assert main(tmp_path) == 2
    assert (tmp_path / shown[0]).read_text() == "mine"

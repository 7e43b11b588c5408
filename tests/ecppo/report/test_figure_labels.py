"""Labels that are long, or that matplotlib's own font cannot draw, in every format."""

import io
import itertools
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from made_up_studies import cell, store
from matplotlib import font_manager, image
from matplotlib.figure import Figure

from ecppo.cli import main
from ecppo.report import figures
from ecppo.report.comparison import regrets
from ecppo.report.document import write_report
from ecppo.report.rendering import figure_style, render
from ecppo.report.run_figures import plot_runs

LABEL = "実験"
SWEEP = Path(__file__).parents[1] / "released/v1-sweep"


@pytest.fixture
def installed(monkeypatch):
    """The system's fonts: none, until a test adds one."""
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [x for x in manager.ttflist if "mpl-data" in x.fname])
    return manager


def font_of_solid_squares(path, characters):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 1000), (1000, 1000), (1000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000, isTTF=True)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "square"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.filterwarnings("error")
def test_installed_fonts_that_have_the_characters_draw_them(tmp_path, installed):
    for family, character in zip(("Yu Gothic", "Noto Sans CJK JP"), LABEL, strict=True):
        installed.addfont(font_of_solid_squares(tmp_path / f"{family}.ttf", character))
    with figure_style():
        figure = Figure(figsize=(2, 2), dpi=72)
        figure.text(0.1, 0.3, LABEL, fontsize=50)
        file = io.BytesIO(render(figure, "png"))
    assert (1 - image.imread(file)[..., 0]).sum() == pytest.approx(2 * 50**2, rel=0.03)


@pytest.mark.parametrize("command", ["report", "plot"])
def test_without_such_a_font_there_is_one_message(tmp_path, installed, recwarn, command):
    if command == "report":
        write_report(store(tmp_path, [cell("Catch", LABEL, np.ones((1, 2)), agent="ppo")]))
    else:
        plot_runs([shutil.copytree(SWEEP / "clip=0.1", tmp_path / LABEL)], tmp_path / "plot.png")
    [message] = [str(found.message) for found in recwarn if found.category is UserWarning]
    assert LABEL in message and "Noto Sans CJK" in message


def test_vector_figures_keep_their_text_and_are_renewed_alike(tmp_path):
    store(tmp_path, [cell("Catch", "$a$ & b", np.ones((1, 2)), agent="ppo")])
    assert main(["report", str(tmp_path), "--formats", "pdf", "svg"]) == 0
    pdf, svg = tmp_path / "learning-curves.pdf", tmp_path / "learning-curves.svg"
    first = pdf.read_bytes(), svg.read_bytes()
    assert b"/FontFile2" in first[0] and b"/Type3" not in first[0]
    texts = {text.text for text in ElementTree.parse(svg).iterfind(".//{*}text")}
    assert {"$a$ & b", "environment steps"} <= texts
    assert f"[PDF]({pdf.name}), [SVG]({svg.name})" in (tmp_path / "report.md").read_text("utf-8")
    for path in (pdf, svg):
        path.write_text("stale")
    assert main(["report", str(tmp_path)]) == 0
    assert (pdf.read_bytes(), svg.read_bytes()) == first


def test_a_users_pdf_beside_an_earlier_report_is_not_replaced(tmp_path, capsys):
    write_report(store(tmp_path, [cell("Catch", "ppo", np.ones((1, 2)))]))
    (tmp_path / "learning-curves.pdf").write_text("mine")
    assert main(["report", str(tmp_path), "--formats", "pdf"]) == 2
    assert "learning-curves.pdf is not from an earlier report" in capsys.readouterr().err
    assert (tmp_path / "learning-curves.pdf").read_text() == "mine"


@pytest.mark.filterwarnings("error")
def test_long_labels_are_whole_inside_the_figure_and_apart():
    envs = [f"my_lab.environments.warehouse:PickAndPlace{n}WithMovingObstacles" for n in range(5)]
    agents = [f"ensemble-without-value-clip-{n}-and-with-a-much-wider-critic" for n in range(6)]
    returns = [[0, 5, 9], [0, 5.1, 9]]
    cells = [cell(env, name, returns, agent="ensemble") for env in envs for name in agents]
    cells += [cell(env, "ppo", returns) for env in envs]
    colours = figures.agent_colours([each.agent for each in cells])
    grid = figures.curve_grid(cells, "last_return", colours)
    bars = figures.regret_bars(regrets(cells, "ppo"), "ppo", colours)
    titles = [axes.title for axes in grid.axes]
    for figure, names in ((grid, titles), (bars, bars.axes[0].get_yticklabels())):
        figure.draw_without_rendering()
        labels = [*names, *figure.legends[0].get_texts()]
        written = "".join(label.get_text() for label in labels).replace("\n", "")
        assert all(name in written for name in envs + agents)
        boxes = [label.get_window_extent() for label in labels]
        assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))

"""Labels that matplotlib's own font cannot draw, with and without a font that can."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from made_up_studies import cell, store
from matplotlib import font_manager, image
from matplotlib.figure import Figure

from ecppo.report import fonts
from ecppo.report.document import write_report
from ecppo.report.run_figures import plot_runs

LABEL = "実験"
SWEEP = Path(__file__).parents[1] / "released/v1-sweep"


@pytest.fixture
def installed(monkeypatch):
    """The system's fonts: none, until a test adds one."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    return paths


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
    builder.setupNameTable({"familyName": f"Squares {path.stem}", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.filterwarnings("error")
def test_installed_fonts_that_have_the_characters_draw_them(tmp_path, installed):
    (tmp_path / "damaged.ttf").write_text("no font")
    installed.append(str(tmp_path / "damaged.ttf"))
    installed += [font_of_solid_squares(tmp_path / f"{i}.ttf", c) for i, c in enumerate(LABEL)]
    figure, file = Figure(figsize=(2, 2), dpi=72), io.BytesIO()
    figure.text(0.1, 0.3, LABEL, fontsize=50)
    fonts.warn_of_missing_glyphs([LABEL, "φ"])
    fonts.save(figure, file, format="png")
    file.seek(0)
    assert (1 - image.imread(file)[..., 0]).sum() == pytest.approx(2 * 50**2, rel=0.03)


@pytest.mark.parametrize("command", ["report", "plot"])
def test_without_such_a_font_there_is_one_message(tmp_path, installed, recwarn, command):
    if command == "report":
        write_report(store(tmp_path, [cell("Catch", LABEL, np.ones((1, 2)), agent="ppo")]))
    else:
        plot_runs([shutil.copytree(SWEEP / "clip=0.1", tmp_path / LABEL)], tmp_path / "plot.png")
    [message] = [str(found.message) for found in recwarn if found.category is UserWarning]
    assert LABEL in message and "Noto Sans CJK" in message

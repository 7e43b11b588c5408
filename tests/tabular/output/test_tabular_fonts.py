"""Labels that the default font cannot draw. The machine's other fonts are hidden."""

import io
import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from ebo_tabular import fit
from ebo_tabular.figures import fit_figure


@pytest.fixture
def install(monkeypatch, tmp_path):
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [x for x in manager.ttflist if "mpl-data" in x.fname])

    def install(family, letters):
        builder, names = FontBuilder(1000), [".notdef", "letter"]
        builder.setupGlyphOrder(names)
        builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "letter"))
        builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in names})
        builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
        builder.setupHorizontalHeader(ascent=800, descent=-200)
        builder.setupNameTable({"familyName": family, "styleName": "Regular"})
        builder.setupOS2()
        builder.setupPost()
        builder.save(tmp_path / f"{family}.ttf")
        manager.addfont(tmp_path / f"{family}.ttf")

    return install


def draw():
    result = fit([("東京", "はい", 1, "東京")], 0.5, samples=100)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        figure = fit_figure(result)
        figure.savefig(io.BytesIO(), dpi=30)
    messages = [str(x.message) for x in caught if x.category is UserWarning]
    return figure.axes[0].get_yticklabels()[0], messages


def test_installed_fonts_stand_in_for_missing_glyphs(install):
    assert "missing from" in draw()[1][0]
    install("Noto Sans CJK JP", "はい")
    install("Microsoft YaHei", "東京")
    label, messages = draw()
    assert (label.get_text(), messages) == ("東京: はい", [])

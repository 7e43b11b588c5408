"""Renders figures as PNG, PDF or SVG, with text kept as text."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

# Windows, macOS and Linux have these for the scripts that matplotlib's own font lacks.
_FALLBACK_FONTS = (
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
    *("Arial Unicode MS", "PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo"),
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("WenQuanYi Zen Hei", "Droid Sans Fallback"),
)
# Without dates and random ids, the same results give the same bytes.
_METADATA = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
_STYLE: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "ecppo"}


@contextlib.contextmanager
def figure_style() -> Iterator[None]:
    """Make and render figures with fallback fonts, and warn once of all missing glyphs."""
    installed = font_manager.get_font_names()
    families = matplotlib.rcParams["font.family"] + [n for n in _FALLBACK_FONTS if n in installed]
    style = matplotlib.rc_context(_STYLE | {"font.family": families})
    with style, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", r"Glyph \d+")
        warnings.filterwarnings("ignore", r".* does not support \w+ natively")
        yield
    missing = set()
    for each in caught:
        if glyph := re.match(r"Glyph (\d+)", str(each.message)):
            missing.add(chr(int(glyph[1])))
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if missing:
        warnings.warn(
            f"matplotlib has no font for {''.join(sorted(missing)[:20])!r}, so the figures show "
            "boxes in their place. Install one, such as Noto Sans CJK for Chinese, Japanese and "
            f"Korean, delete the font list in {matplotlib.get_cachedir()}, and draw them again.",
            stacklevel=1,
        )


def render(figure: Figure, file_format: str, **options: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=file_format, metadata=_METADATA.get(file_format), **options)
    return content.getvalue()

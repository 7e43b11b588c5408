"""Draws users' labels in a font that has their characters, such as Chinese or Japanese ones."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


def save(figure: Figure, file: BinaryIO, **options: Any) -> None:
    """`figure.savefig`, with fallback fonts, and without a warning for each missing glyph."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    families, _ = _fallbacks(text.get_text() for text in texts)
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from|.* does not support \w+ nat")
        figure.savefig(file, **options)


def warn_of_missing_glyphs(labels: Iterable[str]) -> None:
    """One message for all the characters that no installed font has, if there are any."""
    _, lacking = _fallbacks(labels)
    if lacking:
        warnings.warn(
            f"no installed font has {''.join(sorted(lacking)[:20])!r}, so the figures show boxes "
            "in their place. Install one that does, such as Noto Sans CJK for Chinese, Japanese "
            "and Korean, and draw them again.",
            stacklevel=1,
        )


def _fallbacks(labels: Iterable[str]) -> tuple[list[str], set[str]]:
    """The families that labels need beside the usual one, and the characters that none has."""
    usual = font_manager.findfont(font_manager.FontProperties())
    lacking = _lacking(usual, set("".join(labels)))
    families: list[str] = []
    # The system is asked, since matplotlib's own list misses fonts installed after its first use.
    for path in sorted(font_manager.findSystemFonts(), key=_plain_first) if lacking else ():
        try:
            family, rest = font_manager.get_font(path).family_name, _lacking(path, lacking)
            if rest != lacking and "lastresort" not in family.lower().replace(" ", ""):
                font_manager.fontManager.addfont(path)
                families.append(family)
                lacking = rest
        except (OSError, RuntimeError):  # A damaged font, or one of bitmaps only.
            continue
        if not lacking:
            break
    return families, lacking


def _lacking(font: str, characters: set[str]) -> set[str]:
    glyph_of = font_manager.get_font(font).get_char_index
    return {c for c in characters if c != "\n" and not glyph_of(ord(c))}


def _plain_first(path: str) -> tuple[bool, bool, str]:
    name = Path(path).name.lower()
    return "bold" in name, "sans" not in name, path

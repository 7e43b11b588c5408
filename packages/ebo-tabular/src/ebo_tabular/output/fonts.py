"""Fonts for users' labels, which may be in any script."""

import warnings
from collections.abc import Sequence
from contextlib import suppress

from matplotlib import font_manager


def drawable(labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """The labels, and the font families that draw them.

    Characters that no installed font has are spelled as codes, with one warning.
    """
    default = font_manager.FontProperties()
    families = list(default.get_family())
    missing = set("".join(labels)) - _characters(font_manager.findfont(default))
    for family, path in _installed_fonts() if missing else ():
        if found := missing & _characters(path):
            families.append(family)
            missing -= found
        if not missing:
            break
    if missing:
        warnings.warn(
            f"no installed font has the characters {' '.join(sorted(missing)[:5])}, so the plot "
            "spells them as codes. Install one that does, such as Noto Sans CJK for Chinese, "
            "Japanese and Korean.",
            stacklevel=3,
        )
    codes = {ord(letter): ascii(letter)[1:-1] for letter in missing}
    return [label.translate(codes) for label in labels], families


def _installed_fonts() -> list[tuple[str, str]]:
    """Each family with one of its files, those without serifs first."""
    manager = font_manager.fontManager
    # matplotlib caches its list of fonts, and so misses any that were installed since.
    for path in sorted(set(font_manager.findSystemFonts()) - {x.fname for x in manager.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):  # not every font file can be drawn
            manager.addfont(path)
    upright = {
        font.name: font.fname
        for font in manager.ttflist
        if font.style == "normal"
        and font.weight in (400, 500, "normal")
        and "lastresort" not in font.name.replace(" ", "").lower()  # a box for every character
    }
    return sorted(upright.items(), key=lambda font: ("sans" not in font[0].lower(), font))


def _characters(path: str) -> set[str]:
    try:
        return set(map(chr, font_manager.get_font(path).get_charmap()))
    except (OSError, RuntimeError):  # removed since it was cached
        return set()

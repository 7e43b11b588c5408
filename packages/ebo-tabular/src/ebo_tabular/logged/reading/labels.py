"""The labels of states and actions: which spellings are one label, and which are a mistake."""

import re
import unicodedata
from collections.abc import Iterable

from ebo_theory import InputError

MAX_LABEL_LENGTH = 200
_MISSING = re.compile(r"|nan|#?n/a|null|<na>|#(div/0|value|ref|num|null)!|#name\?")
# A blank cell makes pandas write integers as 3.0, also at the ends of an interval.
_WHOLE = re.compile(r"^(-?\d+)[.,]0$")
_WHOLE_END = re.compile(r"(?<=\d)\.0(?=, |[])]$)")
# Copying text leaves these behind, and they mean nothing: soft hyphens, zero-width spaces,
# byte-order marks and marks of direction.
_STRAY = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# These are invisible too, but not in a category that says so: fillers and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u180b-\u180d\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # a terminal's colour codes
# Unicode counts x² as a form of x2, but nobody would take one for the other.
_VISIBLE_FORMS = ("<super>", "<sub>", "<circle>", "<fraction>", "<square>")


class Labels:
    """This numbers labels as they appear, and refuses two that a reader could not tell apart."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.names = list(known)
        self._by_text = {name: index for index, name in enumerate(self.names)}
        self._by_look = {_look(name): (index, "the log") for name, index in self._by_text.items()}

    def index(self, text: str, column: str, place: str) -> int:
        if text not in self._by_text:
            self._by_text[text] = self._add(text, column, place)
        return self._by_text[text]

    def _add(self, text: str, column: str, place: str) -> int:
        if len(text) > MAX_LABEL_LENGTH:
            raise InputError(f"{place}: {column} has over {MAX_LABEL_LENGTH} characters")
        name = unicodedata.normalize("NFC", _STRAY.sub("", text)).strip()
        if _MISSING.fullmatch(name.casefold()):
            raise InputError(f"{place}: {column} is missing ({text!r}); give it a label")
        name = re.sub("^-0$", "0", _WHOLE.sub(r"\1", name))
        index, first_place = self._by_look.setdefault(_look(name), (len(self.names), place))
        if index == len(self.names):
            self.names.append(name)
        elif (first := self.names[index]) != name:
            if _canonical(first) != _canonical(name):
                raise InputError(
                    f"{place}: {column} {_difference(name, first)} of {first_place}; "
                    "spell them alike, or rename one"
                )
            self.names[index] = _canonical(name)
        return index


def _difference(name: str, first: str) -> str:
    if name.lower() == first.lower():
        return f"{name!r} differs only in case from {first!r}"
    return f"{name!a} differs only in invisible characters or Unicode form from {first!a}"


def _canonical(name: str) -> str:
    name = _WHOLE_END.sub("", name) if name.startswith(("(", "[")) else name
    return "".join(" " if unicodedata.category(letter) == "Zs" else letter for letter in name)


def _look(name: str) -> str:
    """Give one key to labels that differ only in case, invisible characters or Unicode form."""
    letters = "".join(
        letter
        if unicodedata.decomposition(letter).startswith(_VISIBLE_FORMS)
        else unicodedata.normalize("NFKD", letter)
        for letter in _COLOUR.sub("", name)
        if letter.isspace() or unicodedata.category(letter) not in ("Cc", "Cf")
    )
    return unicodedata.normalize("NFD", _canonical(_BLANK.sub("", letters)).casefold()).strip()


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sort s2 before s10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

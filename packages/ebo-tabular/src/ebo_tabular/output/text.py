"""Users' labels, made safe to show."""

import unicodedata


def printable(label: str) -> str:
    """Spell out control characters, which could move a terminal's cursor or break a row."""
    return "".join(
        repr(character)[1:-1] if unicodedata.category(character) == "Cc" else character
        for character in label
    )


def spreadsheet_text(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would run as a formula."""
    is_number = label.removeprefix("-").replace(".", "", 1).isdecimal()
    return f"'{label}" if label.startswith(tuple("=+-@\t\r")) and not is_number else label

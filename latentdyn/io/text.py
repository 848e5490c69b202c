"""Keeping the user's text as text in spreadsheets and terminals."""

import keyword
import re
import unicodedata

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell. Numbers need none."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_spreadsheet(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def printable(text: object) -> str:
    """Escape codes and other control characters, spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def identifier(name: str) -> str:
    """A column's name as equations spell it: "flow (m3/s)" is flow_m3_s."""
    word = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).strip("_")
    return word if word.isidentifier() and not keyword.iskeyword(word) else f"x_{word}"

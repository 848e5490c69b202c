"""Bytes to text."""

from bs4 import UnicodeDammit

from latentdyn.errors import DataError
from latentdyn.io.table import spell_option

ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # for text without a byte order mark; the last keeps every byte
FILE_PADDING = "\0\x1a"  # what a logger leaves after its last line


def decoded(raw: bytes, source: str, encoding: str | None) -> str:
    """The text, with a line feed at the end of each line. `encoding` is the one that the user named."""
    if not raw.strip(b"\0\xef\xbb\xbf\xfe\xff"):  # The decoder takes no text at all for a failure, and logs it.
        return ""
    decoder = UnicodeDammit(raw, user_encodings=[encoding] if encoding else ENCODINGS)
    if encoding and decoder.tried_encodings[1:]:
        raise DataError(f"{source} is not in the encoding {encoding!r}; give {spell_option('encoding')} another")
    text = (decoder.unicode_markup or "").rstrip(FILE_PADDING)
    if "\0" in text:
        raise DataError(
            f"{source} is binary or damaged; give delimited text, xlsx, Parquet or netCDF, or name its encoding "
            f"with {spell_option('encoding')}"
        )
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

"""Formats that are not read. Each is refused by its name, with the way to a table."""

import re
from pathlib import Path

from latentdyn.errors import DataError

HEAD_BYTES = 4000  # in which a format's signature is looked for
EXPORT = "export its table as CSV"
# The name and the remedy, by a pattern that the first bytes match.
BY_CONTENT = {
    rb"\xd0\xcf\x11\xe0": ("an old xls workbook, or an instrument's own file", "save it as xlsx or CSV"),
    rb"PK\x03\x04": ("a zip archive other than xlsx", "unpack it, and give the file with the readings"),
    rb"%PDF": ("a PDF", EXPORT),
    rb"SQLite format": ("an SQLite database", "give the DataFrame of pandas.read_sql"),
    rb"MATLAB": ("a MATLAB file", "open it with scipy.io.loadmat, and give (times, values)"),
    rb"\x93NUMPY": ("a NumPy array", "open it with numpy.load, and give (times, values)"),
    rb"ARROW1": ("a Feather file", "give the DataFrame of pandas.read_feather"),
    rb"TDSm": ("a TDMS file", EXPORT),
    rb"GRIB": ("a GRIB file", "open it with xarray, and give the Dataset"),
    rb"CDF\x05": ("netCDF of the kind CDF-5", "convert it with nccopy -k nc4"),
    rb"CPYU?A ": ("an Origin project", EXPORT),
    rb"(?i)\W*<(!doctype html|html|table)": ("a web page", "save its table as CSV, or read it with pandas.read_html"),
    rb"(?s)\W*<.*GraphPadPrismFile": ("a GraphPad Prism file", EXPORT),
    rb"(?s)\W*<.*MeasurementResultData": ("Tecan's own XML", "export the reads to Excel"),
    rb"(?s)\W*<.*schemas-microsoft-com:office:spreadsheet": ("an XML spreadsheet", "save it as xlsx or CSV"),
}
# Programs whose files are binary, zipped or XML, by their suffixes. Plain text under such a suffix is read.
BY_SUFFIX = {
    "GraphPad Prism": (".prism", ".pzf", ".pzfx"),
    "Origin": (".opj", ".opju"),
    "Vernier's Logger Pro or Graphical Analysis": (".cmbl", ".gambl", ".qmbl", ".xmbl"),
    "PASCO's Capstone or SPARKvue": (".cap", ".spklab"),
    "SoftMax Pro": (".pda", ".sda"),
    "JMP": (".jmp",),
}


def refuse_by_suffix(raw: bytes, path: Path) -> None:
    """Refuse a file that is called as one of these programs' files are, unless it is plain text."""
    if b"\0" in raw[:HEAD_BYTES] or re.match(rb"\W*<", raw[:HEAD_BYTES]):
        for program, suffixes in BY_SUFFIX.items():
            if path.suffix.lower() in suffixes:
                raise DataError(f"{path} is a file of {program}, which is not read; {EXPORT}")


def refuse_by_content(raw: bytes, path: Path) -> None:
    """Refuse a file whose first bytes show one of these formats."""
    for pattern, (kind, remedy) in BY_CONTENT.items():
        if re.match(pattern, raw[:HEAD_BYTES]):
            raise DataError(f"{path} is {kind}, which is not read; {remedy}")

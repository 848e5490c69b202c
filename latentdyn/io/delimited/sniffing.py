"""Where the names, the units and the data of a table stand among the lines of a text.

The search goes upward from rows that are surely data:

1. Those rows give the separator, and the shape of a row.
2. The data start at the first run of such rows below any settings.
3. The names are the best of the last lines of text above that.
4. Lines of labels directly under the names are skipped, and the first of them holds the units.
"""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

from latentdyn.errors import DataError
from latentdyn.io.delimited.cells import SETTING_LINE, SPACES, count_values, filled_cells, is_value, split, used_lines
from latentdyn.io.delimited.separators import FEW_LINES, separator_of, sure_rows
from latentdyn.io.roles import names_part_of_time
from latentdyn.io.table import spell_option

KEY_SHARE = 0.9  # of the values of the fullest column, that the column which marks a row of data has at least
RUN_OF_ROWS = 3  # that start the data; a lone line of numbers may be a setting
HEADER_LINES = 6  # of text above the data, among which the names are looked for
COMMENTED_LINES = 3  # above the data, that may be a header behind a comment sign
LABEL_LINES = 3  # the most between the names and the data, such as units and kinds of processing


@dataclass
class TextLayout:
    """`start` is the number of lines before the first row of data. The names are on the line `header`, if on any."""

    separator: str
    names: list[str]
    start: int
    units: list[str] = field(default_factory=list)
    header: int | None = None


@dataclass
class _Page:
    """The lines of a text down to its last sure row of data, and the shape of such a row.

    Attributes:
        rows: The cells of each line.
        used: The numbers of the lines that are neither blank nor comments.
        sure: The numbers of some lines that are surely data.
        width: The usual number of cells in a row of data.
        filled: The most of those that are not blank.
        key: The first column that nearly always holds a value, which is usually the time.
    """

    lines: list[str]
    separator: str
    rows: list[list[str]]
    used: set[int]
    sure: list[int]
    width: int
    filled: int
    key: int

    @classmethod
    def of(cls, lines: list[str], source: str, first: int) -> "_Page":
        sure = sure_rows(lines, source, first)
        separator = separator_of([lines[k] for k in sure])
        rows = [split(line, separator) for line in lines[: sure[-1] + 1]]
        data = [rows[k] for k in sure]
        width = Counter(map(len, data)).most_common(1)[0][0]
        shares = [count_values([row[c] for row in data if c < len(row)]) / len(data) for c in range(width)]
        key = next(column for column, share in enumerate(shares) if share >= KEY_SHARE * max(shares))
        filled = max(len(filled_cells(row)) for row in data)
        return cls(lines, separator, rows, set(used_lines(lines)), sure, width, filled, key)

    def count_filled(self, line: int) -> int:
        return len(filled_cells(self.rows[line]))

    def is_data(self, line: int) -> bool:
        """Whether a line has a value in the key column, and over half of the usual cells."""
        row = self.rows[line]
        return len(row) > self.key and is_value(row[self.key]) and 2 * len(row) > self.width

    def is_plain_header(self, line: int) -> bool:
        """Whether a line has a word for every column, and no value."""
        return self.count_filled(line) >= max(self.filled, 2) and not count_values(self.rows[line])

    def is_setting(self, line: int) -> bool:
        return bool(SETTING_LINE.match(self.lines[line]))

    def is_label(self, line: int) -> bool:
        """Whether a line may say more about the columns. A third of its cells may be numbers, such as heights."""
        has_few_values = 3 * count_values(self.rows[line][: self.filled]) <= self.count_filled(line)
        return has_few_values and not self.is_data(line) and not self.is_setting(line)

    def uncomment(self, line: int) -> None:
        """Take the comment sign off a line that may hold the names."""
        if line not in self.used:
            self.rows[line] = split(self.lines[line].lstrip("#/% "), self.separator)


def _end_of_settings(page: _Page, body: list[int], runs: list[int]) -> int:
    """The line of a plain header under settings that look like data, or -1 if there are no such settings."""
    headers = [k for k in body if k < page.sure[-1] and page.is_plain_header(k)]
    if not headers or not runs or runs[-1] < headers[-1]:
        return -1
    last = headers[-1]
    if any(page.rows[k] == page.rows[last] for k in headers[:-1]):
        return -1  # A logger has repeated its header, so the rows above it are data.
    above = [k for k in body if k < last]
    some_look_like_data = any(2 * count_values(page.rows[k]) >= len(page.rows[k]) for k in above)
    many_do_not = sum(not page.is_data(k) for k in above) > FEW_LINES
    return last if some_look_like_data and many_do_not else -1


def _line_of_names(page: _Page, start: int, settings_end: int) -> int | None:
    """Of the last lines of text above the data, one as wide as they are that names a time; else the fullest."""
    above = [k for k in range(start) if page.count_filled(k) and not page.is_data(k)]
    for line in above[-COMMENTED_LINES:]:
        page.uncomment(line)
    commented = [k for k in above[-1:] if k not in page.used and len(page.rows[k]) == page.width]
    plain = [k for k in above if k in page.used and k >= settings_end and not page.is_setting(k)]
    if page.separator == SPACES:  # Any sentence among the settings would pass for names.
        settings = [k for k in above if k in page.used and page.is_setting(k) and ": " not in page.lines[k]]
        plain = [k for k in plain if k > max(settings, default=-1)]
    wide = [k for k in plain[-HEADER_LINES:] if page.count_filled(k) >= min(page.filled / 2, page.filled - 1)]

    def preference(line: int) -> tuple[bool, bool, bool, int, int, int]:
        cells = filled_cells(page.rows[line])
        fits_the_data = min(page.width, page.filled) - 1 <= len(cells) <= max(page.width, page.filled) + 1
        names_a_time = any(map(names_part_of_time, cells))
        is_no_comment = line in plain
        return fits_the_data, names_a_time, is_no_comment, min(len(cells), page.filled), -count_values(cells), -line

    return max(wide + commented, key=preference, default=None)


def _with_names(page: _Page, names: int, start: int) -> TextLayout:
    """The layout whose names are on a line, above data that begin at the line `start` at the latest."""
    between = [k for k in range(names + 1, start) if page.count_filled(k) and k in page.used]
    labels = list(itertools.takewhile(page.is_label, between[:LABEL_LINES]))
    units = page.rows[labels[0]] if labels else []
    if page.separator == SPACES and len(units) > len(page.rows[names]):  # A unit has a space in it.
        units = re.split(r"\s{2,}", page.lines[labels[0]].strip())
    return TextLayout(page.separator, page.rows[names], max([names, *labels]) + 1, units, names)


def sniff(lines: list[str], source: str, header: int | None = None) -> TextLayout:
    """The layout of one table. Titles and settings may stand above the names, and units between them and the data.

    `header` is the number of the line of names, counted from 1, if the user gave it; 0 says that there is none.
    """
    if header is not None and not (isinstance(header, int) and 0 <= header < len(lines)):
        raise DataError(
            f"{spell_option('header')} must be the number of a line above the data of {source}, got {header!r}"
        )
    page = _Page.of(lines, source, header or 0)
    body = [k for k in range(header or 0, len(page.rows)) if k in page.used]
    runs = [k for place, k in enumerate(body) if all(map(page.is_data, body[place : place + RUN_OF_ROWS]))]
    settings_end = _end_of_settings(page, body, runs)
    start = next((k for k in runs if k > settings_end), page.sure[0])

    if header:
        page.uncomment(header - 1)
        return _with_names(page, header - 1, start)
    names = None if header == 0 else _line_of_names(page, start, settings_end)
    if names is None:
        return TextLayout(page.separator, [""] * page.width, start)
    return _with_names(page, names, start)

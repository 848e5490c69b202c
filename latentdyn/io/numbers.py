"""Numbers from text."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.limits import SIDES
from latentdyn.io.table import Table, spell_option

BLANKS = ["", *"NA na NaN nan NAN N/A n/a #N/A <NA> NaT null NULL None - -- --- .".split()]
NUMBER = re.compile(r"[+\-−]?(\d[\d.,'’\u00a0\u202f ]*|[.,]\d+)([eE][+-]?\d+)?[%*#]?")
_LIMIT = r"^([<>≤≥])=? ?(.+)$"
_PACKED = r"[+-]?\d+(,\w+)+"
FEWEST_LOST = 2  # distinct numbers, in a column of text, that are worth a warning
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}'’\u00a0\u202f ]\d{{3}})+(\{mark}\d*)?")
    for mark, other in (".,", ",.")
}
_WITH_UNIT = re.compile(r"(.*\d) ?([^\W\d_]+(?:/\w+)?|°\w?|%)")


def decimal_mark(cells: Iterable[str], separator: str, source: str) -> str:
    """Judged on a sample of cells. 1,234 alone settles nothing, unless semicolons hint at decimal commas.

    Where commas separate, a comma beside decimal points or in a padded number packs several values into a cell.
    """
    numbers = [cell.replace("−", "-").rstrip("%*#") for cell in cells if NUMBER.fullmatch(cell)]
    commas = [cell for cell in numbers if re.fullmatch(r"[^,]*,\d+([eE].*)?", cell)]
    dotted = any(cell.count(".") == 1 and not _GROUPED[","].fullmatch(cell) for cell in numbers)
    packed = separator == "," and (dotted or any(re.match(r"[+-]?0\d", cell) for cell in commas))
    if any(not _GROUPED["."].fullmatch(cell) for cell in commas):
        return "." if packed else ","
    if not commas or dotted or any(cell.count(",") > 1 for cell in numbers):
        return "."
    if separator == ";":
        return ","
    raise DataError(
        f"{source}: {commas[0]!r} is ambiguous, as its comma may mark decimals or thousands; "
        f"give the decimal mark with {spell_option('decimal')}"
    )


def stands_apart(value: float, rest: np.ndarray) -> bool:
    """Whether a value lies well away from all the `rest`."""
    return bool(np.abs(rest - value).min() > 0.2 * np.ptp(np.quantile(rest, [0.1, 0.9])) + 0.05 * abs(value))


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind not in "biufmM"


def parsed(texts: pd.Series, decimal: str) -> pd.Series:
    """The texts as numbers, or NaN. A star or a hash after a number says how it was got, and is dropped."""
    texts = (
        texts.str.replace("−", "-")
        .str.replace(r"(?<=\d)[*#]$", "", regex=True)
        .replace({"true": "1", "false": "0", "True": "1", "False": "0", "TRUE": "1", "FALSE": "0"})
    )
    grouped = texts.str.fullmatch(_GROUPED[decimal].pattern)
    texts = texts.mask(grouped, texts.str.replace(rf"[^\d+\-\{decimal}]", "", regex=True))
    return pd.to_numeric(texts.str.replace(decimal, "."), errors="coerce").astype(float)


def as_numbers(table: Table, name: str, missing: Iterable[Any] = (), report: bool = True) -> np.ndarray | None:
    """The column as floats, or None if it is not mostly numbers. Stray text becomes NaN.

    With `report`, which is for the one reading that counts, the cells that give no number are accounted for.
    """
    column = table.frame[name]
    if not is_text(column):
        return None if column.dtype.kind in "mM" else column.to_numpy(float, na_value=np.nan)
    codes, uniques = pd.factorize(column)
    texts = pd.Series([unicodedata.normalize("NFKC", str(text)).strip() for text in uniques], dtype=object)
    blank = texts.isin([*BLANKS, *map(str, missing)]).to_numpy()
    values = parsed(texts, table.decimal) if len(texts) else texts.astype(float)
    if len(texts) and values[~blank].isna().all():
        parts = texts[~blank].str.extract(f"^{_WITH_UNIT.pattern}$")
        if len(parts) > 1 and parts[1].nunique(dropna=False) == 1 and parts[1].notna().all():
            values = parsed(parts[0], table.decimal).reindex(texts.index)
            table.attributes.setdefault(name, {}).setdefault("units", parts[1].iloc[0])
    signs, limits = _limits(texts, table.decimal)
    if name not in table.numeric and values.isna().all() and _are_bands(signs[~blank], limits[~blank]):
        return None
    stray = values.isna().to_numpy() & ~blank & np.isnan(limits)
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    good = ~stray & ~blank
    if counts[stray].sum() > counts[good].sum() and stray.sum() >= good.sum() and name not in table.numeric:
        if report and texts[stray].str.fullmatch(_PACKED).all():
            table.lose(
                f"{name!r} is left out, because it packs several values into cells such as {texts[stray].iloc[0]!r}; "
                f"give each a column, or if that comma marks decimals, say so with {spell_option('decimal')}"
            )
        elif report and good.sum() >= FEWEST_LOST:
            table.lose(
                f"{name!r} is mostly text, such as {texts[stray].iloc[0]!r}, so it is left out "
                f"with its {counts[good].sum()} numbers; declare that text with {spell_option('missing')}"
            )
        return None
    if report:
        table.account.blank += int(counts[blank].sum())
    if report and (count := counts[stray].sum()):
        note = f"{count} cells of {name!r} are not numbers and are left out: {texts[stray].tolist()[:5]}"
        table.leave_out(count, note, costly=True)
    return np.append(values.mask(blank).to_numpy(float), np.nan)[codes]


def _limits(texts: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """For texts such as "<0.05", the sign as "<" or ">", and the number. Other texts give NaN."""
    parts = (
        texts.astype(object).str.extract(_LIMIT).fillna("").astype(object)
        if len(texts)
        else pd.DataFrame({0: [], 1: []}, dtype=object)
    )
    limits = parsed(parts[1], decimal).to_numpy(float) if len(texts) else np.empty(0)
    return parts[0].map({"≤": "<", "≥": ">"}).fillna(parts[0]).to_numpy(object), limits


def _are_bands(signs: np.ndarray, limits: np.ndarray) -> bool:
    """Whether a column without a plain number holds labels such as "<18" and ">65", and not limits of detection.

    A channel that was never detected has limits on one side only.
    """
    is_limit = ~np.isnan(limits)
    return bool(is_limit.any() and (len(set(signs[is_limit])) > 1 or not is_limit.all()))


def as_limits(table: Table, name: str) -> dict[str, np.ndarray]:
    """By side, the limits that a column gives in place of readings, with NaN in all other rows."""
    if not is_text(table.frame[name]):
        return {}
    codes, uniques = pd.factorize(table.frame[name])
    signs, limits = _limits(pd.Series([str(text).strip() for text in uniques], dtype=object), table.decimal)
    by_side = {side: np.append(np.where(signs == sign, limits, np.nan), np.nan)[codes] for side, sign in SIDES.items()}
    return {side: side_limits for side, side_limits in by_side.items() if not np.isnan(side_limits).all()}

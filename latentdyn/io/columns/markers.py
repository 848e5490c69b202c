"""Numbers that stand for no reading: those that the user declares, and the usual codes such as -999."""

import enum
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.numbers import stands_apart
from latentdyn.io.table import Table, spell_option

Array = np.ndarray
# that loggers and databases commonly write in place of a reading
MISSING_CODES = [-99, -99.9, -99.99, -200, -999, -999.9, -999.99, -6999, -7999, -9999, -9999.9, -99999, -32768]
MISSING_CODES += [-888.888, -888.88, -32767, -(2**31)]
MISSING_CODES += [999, 999.9, 6999, 7999, 9999, 9999.9, 99999, 32767, 65535]
NO_CODES = "none"  # as a missing value, it says that every number is a reading
NEVER_SET = -888  # No one sets a control to a code this low, or lower.
FEWEST_MEASURED_LEVELS = 8  # of a quantity that is measured, and not set
MARKER_ROWS = 10_000  # from which a code's meaning is judged


class CodeMeaning(enum.Enum):
    """What a usual code means in one channel."""

    READING = enum.auto()
    GAP = enum.auto()
    EITHER = enum.auto()


def missing_for(missing: Any, name: str | None) -> list[Any]:
    """The values declared missing in one channel, or with None in any. In a mapping, "*" stands for all."""
    if isinstance(missing, Mapping):
        keys = [key for key in missing if name is None or key in (name, "*")]
        return [value for key in keys for value in missing_for(missing[key], name)]
    return [] if missing is None else [missing] if np.ndim(missing) == 0 else list(missing)


def without_missing(table: Table, channels: Mapping[str, Array], missing: Any) -> dict[str, Array]:
    """The channels without their declared missing values, and without the usual codes that cannot be readings."""
    kept = dict(channels)
    declared: dict[float, dict[str, int]] = defaultdict(dict)
    for name in kept:
        for marker in pd.to_numeric(pd.Series(missing_for(missing, name), dtype=object), errors="coerce").dropna():
            if (marked := _holds(kept[name], marker)).any():
                kept[name], declared[marker][name] = np.where(marked, np.nan, kept[name]), marked.sum()
    for marker, counts in declared.items():
        table.leave_out(sum(counts.values()), f"{_cells(counts)} hold {marker:g} and are taken as missing")
    unsettled = {name: values for name, values in kept.items() if NO_CODES not in missing_for(missing, name)}
    return kept | _without_codes(table, unsettled, missing)


def _without_codes(table: Table, channels: Mapping[str, Array], missing: Any) -> dict[str, Array]:
    """A code that could be either is a gap if it is one in another channel, or a reading beside declared gaps."""
    verdicts = {name: _verdicts(values, table.gap_codes.get(name, {})) for name, values in channels.items()}
    sure_gaps = {code for by_code in verdicts.values() for code in by_code if by_code[code] is CodeMeaning.GAP}
    kept = dict(channels)
    blanked: dict[float, dict[str, int]] = defaultdict(dict)
    for name, by_code in verdicts.items():
        for code, verdict in by_code.items():
            marked = _holds(kept[name], code)
            if verdict is CodeMeaning.EITHER and code not in sure_gaps and not missing_for(missing, name):
                raise DataError(
                    f"{_cells({name: marked.sum()})} in {table.source} hold {code:.10g}, which may be a reading or a "
                    f"code for none; give {spell_option('missing')} '{name}={code:.10g}' if they are gaps, or "
                    f"'{name}={NO_CODES}' if they are readings"
                )
            is_gap = verdict is CodeMeaning.GAP or (verdict is CodeMeaning.EITHER and code in sure_gaps)
            table.gap_codes.setdefault(name, {})[str(code)] = is_gap
            if is_gap:
                kept[name], blanked[code][name] = np.where(marked, np.nan, kept[name]), marked.sum()
    for code, counts in blanked.items():
        table.leave_out(
            sum(counts.values()),
            f"{_cells(counts)} hold {code:g}, far from the rest, and are taken as gaps; "
            f"say so with {spell_option('missing')}, or give it '{NO_CODES}' if they are readings",
            costly=True,
        )
    return kept


def _verdicts(values: Array, earlier: Mapping[str, bool]) -> dict[float, CodeMeaning]:
    """On each code at either end of a channel's range. `earlier` says which codes were gaps in the training data."""
    verdicts: dict[float, CodeMeaning] = {}
    read = values[np.isfinite(values)]
    for text, was_gap in earlier.items():
        if (marked := _holds(read, float(text))).any():
            verdicts[float(text)] = CodeMeaning.GAP if was_gap else CodeMeaning.READING
            read = read[~marked] if was_gap else read
    while codes := [code for code in _codes_at_ends(read) if code not in verdicts]:
        code = max(codes, key=abs)
        marked = _holds(read, code)
        other_codes = np.any([_holds(read, other) for other in codes], 0)
        verdicts[code] = _verdict(code, int(marked.sum()), read[~other_codes if not other_codes.all() else ~marked])
        read = read[~marked] if verdicts[code] is CodeMeaning.GAP else read
    return verdicts


def _codes_at_ends(read: Array) -> list[float]:
    ends = np.array([read.min(), read.max()]) if len(read) else read
    codes = np.array(MISSING_CODES, float)
    return codes[_holds(ends[:, None], codes).any(0)].tolist()


def _verdict(code: float, count: int, rest: Array) -> CodeMeaning:
    """On a code that `count` rows hold, at one end of the `rest` of a channel's readings in their order."""
    if not len(rest):
        return CodeMeaning.GAP if code <= NEVER_SET else CodeMeaning.EITHER if code < 0 else CodeMeaning.READING
    distance = np.abs(rest - code).min()
    width = np.ptp(rest)
    largest = np.abs(rest).max()
    has_own_sign = code < 0 <= rest.min()
    if not stands_apart(code, rest) or _is_next_step(code, rest):
        return CodeMeaning.READING
    if count == 1 and distance < width / 2 and not has_own_sign:  # the end of a long tail
        return CodeMeaning.READING
    if _is_measured(rest) and (has_own_sign or distance > 3 * width or np.mean(rest % 1 != 0) > 0.5):
        return CodeMeaning.GAP
    if distance > 20 * largest > 0 or (code <= NEVER_SET and (has_own_sign or distance > 3 * largest)):
        return CodeMeaning.GAP
    return CodeMeaning.EITHER


def _is_next_step(code: float, rest: Array) -> bool:
    """Whether the code continues the levels nearest to it, as a rung of a ladder or the next value of a growth does."""
    distances = np.unique(np.abs(rest - code))[:4]
    if len(distances) < 2:
        return False
    if code < 0 <= rest.min():  # Only an even ladder goes on through zero.
        return bool(np.isclose(distances[0], distances[1] - distances[0]))
    return bool(distances[0] <= 2 * np.diff(distances).max())


def _is_measured(values: Array) -> bool:
    """Whether values take many levels and wander, where a programme of settings holds each level or ramps evenly."""
    values = values[:MARKER_ROWS]
    if len(np.unique(values)) < FEWEST_MEASURED_LEVELS:
        return False
    bends = np.abs(np.diff(values, 2)) > 1e-9 * np.ptp(values)
    return bool(bends.mean() > 0.5 or len(np.unique(np.diff(values).round(9))) > 2 * FEWEST_MEASURED_LEVELS)


def _holds(values: Array, marker: float | Array) -> Array:
    """Where the values are the marker, to the precision of float32."""
    return np.isclose(values, marker, rtol=1e-7, atol=0)


def _cells(counts: Mapping[str, int]) -> str:
    return f"{sum(counts.values())} cells of {', '.join(map(repr, counts))}"

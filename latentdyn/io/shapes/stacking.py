"""Several tables of one file as one: chosen, joined end to end, or labelled by their titles."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.joining import cover_same_times
from latentdyn.io.numbers import as_numbers
from latentdyn.io.table import Table, distinct, spell_option
from latentdyn.io.times import axis
from latentdyn.io.times.finding import find_time
from latentdyn.units import are_same, unit_of

OTHER_LEVEL = 3  # in widths of the wider of two tables' ranges; no trend or season leaves such a gap between them
CHOOSE = f"to read one of the tables alone, give its number with {spell_option('table')}"


def chosen(titles: list[str], wanted: Any, source: str) -> int:
    """The place of the table that the user asked for by its number or its title."""
    for names in (titles, [str(number + 1) for number in range(len(titles))]):
        if str(wanted) in names:
            return names.index(str(wanted))
    listing = ", ".join(f"{number} {title}".strip() for number, title in enumerate(titles[:30], 1))
    raise DataError(f"{source} has no table {wanted!r}; give {spell_option('table')} one of: {listing}")


def _time_columns(table: Table, options: Mapping[str, Any]) -> list[str]:
    with contextlib.suppress(DataError):
        return table.columns(options.get("time"), "time")
    with contextlib.suppress(DataError):
        return find_time(table)
    return []


def stacked(tables: list[Table], source: str, options: Mapping[str, Any]) -> Table:
    """The longest table that has a time, with all the others that have the same columns of time."""
    keys = [_time_columns(table, options) for table in tables]
    main = max(range(len(tables)), key=lambda k: (bool(keys[k]), len(tables[k].frame)))
    kept = {k: table for k, table in enumerate(tables) if k == main or (keys[k] and keys[k] == keys[main])}
    whole = tables[main] if len(kept) == 1 else _joined(kept, keys[main], source, options)
    whole.source = source
    for k, table in enumerate(tables):
        if k not in kept:
            whole.lose(
                f"table {k + 1} of {len(tables)}, with {len(table.frame)} rows of {list(table.frame)[:6]}, is left "
                f"out, because it lacks the time of table {main + 1}; {CHOOSE}"
            )
    return whole


def _end_to_end(tables: Mapping[int, Table], source: str) -> Table:
    first = next(iter(tables.values()))
    whole = Table(pd.concat([table.frame for table in tables.values()], ignore_index=True), source, hints=first.hints)
    whole.preamble, whole.notes = (
        first.preamble,
        list(dict.fromkeys(note for part in tables.values() for note in part.notes)),
    )
    whole.decimal = min(table.decimal for table in tables.values())  # A table of whole numbers shows no comma.
    for table in tables.values():
        whole.numeric, whole.codes = whole.numeric | table.numeric, whole.codes | table.codes
        for name, attributes in table.attributes.items():
            if not are_same(unit_of(whole.attributes.setdefault(name, attributes)), unit_of(attributes)):
                raise DataError(f"{name!r} has different units in the tables of {source}; {CHOOSE}")
    return whole


def _joined(tables: Mapping[int, Table], time: list[str], source: str, options: Mapping[str, Any]) -> Table:
    """Tables that continue each other share their channels. Those that cover the same times are told apart by title."""
    for table in tables.values():
        table.rename(table.shared_names)
    titles = [table.title for table in tables.values()]
    labels = [
        name
        for table in tables.values()
        for name in table.frame
        if roles.names_series(name) or roles.names_channel(name)
    ]
    overlap = _overlap(tables, time, list(dict.fromkeys(labels)), options.get("time_format"))
    if overlap and len(set(titles)) > 1:
        for (number, table), title in zip(tables.items(), titles):
            others = [name for name in table.frame if name not in (*time, *labels)]
            table.rename(dict(zip(others, distinct([f"{title or f'table {number + 1}'} {name}" for name in others]))))
    elif not overlap and len(set(titles)) > 1 and not labels:
        _check_levels(list(tables.values()), time, source)
    whole = _end_to_end(tables, source)
    if not overlap:
        _drop_copies(whole, [len(table.frame) for table in tables.values()])
    if overlap and len(set(titles)) > 1:
        whole.notes.append(f"{len(tables)} tables cover the same times, so each channel has its table's title")
    elif overlap or len(set(titles[1:]) - {""}) > 0:
        reason = "their times overlap" if overlap else f"they have the titles {titles[:4]}"
        whole.lose(f"{len(tables)} tables are joined end to end, although {reason}; {CHOOSE}")
    else:
        whole.notes.append(f"{len(tables)} tables are joined end to end")
    return whole


def _check_levels(tables: list[Table], time: list[str], source: str) -> None:
    """Refuse to join tables with titles of their own if a channel lies at quite another level in each."""
    for first, second in itertools.pairwise(tables):
        for name in (name for name in first.frame if name in second.frame and name not in time):
            both = [as_numbers(table, name, report=False) for table in (first, second)]
            read = [values[np.isfinite(values)] for values in both if values is not None]
            if len(read) < 2 or min(len(np.unique(values)) for values in read) < 3:
                continue
            apart = max(read[0].min() - read[1].max(), read[1].min() - read[0].max())
            if apart > OTHER_LEVEL * max(np.ptp(values) for values in read):
                raise DataError(
                    f"{name!r} lies near {np.median(read[0]):.4g} in {first.title!r} of {source}, and near "
                    f"{np.median(read[1]):.4g} in {second.title!r}, so they may not be one record; {CHOOSE}"
                )


def _drop_copies(whole: Table, lengths: list[int]) -> None:
    """Drop each row that an earlier table has too, as monthly sheets do that share their last and first hours."""
    part = pd.Series(np.repeat(np.arange(len(lengths)), lengths))
    content = pd.util.hash_pandas_object(whole.frame.astype(str), index=False)
    if (is_copy := (part > part.groupby(content).transform("min")) & whole.frame.notna().any(axis=1)).any():
        whole.frame = whole.frame[~is_copy].reset_index(drop=True)
        whole.notes.append(f"{is_copy.sum()} rows stand in two tables, and are taken once")


def _overlap(tables: Mapping[int, Table], time: list[str], labels: list[str], usual: str | None) -> bool:
    """Whether two tables hold a channel of one series at overlapping times."""
    frame = pd.concat({k: table.frame for k, table in tables.items()})
    attributes = next(iter(tables.values())).attributes
    whole = Table(frame.reset_index(drop=True), "", attributes=attributes, quiet=True)
    try:
        times = pd.Series(axis.read_time(whole, time, {}, usual, None).values, frame.index)
    except DataError:  # The time is read again later, with all options.
        return True
    series = frame[labels].astype(str).groupby(labels, dropna=False).ngroup() if labels else 0
    rows = pd.DataFrame({"time": times, "series": series, "table": frame.index.get_level_values(0)})
    for name in frame.columns.difference([*time, *labels]):
        spans = (
            rows[frame[name].notna()]
            .groupby(["series", "table"])
            .time.agg(["min", "max"])
            .sort_values(["series", "min"])
        )
        if cover_same_times(spans):
            return True
    return False

"""Stacked tables that share times: they continue each other, fill each other, or hold different quantities."""

import itertools

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.account import filled
from latentdyn.io.numbers import as_numbers
from latentdyn.io.shapes.stacking import CHOOSE
from latentdyn.io.table import Table, distinct

Array = np.ndarray
SEAM = 0.1  # the share of the shorter of two parts that they may have in common, if one continues the other
OTHER_LEVEL = 3  # in widths of the wider of two tables' ranges; no trend or season leaves such a gap between them


def cover_same_times(spans: pd.DataFrame) -> bool:
    """Whether two parts of a series run side by side, and do not just share a few rows where one continues the other.

    `spans` has each part's `min` and `max` time. It is indexed by `series`, and sorted by that and by `min`.
    """
    before = spans.groupby("series").shift()
    shared = np.minimum(before["max"], spans["max"]) - spans["min"]
    shorter = np.minimum(before["max"] - before["min"], spans["max"] - spans["min"])
    return bool(((shared >= SEAM * shorter) & (before["max"] > spans["min"])).any())


def reconcile(table: Table, origin: Array, time: Array, keys: list[str], labels: list[str], long: list[str]) -> Array:
    """Tell the tables' channels apart where they clash, and merge the rows that share a time.

    Args:
        origin: The number of each row's table, (rows,), like its `time`.
        keys: The columns of time.
        labels: The columns that are known to name series.
        long: In a long table, the columns of channels and of values.

    Returns:
        The numbers of the rows that remain.
    """
    named = [name for name in table.frame if roles.names_series(name) or roles.names_channel(name)]
    labels = list(dict.fromkeys([*labels, *named, *long[:1]]))
    channels = long[1:] or [name for name in table.frame if name not in (*keys, *labels)]
    numbers = np.unique(origin)
    titles = {number: table.titles[number] for number in numbers}
    rows = _keyed_rows(table, origin, time, labels)
    title = pd.Series(origin).map(titles)
    within_titles = rows.assign(series=rows.groupby(["series", title]).ngroup())
    lack_titles = _clash(table.frame[channels], within_titles, spare_copies=True)
    if lack_titles or _clash(table.frame[channels], rows.assign(table=title), spare_copies=False):
        titles = _numbered(titles) if lack_titles else titles
        title = pd.Series(origin).map({k: own or f"table {k + 1}" for k, own in titles.items()})
        _entitle(table, title, channels, long)
        table.notes.append(f"{len(numbers)} tables cover the same times, so each channel has its table's title")
        rows = _keyed_rows(table, origin, time, labels)
    elif not cover_same_times(_spans(rows.assign(series=0))):
        _continue_each_other(table, origin, titles, [] if labels else channels)
    return _merge_rows(table, rows, keys)


def _keyed_rows(table: Table, origin: Array, time: Array, labels: list[str]) -> pd.DataFrame:
    """Each row's `table`, `series` and `time`; and its `moment`, which it shares with rows of other tables."""
    series = table.frame[labels].astype(str).groupby(labels, dropna=False).ngroup() if labels else 0
    rows = pd.DataFrame({"table": origin, "series": series, "time": time})
    repeat = rows.groupby(["table", "series", "time"], dropna=False).cumcount()
    moment = rows.groupby(["series", "time", repeat], dropna=False, sort=False).ngroup()
    return rows.assign(moment=np.where(rows.time.notna(), moment, -1 - np.arange(len(rows))))


def _spans(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(["series", "table"]).time.agg(["min", "max"]).sort_values(["series", "min"])


def _clash(channels: pd.DataFrame, rows: pd.DataFrame, spare_copies: bool) -> bool:
    """Whether two tables hold a channel of one series at overlapping times.

    With `spare_copies`, equal cells do not count: the parts of one plate each repeat its temperature.
    """
    is_read = channels.notna()
    in_several = is_read.groupby([rows.series, rows.table]).any().groupby("series").sum().max() > 1
    for name in channels.columns[in_several]:
        read = rows.assign(value=channels[name])[is_read[name]]
        read = read.drop_duplicates(["series", "moment", "value"], keep=False) if spare_copies else read
        if cover_same_times(_spans(read)):
            return True
    return False


def _numbered(titles: dict[int, str]) -> dict[int, str]:
    """The titles, with its table's number after each that comes twice."""
    every = list(titles.values())
    return {k: title if every.count(title) == 1 else f"{title} table {k + 1}".strip() for k, title in titles.items()}


def _entitle(table: Table, titles: pd.Series, channels: list[str], long: list[str]) -> None:
    """Put each row's title before the names of its channels."""
    frame = table.frame
    if long:
        table.frame = frame.assign(
            **{long[0]: (titles + " " + frame[long[0]].astype(str)).where(frame[long[0]].notna())}
        )
        return
    columns = {name: frame[name] for name in frame if name not in channels}
    for title, own in frame[channels].groupby(titles, sort=False):
        for name in own.columns[own.notna().any()]:
            new = distinct([*filter(f"{title} {name}".__eq__, columns), f"{title} {name}"])[-1]
            columns[new] = own[name].infer_objects().reindex(frame.index)
            table.titled[new] = (str(title), name)
            table.attributes[new] = dict(table.attributes.get(name, {}))
            for group in (group for group in (table.codes, table.numeric) if name in group):
                group.add(new)
    table.frame = pd.DataFrame(columns)


def _continue_each_other(table: Table, origin: Array, titles: dict[int, str], channels: list[str]) -> None:
    """Name the join. Refuse it for tables with titles of their own, if a channel has quite another level in each."""
    names = list(titles.values())
    table.origin = None
    for name in channels if len(set(names)) > 1 else ():
        if (values := as_numbers(table, name, report=False)) is None:
            continue
        for first, second in itertools.pairwise(titles):
            read = [values[(origin == number) & np.isfinite(values)] for number in (first, second)]
            if min(len(np.unique(own)) for own in read) < 3:
                continue
            apart = max(read[0].min() - read[1].max(), read[1].min() - read[0].max())
            if apart > OTHER_LEVEL * max(np.ptp(own) for own in read):
                raise DataError(
                    f"{name!r} lies near {np.median(read[0]):.4g} in {titles[first]!r} of {table.source}, and near "
                    f"{np.median(read[1]):.4g} in {titles[second]!r}, so they may not be one record; {CHOOSE}"
                )
    if set(names[1:]) - {"", names[0]}:
        table.lose(f"{len(names)} tables are joined end to end, although they have the titles {names[:4]}; {CHOOSE}")
    else:
        table.notes.append(f"{len(names)} tables are joined end to end")


def _merge_rows(table: Table, rows: pd.DataFrame, keys: list[str]) -> Array:
    """Make one row of those that share a moment and contradict each other in no cell. Gives the rows that remain."""
    frame = table.frame
    numbers = np.arange(len(rows))
    shared = frame[rows.moment.duplicated(keep=False)]
    by_moment = shared.drop(columns=keys).groupby(rows.moment)
    agree = rows.moment.map((by_moment.nunique() <= 1).all(axis=1)).eq(True).to_numpy()
    if not agree.any():
        return numbers
    first = np.where(agree, pd.Series(numbers).groupby(rows.moment).transform("min"), numbers)
    remaining = np.flatnonzero(first == numbers)
    table.frame = frame.groupby(first).first().reset_index(drop=True)
    copies = filled(frame) - filled(table.frame)
    table.leave_out(copies, f"{copies} cells repeat those of an earlier table at the same time, and are taken once")
    place = np.append(np.searchsorted(remaining, first), -1)
    table.moved = {
        name: [home._replace(rows=place[home.rows]) for home in homes] for name, homes in table.moved.items()
    }
    table.origin = None if table.origin is None else table.origin[remaining]
    return remaining

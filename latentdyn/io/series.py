"""Which column of a table tells its series apart: by its name, or by what it does to the times."""

import numpy as np
import pandas as pd

from latentdyn.io import roles
from latentdyn.io.numbers import as_numbers, is_text
from latentdyn.io.table import Table, spell_option

JUDGED_ROWS = 20_000
NAME_IT = f"if the rows are several series, name their column with {spell_option('series')}"


def by_name(table: Table, time_columns: list[str], taken: list[str]) -> list[str]:
    """A column named like an id; or else, where times repeat, the one column of text that tells the rows apart."""
    frame = table.frame
    free = [name for name in frame if name not in (*time_columns, *taken)]
    named = [name for name in free if roles.names_series(name) and _could_label(table, name)]
    for name in filter(roles.may_hold_readings, named.copy()):
        if as_numbers(table, name, report=False) is not None:
            times = frame[[*time_columns, *taken[:1]]].head(JUDGED_ROWS).dropna()
            if not times.duplicated().any() and not _restarts(times.iloc[:, 0], frame[name]):
                named.remove(name)
    chosen = [min(named, key=lambda name: (name != "series", -frame[name].nunique()))] if named[1:] else named
    if chosen == ["series"]:
        return chosen
    head = frame.iloc[:JUDGED_ROWS]

    def repeats(columns: list[str]) -> float:
        keyed = head[[*time_columns, *taken[:1], *columns]].dropna()
        return float(keyed.duplicated().mean()) if len(keyed) else 0.0

    if (before := repeats(chosen)) > 0.3 and not _fill_each_other(
        head.drop(columns=time_columns), [head[name] for name in time_columns]
    ):
        helpers = [name for name in free if name not in chosen and is_text(frame[name]) and _could_label(table, name)]
        helpers = [name for name in {*helpers, *named} if repeats([*chosen, name]) < before / 10]
        if helpers and len({head[name].nunique() for name in helpers}) == 1:
            return [*chosen, min(helpers, key=free.index)]
        if chosen:
            table.lose(f"many times repeat; {NAME_IT}")
    return chosen


def _fill_each_other(rows: pd.DataFrame, times: list[pd.Series]) -> bool:
    """Whether the rows of each time hold different channels, so that no reading repeats."""
    numbers = rows.select_dtypes("number")
    return not numbers.empty and numbers.notna().groupby(times).sum().max().max() <= 1


def _restarts(times: pd.Series, labels: pd.Series) -> bool:
    """Whether the labels come in one run each, of which one starts earlier than the one before it ended."""
    changes = (labels != labels.shift())[times.index].to_numpy()[1:]
    stamps = times.to_numpy() if not is_text(times) else times.astype(str).to_numpy()
    return bool(changes.sum() < labels.nunique() and (stamps[1:] < stamps[:-1])[changes].any())


def _could_label(table: Table, name: str) -> bool:
    """Labels repeat, and are text or whole numbers. A column called 'sensor' may well hold readings."""
    if name == "series":
        return True
    column = table.frame.iloc[:JUDGED_ROWS].dropna(thresh=2)[name].dropna()  # a footer is no label
    if not len(column) or column.nunique() > max(0.7 * len(column), 1):
        return False
    numbers = pd.to_numeric(
        pd.Series(column.unique().astype(object)).astype(str).str.replace(",", "."), errors="coerce"
    )
    if numbers.isna().mean() > 0.5:
        return True
    runs, distinct = (column != column.shift()).sum(), column.nunique()
    return not (numbers.dropna() % 1).any() and (
        roles.names_id(name) or runs == distinct or distinct <= len(column) / 10
    )


def by_effect(table: Table, free: list[str], times: np.ndarray, channel: list[str]) -> list[str]:
    """The column that parts the rows into records of their own, if there is one; of several, the one with the fewest.

    `channel` is the column that names the channels of a long table.
    """
    if times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    head = table.frame.head(JUDGED_ROWS)
    rows = pd.DataFrame({"time": times[:JUDGED_ROWS]}, head.index)
    if channel:
        rows = rows[head[channel[0]] == head[channel[0]].mode().iloc[0]]
    found = [
        name
        for name in free
        if (is_text(head[name]) or len(free) > 1 or channel)
        and head[name].notna().mean() > 0.98
        and 1 < head[name].nunique() <= len(rows) / 3
        and _could_label(table, name)
        and not roles.are_calendar_words(head[name])
        and _parts_records(rows.assign(label=head[name]).dropna(), as_numbers(table, name, report=False) is None)
    ]
    if (
        not found
        and rows.time.dropna().duplicated().mean() > 0.3
        and not _fill_each_other(head.loc[rows.index, free], [rows.time])
    ):
        table.lose(f"many times repeat; {NAME_IT}")
    return sorted(found, key=lambda name: head[name].nunique())[:1]


def _parts_records(rows: pd.DataFrame, is_word: bool) -> bool:
    """Whether the labels come in blocks that each start anew or after a pause, or each keep a beat of their own."""
    steps, changes = rows.time.diff()[1:], (rows.label != rows.label.shift())[1:]
    own = rows.sort_values("time").groupby("label", sort=False, observed=True).time.diff().dropna()
    if len(own) < 4 or (own == 0).mean() > 0.01 * is_word:
        return False
    if changes.sum() < rows.label.nunique():
        direction = np.sign(steps[~changes].median())
        restarts = (direction * steps[changes] <= 0).any() and (direction * steps[~changes] >= 0).mean() > 0.98
        return bool(restarts or (is_word and changes.sum() > 1 and steps[changes].abs().median() > 5 * own.median()))
    pooled = rows.time.sort_values().diff().dropna()
    keeps_beat = (np.abs(own / own.median() - 1) < 0.15).mean() > 0.8
    if (pooled == 0).mean() > 0.05:
        return bool(is_word or keeps_beat)
    has_one_beat = (np.abs(pooled / pooled.median() - 1) < 0.15).mean() > 0.7
    return bool(keeps_beat and changes.mean() > 0.8 and not has_one_beat)

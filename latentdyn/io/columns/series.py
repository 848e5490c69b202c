"""Which column of a table tells its series apart. Its values decide that; its name only lowers the bar."""

from typing import NoReturn

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.numbers import as_numbers, is_text
from latentdyn.io.table import ONE_SERIES, Table, spell_option

SERIES_ROWS = 20_000  # from which a column is judged as the name of the series
NAME_THE_SERIES = f"if the rows are several series, name their column with {spell_option('series')}"
MANY_REPEATS = 0.3  # the share of the rows that repeat a time, above which they are likely to be several series
LONG_PAUSE = 5  # in usual gaps between rows


def by_name(table: Table, free: list[str], time_columns: list[str], channel: list[str]) -> list[str]:
    """A column that is named like an id and holds labels; and where times still repeat, the one that parts those.

    Numbers under a name that readings have too, such as "well", must part some rows that share a time; `by_effect`
    judges the others. In a long table, whose `channel` column is given, they cannot be readings.
    """
    frame = table.frame
    head = table.frame.iloc[:SERIES_ROWS]
    named = [name for name in free if roles.names_series(name) and _could_label(table, name)]
    if "series" in named:
        return ["series"]
    times = [head[name] for name in time_columns]

    def repeats(columns: list[str]) -> float:
        keyed = head[[*time_columns, *channel, *columns]]
        keyed = (keyed if table.origin is None else keyed.set_index(table.origin[:SERIES_ROWS]).reset_index()).dropna()
        return float(keyed.duplicated().mean()) if len(keyed) else 0.0

    def is_state(name: str) -> bool:
        return _is_logged_at_changes(head[name], (head[time_columns] == head[time_columns].shift()).all(axis=1))

    def holds_labels(name: str) -> bool:
        if channel or (numbers := as_numbers(table, name, report=False)) is None:
            return True
        parts_repeats = repeats([]) > max(MANY_REPEATS, repeats([name])) and not is_state(name)
        return (roles.names_id(name) or parts_repeats) and not roles.wanders(numbers)

    chosen = sorted(filter(holds_labels, named), key=lambda name: -frame[name].nunique())[:1]
    if (before := repeats(chosen)) > MANY_REPEATS and not _fill_each_other(head.drop(columns=time_columns), times):
        texts = [name for name in free if is_text(frame[name]) and _could_label(table, name)]
        helpers = [name for name in {*texts, *named} - set(chosen) if repeats([*chosen, name]) < before / 10]
        helpers = [name for name in helpers if not is_state(name)]
        if helpers and len({head[name].nunique() for name in helpers}) == 1:
            return [*chosen, min(helpers, key=free.index)]
        if chosen:
            table.lose(f"many times repeat; {NAME_THE_SERIES}")
    return chosen


def by_effect(table: Table, free: list[str], times: np.ndarray, channel: list[str]) -> list[str]:
    """The column that parts the rows into records of their own, if there is one; of several, the one with the fewest.

    `channel` is the column that names the channels of a long table. A column that may or may not is refused.
    """
    head = table.frame.head(SERIES_ROWS)
    rows = _timed_rows(table, times)
    if channel:
        rows = rows[head[channel[0]] == head[channel[0]].mode().iloc[0]]
    candidates = [
        name
        for name in free
        if (free[1:] or channel or as_numbers(table, name, report=False) is None)
        and (roles.names_series(name) or _could_part(head[name], len(rows)) or _are_wells_in_turn(head[name]))
        and _could_label(table, name)
    ]
    verdicts = {name: _is_of_series(table, name, rows.assign(label=head[name]).dropna()) for name in candidates}
    found = sorted((name for name in candidates if verdicts[name]), key=lambda name: head[name].nunique())
    parting = [name for name in found if head[name].nunique() > 1]
    if parting:
        return [*filter(roles.names_series, parting), *parting][:1]
    for name in (name for name in candidates if verdicts[name] is None):
        _refuse(table, name)
    is_repeating = rows.time.dropna().duplicated().mean() > MANY_REPEATS
    if is_repeating and not _fill_each_other(head.loc[rows.index, free], [rows.time]):
        table.lose(f"many times repeat; {NAME_THE_SERIES}")
    return found[:1]


def with_numbered_parts(table: Table, chosen: list[str], free: list[str], times: np.ndarray) -> list[str]:
    """The `chosen` columns, with one of numbers that parts their series further, as "run" does those of a site."""
    named = [name for name in free if name not in chosen and roles.names_series(name)]
    numbered = [name for name in named if as_numbers(table, name, report=False) is not None]
    if chosen == ["series"] or not numbered:
        return chosen
    head = table.frame.head(SERIES_ROWS)
    series = head.groupby(chosen, observed=True, dropna=False).ngroup()
    rows = _timed_rows(table, times)[series == series.mode().iloc[0]]
    for name in (name for name in numbered if _could_label(table, name)):
        labelled = rows.assign(label=head[name]).dropna()
        if labelled.label.nunique() > 1 and _is_of_series(table, name, labelled):
            suffices = series.groupby(head[name], observed=True).nunique().max() == 1
            return [name] if suffices else [*chosen, name]
    return chosen


def _timed_rows(table: Table, times: np.ndarray) -> pd.DataFrame:
    """The first rows, with their `time` as a number."""
    if times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return pd.DataFrame({"time": times[:SERIES_ROWS]}, table.frame.index[:SERIES_ROWS])


def _refuse(table: Table, name: str) -> NoReturn:
    raise DataError(
        f"column {name!r} of {table.source} may tell series apart, or belong to one record; give "
        f"{spell_option('series')} {name!r} for the first, or {ONE_SERIES!r} for the second"
    )


def _could_part(column: pd.Series, rows: int) -> bool:
    """Whether a column of any name is full, has three rows or more to a label, and names no parts of the calendar."""
    is_coarse = column.notna().mean() > 0.98 and 1 < column.nunique() <= rows / 3
    return is_coarse and not roles.are_calendar_words(column)


def _could_label(table: Table, name: str) -> bool:
    """Labels repeat, and are text or whole numbers."""
    if name == "series":
        return True
    column = table.frame.iloc[:SERIES_ROWS].dropna(thresh=2)[name].dropna()  # a footer is no label
    if not len(column) or column.nunique() > max(0.7 * len(column), 1):
        return False
    numbers = pd.to_numeric(
        pd.Series(column.unique().astype(object)).astype(str).str.replace(",", "."), errors="coerce"
    )
    if numbers.isna().mean() > 0.5:
        return True
    runs = (column != column.shift()).sum()
    distinct = column.nunique()
    return not (numbers.dropna() % 1).any() and (
        roles.names_id(name) or runs == distinct or distinct <= len(column) / 10
    )


def _is_of_series(table: Table, name: str, rows: pd.DataFrame) -> bool | None:
    """Whether the column, which is the `label` beside the `time` of some `rows`, tells series apart; None if unsure."""
    numbers = as_numbers(table, name, report=False)
    if numbers is not None and roles.names_series(name):
        rows = rows.assign(label=numbers[rows.index]).dropna()
        return _are_numbered_series(rows, table.frame.loc[rows.index].drop(columns=name).select_dtypes("float"))
    if _are_wells_in_turn(rows.label):
        return True
    own_gaps = _gaps_within_labels(rows)
    if len(own_gaps) < 4 or (own_gaps == 0).mean() > (0.01 if numbers is None else 0):
        return False
    if not _come_in_blocks(rows.label):
        return _run_side_by_side(rows, is_word=numbers is None)
    if _start_anew(rows):  # A record that was sorted by a state starts anew too, but its times are evenly spaced.
        return None if _are_evenly_spaced(rows.time) else True
    pauses = rows.time.diff()[_changes(rows.label)].abs()
    return None if numbers is None and len(pauses) > 1 and pauses.median() > LONG_PAUSE * own_gaps.median() else False


def _are_numbered_series(rows: pd.DataFrame, readings: pd.DataFrame) -> bool | None:
    """As `_is_of_series`, for whole numbers under a name such as "well" or "run", beside columns of `readings`."""
    labels = rows.label
    if rows.empty or _is_logged_at_changes(labels, rows.time.diff() == 0):
        return False
    repeats = rows.time.duplicated().mean()
    own_repeats = rows.duplicated().mean()
    if (repeats > 0.05 and own_repeats < repeats / 10) or take_turns(labels):
        return True
    if _come_in_blocks(labels):
        is_counted = labels.iloc[0] in (0, 1) and (np.diff(labels.unique()) == 1).all()
        return True if labels.nunique() == 1 or is_counted or _start_anew(rows) else None
    if roles.wanders(rows.sort_values("time").label.to_numpy()):
        return False
    within = readings - readings.groupby(labels).transform("mean")
    sets_levels = (within.var() < 0.5 * readings.var()).any()
    spacings = np.diff(np.unique(labels))
    lie_on_no_scale = spacings.max() > 10 * spacings.min()
    are_mixed = labels.value_counts().min() >= 3 and _changes(labels).mean() > 0.4
    return True if are_mixed and (sets_levels or lie_on_no_scale) else None


def _are_wells_in_turn(column: pd.Series) -> bool:
    """Whether the labels are those of wells, and are read in a fixed order. Tariffs P1 and P2 hold for many rows."""
    labels = column.dropna()
    are_wells = is_text(labels) and len(labels) > 0 and all(roles.is_well(str(label)) for label in labels.unique())
    return are_wells and take_turns(labels)


def take_turns(labels: pd.Series) -> bool:
    """Whether the label changes in nearly every row, and each is nearly always followed by the same one."""
    pairs = pd.DataFrame({"label": labels, "next": labels.shift(-1)}).dropna().value_counts()
    return bool(_changes(labels).mean() > 0.8 and pairs.groupby("label").max().sum() > 0.9 * pairs.sum())


def _are_evenly_spaced(times: pd.Series) -> bool:
    return _is_even(times.sort_values().diff().dropna(), 0.7)


def _is_even(gaps: pd.Series, share: float) -> bool:
    """Whether more than this `share` of the gaps lie within 15% of their median."""
    return bool((np.abs(gaps - gaps.median()) < 0.15 * gaps.median()).mean() > share)


def _changes(labels: pd.Series) -> pd.Series:
    """Whether each row has another label than the one before it."""
    codes = pd.factorize(labels)[0]
    return pd.Series(np.diff(codes, prepend=codes[:1]) != 0, labels.index)


def _come_in_blocks(labels: pd.Series) -> bool:
    return bool(_changes(labels).sum() < labels.nunique())


def _gaps_within_labels(rows: pd.DataFrame) -> pd.Series:
    return rows.sort_values("time").groupby("label", sort=False, observed=True).time.diff().dropna()


def _start_anew(rows: pd.DataFrame) -> bool:
    """Whether time runs one way in each block of labels, and some block goes back over a tenth of the one before it.

    A setpoint that is logged twice at each step does not go back, and a clock that leaves summer time goes back little.
    """
    steps = rows.time.diff()
    changes = _changes(rows.label)
    within = steps[~changes].dropna()
    direction = np.sign(within.sum())
    spans = rows.groupby(changes.cumsum()).time.agg(np.ptp).to_numpy()
    goes_back = -direction * steps[changes].to_numpy() > spans[:-1] / 10
    return bool(goes_back.any() and (direction * within >= 0).mean() > 0.98)


def _run_side_by_side(rows: pd.DataFrame, is_word: bool) -> bool:
    """Whether labels that come back share their times, or take turns and are each read at even intervals."""
    if _is_logged_at_changes(rows.label, rows.time.diff() == 0):
        return False
    each_is_even = _is_even(_gaps_within_labels(rows), 0.8)
    if rows.time.duplicated().mean() > 0.05:
        return is_word or each_is_even
    return bool(each_is_even and _changes(rows.label).mean() > 0.8 and not _are_evenly_spaced(rows.time))


def _is_logged_at_changes(labels: pd.Series, same_time: pd.Series) -> bool:
    """Whether the labels are a state that is logged before and after each change, in two rows of the `same_time`."""
    changes = _changes(labels)
    is_pair = same_time & ~same_time.shift(fill_value=False) & ~same_time.shift(-1, fill_value=False)
    return bool((changes & is_pair).sum() > 0.8 * changes.sum())


def _fill_each_other(rows: pd.DataFrame, times: list[pd.Series]) -> bool:
    """Whether the rows of each time hold different channels, so that no reading repeats."""
    numbers = rows.select_dtypes("number")
    return not numbers.empty and numbers.notna().groupby(times).sum().max().max() <= 1

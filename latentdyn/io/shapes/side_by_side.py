"""Runs or sensors that stand side by side, each with a column of time of its own, as rows below each other."""

import itertools
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.table import Home, Table, distinct, unit_in_name
from latentdyn.io.times.finding import ELAPSED_UNIT, is_date, mostly, runs_one_way
from latentdyn.io.times.spelling import CLOCK_ONLY
from latentdyn.units import are_same

TOKEN = re.compile(r"[^\W\d_]+|\d+")
REPEAT = re.compile(r"\.\d+$")  # what a name gets if an earlier column has it too
AROUND_LABEL = " _-:#."


class _Group(NamedTuple):
    """The columns that share a time. `names` maps each to its name without the group's `label`."""

    label: str
    names: dict[str, str]


def stack(table: Table, declared_time: Any) -> None:
    """Put the groups below each other, if the table has any. They are series if they are runs or share a quantity."""
    times = _twin_times(table, declared_time)
    shared, spans = _spans(table, times) if times[1:] else ([], [])
    if not spans:
        return
    groups = _groups(table, times, spans)
    are_runs = all(roles.RUN.search(group.label) for group in groups)
    has_shared_time = any(_is_of_time(table, name) for name in shared)
    are_clocks = mostly(table.frame[times[0]], CLOCK_ONLY.fullmatch)  # Then the shared time may be their date.
    if has_shared_time and not (are_runs or are_clocks or declared_time):
        return
    if not _have_own_times(table, times, groups):
        return
    time = _shared_time(table, times, groups)
    of_time = {old for group in groups for old in group.names if old in times or _is_of_time(table, old)}
    quantities = [new for group in groups for old, new in group.names.items() if old not in of_time]
    are_series = are_runs or len(set(quantities)) < len(quantities)
    for group in () if are_series else groups:  # The labels of sensors stay in the names of their channels.
        group.names.update({old: old for old in group.names if old not in of_time})
    _rearrange(table, groups, shared, are_series)
    if are_series and ELAPSED_UNIT.search(time):  # Runs may have dates too, but they share their elapsed time.
        table.hints["time"] = time
    table.aliases = dict.fromkeys(times, time)
    kind = "series" if are_series else "sensors"
    table.notes.append(f"{len(groups)} {kind} stand side by side, each with a time of its own")


def _is_of_time(table: Table, name: str) -> bool:
    return roles.names_time(REPEAT.sub("", name)) or is_date(table.frame[name])


def _twin_times(table: Table, declared: Any) -> list[str]:
    """The columns called as the first time is, but for a label. Of those called alike, one must be in order."""
    named = table.find(declared) if isinstance(declared, str) else None
    named = named or (table.find(declared[0]) if isinstance(declared, list) and len(declared) == 1 else None)
    candidates = [name for name in table.frame if roles.names_time(REPEAT.sub("", name))]
    if named and named not in candidates:  # It may be numbered as all columns are, like "column 1".
        alike = [name for name in table.frame if _letters(name) == _letters(named)]
        candidates = alike if all(runs_one_way(table.frame[name]) for name in alike) else []
    if len(candidates) < 2:
        return []
    in_order = {_letters(name) for name in candidates if is_date(table.frame[name]) or runs_one_way(table.frame[name])}
    candidates = [name for name in candidates if _letters(name) in in_order]
    # Where each run has a date and an elapsed time, the elapsed one is that which they share.
    first = named or next((name for name in candidates if not is_date(table.frame[name])), next(iter(candidates), ""))
    return [name for name in candidates if _time_words(name) == _time_words(first) and _is_one_kind(table, name, first)]


def _letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name)


def _time_words(name: str) -> set[str]:
    return {word.lower() for word in TOKEN.findall(name)} & (roles.TIME | roles.TIME_UNITS | {"t"})


def _is_one_kind(table: Table, name: str, other: str) -> bool:
    return is_date(table.frame[name]) == is_date(table.frame[other])


def _spans(table: Table, times: list[str]) -> tuple[list[str], list[list[str]]]:
    """The columns that all groups share, such as an id; and those of each group, or none if one lacks a reading.

    A group starts at its time, or as many columns before it as bear the same names before each time.
    """
    columns = list(table.frame)
    places = [columns.index(name) for name in times]
    lead = 0
    while lead < places[0] and lead + 1 < min(np.diff(places)):
        if not _are_alike(columns[places[0] - lead - 1], columns[places[1] - lead - 1], times[0], times[1]):
            break
        lead += 1
    edges = [*(place - lead for place in places), len(columns)]
    spans = [columns[start:stop] for start, stop in itertools.pairwise(edges)]
    if not all(any(not _is_of_time(table, name) and name not in times for name in span) for span in spans):
        return [], []
    return columns[: edges[0]], spans


def _are_alike(name: str, other: str, time: str, other_time: str) -> bool:
    """Whether two names differ only as those of their times do."""
    return _tokens(name) - _tokens(time) == _tokens(other) - _tokens(other_time)


def _tokens(name: str) -> set[str]:
    return set(TOKEN.findall(REPEAT.sub("", name)))


def _groups(table: Table, times: list[str], spans: list[list[str]]) -> list[_Group]:
    """Each group's label is a run's name in that of its time, or else what sets that name apart from the others."""
    bare = [REPEAT.sub("", name) for name in times]
    common = set.intersection(*map(_tokens, bare))
    groups = []
    for name, span in zip(bare, spans):
        own = [token for token in TOKEN.finditer(name) if token[0] not in common]
        run = roles.RUN.search(name)
        edges = [edge for match in (*own, *filter(None, [run])) for edge in match.span()]
        label = name[min(edges) : max(edges)] if edges else ""
        unnamed = "value" if run else label  # for a column that is called by the label alone
        names = [_without(REPEAT.sub("", column), label) or unnamed for column in span]
        heading = next((table.headings[column] for column in span if column in table.headings), "")
        groups.append(_Group(label or heading, dict(zip(span, distinct(names)))))
    return groups


def _without(name: str, label: str) -> str:
    """The name without the last place where the label stands as whole words or digits."""
    if not label:
        return name
    before, after = (r"\d" if end.isdigit() else r"[^\W\d_]" for end in (label[0], label[-1]))
    shorter = re.sub(rf"^(.*)(?<!{before}){re.escape(label)}(?!{after})", r"\1", name)
    return re.sub(r"\(\)|\[\]|(?<= ) +", "", shorter).strip(AROUND_LABEL) if shorter != name else name


def _have_own_times(table: Table, times: list[str], groups: list[_Group]) -> bool:
    """Whether each time belongs to the readings beside it, and is not a second clock or an hour meter."""
    if len({re.sub(r"\d+", "0", REPEAT.sub("", name)) for name in times}) == 1:
        return True
    if len({frozenset(new for old, new in names.items() if old not in times) for _, names in groups}) == 1:
        return True
    if all(any(_without(old, label) != old for old in names if old not in times) for label, names in groups):
        return True
    has_first_time = table.frame[times[0]].notna()
    later = [table.frame[[name for name in group.names if name not in times]].notna().any(axis=1) for group in groups]
    is_blank_alike = all((read <= table.frame[time].notna()).all() for read, time in zip(later, times))
    return is_blank_alike and any((read & ~has_first_time).sum() > 1 for read in later)


def _shared_time(table: Table, times: list[str], groups: list[_Group]) -> str:
    """The one name that the times get in all `groups`."""
    units = [
        table.unit(name) or unit_in_name(group.names[name]) or _bracketed(name) for name, group in zip(times, groups)
    ]
    if not all(are_same(unit, units[0]) for unit in units):
        raise DataError(f"the times {times[:6]} of {table.source} are in different units; convert them to one")
    time = groups[0].names[times[0]]
    time = time if time != "value" else "time"
    for name, group in zip(times, groups):
        group.names[name] = time
    return time


def _bracketed(name: str) -> str:
    return "".join(re.findall(r"[(\[](.*?)[)\]]", name)[:1])


def _rearrange(table: Table, groups: list[_Group], shared: list[str], are_series: bool) -> None:
    """Give the table the filled rows of each group in turn. Labels among the `shared` columns go with every group."""
    labels = [name for name in shared if table.frame[name].dtype.kind not in "iuf" or roles.names_series(name)]
    run = distinct([*table.frame, "run"])[-1]
    run_names = distinct([group.label or number for number, group in enumerate(groups, 1)])
    parts = []
    attributes = {name: table.attributes[name] for name in shared if name in table.attributes}
    count = 0
    for number, group in enumerate(groups):
        names = {name: name for name in (labels if number else shared)} | group.names
        is_used = table.frame[list(group.names if number else names)].notna().any(axis=1).to_numpy()
        part = table.frame.loc[is_used, list(names)].rename(columns=names)
        parts.append(part.assign(**{run: run_names[number]}) if are_series else part)
        rows = np.where(is_used, count + np.cumsum(is_used) - 1, -1)
        count += len(part)
        for old, new in group.names.items():
            table.moved.setdefault(new, []).append(Home(old, rows))
            own = table.attributes.get(old, {})
            if not are_same(str(attributes.setdefault(new, own).get("units", "")), table.unit(old)):
                raise DataError(f"{new!r} has different units in the runs of {table.source}; convert them to one")
    table.reshape(pd.concat([part for part in parts if len(part)], ignore_index=True))
    table.attributes = attributes
    if are_series:
        table.hints["series"] = [*filter(roles.names_series, labels), run]
    else:
        table.origin = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        table.titles = [""] * len(parts)

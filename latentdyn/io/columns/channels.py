"""Which of a table's candidates are its channels, and the variables that they make."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.account import filled
from latentdyn.io.columns import bookkeeping, keys
from latentdyn.io.columns.candidates import Candidates
from latentdyn.io.columns.markers import missing_for, without_missing
from latentdyn.io.numbers import as_numbers
from latentdyn.io.table import Table, listed, spell_option, unit_in_name

Array = np.ndarray
RESERVED = ("series", "time", "obs")


def choose(table: Table, row_keys: keys.Keys, columns: Candidates, settings: Mapping[str, Any], missing: Any) -> None:
    """Leave only channels among the `numbers` of the columns. `missing` is what the user declared for this table."""
    _keep_conditions(table, row_keys, columns)
    _add_events(table, columns, settings.get("events"))
    _keep_channels(table, row_keys, columns, settings.get("missing"))
    _check_channels(table, columns, missing)


def _keep_conditions(table: Table, row_keys: keys.Keys, columns: Candidates) -> None:
    """Numbers that tell series apart may be their conditions, such as each run's temperature. They stay at hand."""
    for name in row_keys.series_columns:
        if not roles.names_series(name) and (values := as_numbers(table, name, report=False)) is not None:
            columns.aside[name] = values[columns.rows]


def _keep_channels(table: Table, row_keys: keys.Keys, columns: Candidates, missing: Any) -> None:
    """Set counters, ids and the like aside, and blank the missing values of the rest."""
    in_file_order = slice(None) if (columns.rows[1:] > columns.rows[:-1]).all() else np.argsort(columns.rows)
    rows = keys.as_index(columns.rows[in_file_order], len(table.frame))
    time = row_keys.times.values[rows]
    series = row_keys.series[rows]
    bare_names = [table.untitled(name) for name in columns.numbers]
    for place, (name, values) in enumerate(list(columns.numbers.items())):
        others = bare_names[:place] + bare_names[place + 1 :]
        is_first = table.from_file and name == table.frame.columns[0]
        candidate = bookkeeping.NumericColumn(bare_names[place], values[in_file_order], time, series, others, is_first)
        if reason := "a code" if name in table.codes else bookkeeping.why_not_a_channel(candidate):
            table.notes.append(f"{name!r} is {reason}, not a channel; it can still be given a role")
            columns.aside[name] = columns.numbers.pop(name)
            table.account.beside += filled(values)
    columns.numbers.update(without_missing(table, columns.numbers, missing))


def _add_events(table: Table, columns: Candidates, events: Any) -> None:
    """A column of text names the kind of each event. In a bare list of times, every row is an event."""
    for name in listed(events):
        if name in table.frame and name not in columns.numbers and as_numbers(table, name, report=False) is None:
            codes, kinds = keys.labels(table, [name])
            for code, kind in enumerate(map(str, kinds)):
                columns.numbers[kind] = np.where(codes[columns.rows] == code, 1.0, np.nan)
                table.attributes[kind] = {"events": name}
            table.account.blank += filled(table.frame[name][codes < 0])
        elif name not in columns.numbers and len(listed(events)) == 1:
            columns.numbers[name] = np.ones(len(columns.rows))
            table.account.due += len(columns.rows)


def _check_channels(table: Table, columns: Candidates, missing: Any) -> None:
    if not columns.numbers:
        raise DataError(
            f"{table.source} has no numeric channel beside its times; check the separator and the decimal mark, "
            f"or if each row is an event, name it with {spell_option('events')}{table.header_hint}"
        )
    if isinstance(missing, Mapping) and (unknown := set(missing) - {"*", *columns.numbers}):
        table.lose(f"{spell_option('missing')} names {sorted(unknown)}, but the channels are {list(columns.numbers)}")


def variables(table: Table, arrays: Mapping[str, Array]) -> dict[Any, Any]:
    """The `arrays` as variables along `obs`, with their units."""
    made = {}
    for name, values in arrays.items():
        attributes = ({"units": unit} if (unit := unit_in_name(name)) else {}) | table.attributes.get(name, {})
        if name in RESERVED:
            table.notes.append(f"{name!r} is renamed '{name}_'")
        made[f"{name}_" if name in RESERVED else name] = ("obs", values, attributes)
    return made


def columns_as_given(table: Table, names: Sequence[str], settings: Mapping[str, Any]) -> dict[Any, Any]:
    """Those of the named columns that the table has, as variables along `obs`: numbers, or else text."""
    numbers = {}
    texts = {}
    for name in (name for name in names if name in table.frame):
        values = as_numbers(table, name, missing_for(settings.get("missing"), name))
        if values is None:
            texts[name] = table.frame[name].astype(object).fillna("").astype(str).str.strip().to_numpy(object)
        else:
            numbers[name] = values
    return variables(table, without_missing(table, numbers, settings.get("missing")) | texts)

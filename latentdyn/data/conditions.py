"""The covariates, inputs and doses that a table of wanted times states, joined with those of the data."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from latentdyn.data import ragged
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.errors import DataError

Array = np.ndarray
KEYS = ["series", "time"]
SAME_VALUE = 1e-6  # relative; a value that was written out or held in float32 is still the same one


def with_covariates(records: Records, stated: Records, names: Sequence[str]) -> Records:
    """The records with the `stated` covariates of the series that lack them. Both number their series alike.

    The readings of a series were made under its own covariates, so it cannot be asked about under others.
    """
    columns = dict(records.columns)
    attributes = dict(records.attributes)
    for name in (name for name in names if name in stated.columns):
        asked = stated.first_values(name)
        known = records.first_values(name) if name in columns else asked
        values = known.where(known.notna(), asked).to_numpy()
        if (differs := _differ(stated.column(name), values[stated.series])).any():
            row = differs.argmax()
            series = stated.series[differs.argmax()]
            raise DataError(
                f"the table of times gives {name!r} as {stated.column(name)[row]} for series "
                f"{str(records.names[series])!r}, which has {values[series]}; to ask about another condition, add a "
                f"new series with that {name!r} to {records.source}, with its channels left empty"
            )
        columns[name] = values[records.series]
        attributes.setdefault(name, stated.attributes[name])
    return dataclasses.replace(records, columns=columns, attributes=attributes)


def with_drive(records: Records, stated: Records, names: Sequence[str], roles: Roles) -> Records:
    """The records with a row for each `stated` input or dose that they lack. One that contradicts them is refused."""
    for name in (name for name in names if name in stated.columns):
        asked = _values(stated, name).drop_duplicates()
        known = _values(records, name) if name in records.columns else asked[:0]
        pairs = asked.merge(known, "left", KEYS, suffixes=("", "_known"))
        pairs["agrees"] = ~_differ(pairs.value.to_numpy(), pairs.value_known.to_numpy())
        if not (agrees := pairs.groupby([*KEYS, "value"]).agrees.any()).all():
            series, time, value = agrees.idxmin()
            raise DataError(
                f"the table of times gives {name!r} as {value:g} for series {str(records.names[series])!r} at "
                f"{records.spell_time(time)}, and {records.source} has another value there; change it in the data"
            )
        new = pairs[pairs.value_known.isna() & ((pairs.value != 0) | (name not in roles.impulses))]
        if len(new):
            _check_rows_mean_nothing(records, name, new, roles)
            records = _with_values(records, name, new)
    return records


def _values(records: Records, name: str) -> pd.DataFrame:
    return pd.DataFrame({"series": records.series, "time": records.time, "value": records.numbers(name)}).dropna()


def _differ(stated: Array, known: Array) -> Array:
    """Where both have a value, and not the same one."""
    both = pd.notna(stated) & pd.notna(known) & (stated.astype(object) != "")
    numbers = [pd.to_numeric(values.astype(object), errors="coerce").astype(float) for values in (stated, known)]
    return (
        both & (stated.astype(str) != known.astype(str)) & ~np.isclose(numbers[0], numbers[1], rtol=SAME_VALUE, atol=0)
    )


def _check_rows_mean_nothing(records: Records, name: str, new: pd.DataFrame, roles: Roles) -> None:
    """Refuse `new` values of a column where a row would say more than that value."""
    first = records.time[records.offsets[new.series]]
    last = records.time[records.offsets[new.series + 1] - 1]
    effects = {
        "move the start of its series": roles.starts is not None and (new.time < first).any(),
        "cut the period of an increment": roles.increments and _are_new_rows(records, new[new.time < last]),
        "count as time without events": roles.events and ((new.time < first) | (new.time > last)).any(),
    }
    for effect in (effect for effect, applies in effects.items() if applies):
        raise DataError(
            f"the table of times gives {name!r} where {records.source} has no row, and a row there would {effect}; "
            "add it to the data if that is meant, or drop the column from the table of times"
        )


def _are_new_rows(records: Records, rows: pd.DataFrame) -> bool:
    """Whether any of the `rows` has a series and a time that the records lack."""
    known = pd.MultiIndex.from_arrays([records.series, records.time])
    return not pd.MultiIndex.from_frame(rows[KEYS]).isin(known).all()


def _with_values(records: Records, name: str, new: pd.DataFrame) -> Records:
    """The records with a row for each of the `new` values of a column."""
    series = np.append(records.series, new.series)
    time = np.append(records.time, new.time)
    order = np.lexsort((time, series))
    every_row = range(len(time))
    columns = {other: pd.Series(values).reindex(every_row).to_numpy() for other, values in records.columns.items()}
    earlier = records.numbers(name) if name in records.columns else np.full(len(records.time), np.nan)
    columns[name] = np.append(earlier, new.value)
    return dataclasses.replace(
        records,
        offsets=ragged.offsets_of(series, len(records.names)),
        time=time[order],
        order=np.append(records.order, np.arange(len(records.time), len(time)))[order],
        columns={other: values[order] for other, values in columns.items()},
        attributes={name: {}, **records.attributes},
    )

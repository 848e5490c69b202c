"""`Records`: any accepted data, sorted by series and time, still in the user's units."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn import units
from latentdyn.data import ragged
from latentdyn.data.clock import Clock
from latentdyn.errors import DataError
from latentdyn.io.limits import limits_of
from latentdyn.io.times.spelling import check_kept_apart
from latentdyn.io.times.zones import ENDS, TICK, ZONE


@dataclass(frozen=True)
class Records:
    """`order` maps each row back to its place in the Dataset it came from."""

    names: pd.Index
    offsets: np.ndarray
    time: np.ndarray
    order: np.ndarray
    columns: Mapping[str, np.ndarray]
    attributes: Mapping[str, dict[str, Any]]
    channels: tuple[str, ...]
    clock: Clock
    source: str = "the data"

    @classmethod
    def of(cls, data: xr.Dataset) -> "Records":
        """From the form that `read` returns. Coordinates along `obs` are columns, but not channels."""
        source = str(data.attrs.get("source", "the data"))
        if not data.sizes["obs"]:
            raise DataError(f"{source} has no rows")
        stated = data.time.attrs
        dated = data.time.dtype.kind == "M"
        tick = float(stated.get(TICK, 0)) or None
        unit = None if dated else units.unit_of(stated) or None
        clock = Clock(dated, stated.get(ZONE), tick, ENDS in stated, unit)
        if pd.isna(data.time.values).any():
            raise DataError(f"{source} has rows without a time; remove them")
        time = Clock(dated).numbers(data.time.values)
        check_kept_apart(data.time.values, time, f"the time of {source}")
        series, names = pd.factorize(data.series.values, use_na_sentinel=False)
        step = np.diff(series)
        in_order = (step >= 0).all() and (np.diff(time)[step == 0] >= 0).all()
        order = np.arange(len(time)) if in_order else np.lexsort((time, series))
        rows = slice(None) if in_order else order
        along = {str(k): v for k, v in data.variables.items() if v.dims == ("obs",) and k not in ("series", "time")}
        return cls(
            pd.Index(names),
            ragged.offsets_of(series, len(names)),
            time[rows],
            order,
            {name: variable.values[rows] for name, variable in along.items()},
            {name: dict(variable.attrs) for name, variable in along.items()},
            tuple(str(k) for k, v in data.data_vars.items() if str(k) in along and v.dtype.kind in "biuf"),
            clock,
            source,
        )

    @cached_property
    def series(self) -> np.ndarray:
        return ragged.owners(self.offsets)

    def column(self, name: str) -> np.ndarray:
        if name not in self.columns:
            raise DataError(
                f"{self.source} has no column {name!r}; it has {list(self.columns)}. Check the spelling, "
                "or add the column, left empty, if it was never read"
            )
        return self.columns[name]

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats, NaN where unread."""
        column = self.column(name)
        try:
            values = np.asarray(column, float)
        except (TypeError, ValueError) as error:
            raise DataError(f"column {name!r} of {self.source} holds text; only static columns may") from error
        self.refuse(np.isinf(values), name, "an infinite value; replace it by NaN or remove the row")
        return values

    def refuse(self, wrong: np.ndarray, name: str, complaint: str) -> None:
        """Raise an error that points at the first `wrong` row, if there is one."""
        if wrong.any():
            row = int(wrong.argmax())
            place = f"series {str(self.names[self.series[row]])!r} at {self.spell_time(self.time[row])}"
            raise DataError(f"column {name!r} of {self.source}, {place}, has {complaint}")

    def spell_time(self, time: float) -> str:
        stamp = self.clock.stamps(np.array([time]))[0]
        return str(pd.Timestamp(stamp)) if self.clock.calendar else f"{stamp:.12g}"

    def first_values(self, name: str) -> pd.Series:
        """Each series' first value in a column, indexed by series number."""
        column = pd.Series(self.column(name))
        return column.where(column != "").groupby(self.series).first().reindex(range(len(self.names)))

    def is_constant(self, name: str) -> bool:
        """Whether there are several series, and a column has at most one value in each."""
        return len(self.names) > 1 and pd.Series(self.column(name)).groupby(self.series).nunique().max() <= 1

    def without(self, names: Sequence[str], rows: np.ndarray) -> "Records":
        """With the readings of some columns, and their limits, taken out where the mask `rows` is True."""
        names = [*names, *(limit for name in names for limit in limits_of(name, self.attributes).values())]
        blanked = {name: np.where(rows, np.nan, self.numbers(name)) for name in names}
        return dataclasses.replace(self, columns={**self.columns, **blanked})

    def held(self, inputs: Sequence[str], static: Sequence[str]) -> "Records":
        """With the inputs and the covariates written out in every row, so that any run of rows can stand alone."""
        carried = {name: pd.Series(self.numbers(name)).groupby(self.series).ffill() for name in inputs}
        columns = {name: values.groupby(self.series).bfill().to_numpy() for name, values in carried.items()}
        columns |= {name: self.first_values(name).to_numpy()[self.series] for name in static}
        return dataclasses.replace(self, columns={**self.columns, **columns})

    def take(self, rows: np.ndarray, series: np.ndarray | None = None) -> "Records":
        """Some rows, in order. `series` numbers them anew; by default series without rows are dropped."""
        if series is None:
            kept, series = np.unique(self.series[rows], return_inverse=True)
            names = self.names[kept]
        else:
            names = pd.RangeIndex(series.max() + 1)
        columns = {name: column[rows] for name, column in self.columns.items()}
        offsets = ragged.offsets_of(series, len(names))
        return dataclasses.replace(
            self, names=names, offsets=offsets, time=self.time[rows], order=self.order[rows], columns=columns
        )

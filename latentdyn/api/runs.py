"""`Runs`: some series of the user's data, with their conditions, their readings and the fitted paths through them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.api import queries, residuals
from latentdyn.api.inquiry import Inquiry
from latentdyn.data.network import given_name
from latentdyn.data.records import Records
from latentdyn.errors import DataError

Array = np.ndarray
BAND_QUANTILES = np.array([0.05, 0.5, 0.95])  # of the fitted band and its middle
POINTS_PER_ROW = 4  # of a curve, between the `fewest` points and ten times as many
AFTER_JUMP = 1e-6  # the share of a run after a dose or a step at which the curve has another point


class Path(NamedTuple):
    """The `states` (points, states) of a run, and the places (doses,) of the points from which a dose makes it jump."""

    states: Array
    jumps: Array


@dataclass(frozen=True, eq=False)
class Runs:
    """The series of an `inquiry`, which were chosen among `available` ones.

    Each table has the columns `run`, which numbers those series, and `time`, as their clock counts it.
    """

    inquiry: Inquiry
    chosen: Array
    available: int

    @classmethod
    def of(cls, inquiry: Inquiry, series: Any, most: int) -> "Runs":
        """The `series` that the user names, or else the first `most` of them."""
        records = inquiry.source.records
        names = records.names.astype(str)
        wanted = names[:most] if series is None else pd.Index(series_names(series)).unique()
        if len(unknown := wanted.difference(names)) or not len(wanted):
            raise DataError(f"series= must name some of {list(names[:5])} and so on, got {list(unknown[:5])}")
        if not inquiry.model.schema.network:  # Each series is answered from its own rows, so the others are not needed.
            own = records.take(np.flatnonzero(names.isin(wanted)[records.series]))
            inquiry = dataclasses.replace(inquiry, source=inquiry.source._replace(records=own))
        return cls(inquiry, inquiry.source.records.names.astype(str).get_indexer(wanted), len(names))

    @property
    def records(self) -> Records:
        """Their rows, in the fitted units."""
        return self.inquiry.source.records

    def name(self, run: int) -> str:
        """That of a run."""
        return str(self.records.names[run])

    @property
    def channels(self) -> list[str]:
        """The modelled columns that hold readings."""
        schema = self.inquiry.model.schema
        return [name for name in schema.columns if name not in schema.roles.events]

    def is_dose(self, name: str) -> bool:
        """Whether a column holds impulses."""
        schema = self.inquiry.model.schema
        return any(given_name(dose, schema.network) == name for dose in schema.roles.impulses)

    def turn(self, channel: str) -> float:
        """The length after which a channel wraps round; infinite unless it is an angle."""
        schema = self.inquiry.model.schema
        own = (reading for reading in schema.readings if given_name(reading.name, schema.network) == channel)
        return getattr(next(own), "turn", np.inf)

    def given(self, name: str) -> pd.DataFrame:
        """The `value`s of an input or a dose."""
        table = pd.DataFrame(
            {"run": self.records.series, "time": self.records.time, "value": self.records.numbers(name)}
        )
        return table[
            table.run.isin(self.chosen) & table.value.notna() & ((table.value != 0) | (not self.is_dose(name)))
        ]

    @cached_property
    def changing_inputs(self) -> list[str]:
        """The doses, and the inputs that change within a run."""
        driving = {name: self.given(name) for name in queries.driving_columns(self.inquiry.model.schema)}
        return [
            name
            for name, table in driving.items()
            if len(table) and (self.is_dose(name) or table.groupby("run").value.nunique().max() > 1)
        ]

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """By run: the inputs that are constant within each run, the covariates, and the columns that starts read."""
        schema = self.inquiry.model.schema
        inputs = [name for name in queries.driving_columns(schema) if not self.is_dose(name)]
        starts = [name for name in schema.roles.starts or () if name not in schema.roles.targets]
        names = [name for name in [*inputs, *schema.roles.static, *starts] if name not in self.changing_inputs]
        by_run = pd.DataFrame({name: self.records.first_values(name) for name in names}, range(len(self.records.names)))
        return by_run.loc[self.chosen]

    @cached_property
    def _cells(self) -> dict[str, dict[str, Array]]:
        """By column of `readings` and by channel, the values in all rows."""
        inquiry = self.inquiry
        by_target = residuals.by_row(self.inquiry)
        cells: dict[str, dict[str, Array]] = {"value": {}, "error": {}, "censoring": {}, "residual": by_target}
        for name in by_target:
            column = inquiry.model.schema.column(inquiry.records, name)
            zeros = np.zeros(len(inquiry.records.time))
            cells["value"][name] = column.values if column.exposures is None else column.values / column.exposures
            cells["error"][name] = zeros if column.errors is None else column.errors
            cells["censoring"][name] = zeros if column.censoring is None else column.censoring
        return {part: inquiry.along_sorted_rows(by_name) for part, by_name in cells.items()}

    def readings(self, channel: str) -> pd.DataFrame:
        """A channel's readings: `value`, which for counts is per unit of exposure, `error`, `censoring`, `residual`."""
        columns = {part: by_channel[channel] for part, by_channel in self._cells.items()}
        table = pd.DataFrame({"run": self.records.series, "time": self.records.time, **columns})
        return table[table.run.isin(self.chosen) & table.value.notna()]

    def _grid(self, fewest: int, last_rows: int | None = None) -> pd.DataFrame:
        """Times at which a curve through each run is smooth, up to its last reading and over its `last_rows`."""
        inquiry = self.inquiry
        records = self.records
        parts = []
        schema = inquiry.model.schema
        ends = inquiry.starts()
        begins = np.broadcast_to(schema.inputs_start(inquiry.records), len(ends))
        for run in self.chosen:
            rows = records.time[records.offsets[run] : records.offsets[run + 1]]
            rows = rows[(rows >= min(begins[run], ends[run])) & (rows <= ends[run])]
            rows = (rows if len(rows) else ends[run : run + 1])[-(last_rows or 0) :]
            even = np.linspace(rows[0], rows[-1], np.clip(POINTS_PER_ROW * len(rows), fewest, 10 * fewest))
            kinks = rows[:: 1 + len(rows) // len(even)]
            after = (kinks + AFTER_JUMP * np.ptp(rows)).clip(max=rows[-1]) if self.changing_inputs else kinks
            parts.append(pd.DataFrame({"run": run, "time": np.unique(np.concatenate([even, kinks, after]))}))
        return pd.concat(parts, ignore_index=True)

    def bands(self, fewest: int) -> dict[str, pd.DataFrame]:
        """By channel, the `low` end, the `middle` and the `high` end of the fit, on at least so many points.

        An increment, and a count with an exposure, have a distribution only in their own rows.
        """
        roles = self.inquiry.model.schema.roles
        grid = self._grid(fewest)
        in_own_rows = [*roles.increments, *(roles.counts if roles.exposure else ())]
        bands = self._bands_at(grid, _asked(grid))
        for channel in in_own_rows:
            rows = self.readings(channel).dropna(subset="residual")
            exposure = self.records.numbers(roles.exposure)[rows.index] if roles.exposure else np.ones(len(rows))
            asked = dataclasses.replace(_asked(rows), exposure=exposure, own_rows=True)
            bands[channel] = self._bands_at(rows, asked)[channel]
            bands[channel][["low", "middle", "high"]] /= exposure[:, None] if channel in roles.counts else 1
        return bands

    def _bands_at(self, rows: pd.DataFrame, asked: queries.Queries) -> dict[str, pd.DataFrame]:
        statistics = self.inquiry.statistics(asked, BAND_QUANTILES)
        return {
            name: rows[["run", "time"]].assign(low=low, middle=middle, high=high)
            for name, (_, _, low, middle, high) in statistics.items()
        }

    def paths(self, fewest: int, last_rows: int) -> dict[int, Path]:
        """By run, the likeliest path over its `last_rows`, on at least so many points."""
        grid = self._grid(fewest, last_rows)
        states = self.inquiry.states(_asked(grid))
        is_dosed = np.zeros(len(grid), bool)
        for name in filter(self.is_dose, self.changing_inputs):
            is_dosed |= pd.MultiIndex.from_frame(grid).isin(pd.MultiIndex.from_frame(self.given(name)[["run", "time"]]))
        return {
            run: Path(states[grid.run == run], np.flatnonzero(is_dosed[grid.run == run][:-1])) for run in self.chosen
        }


def series_names(series: Any) -> list[str]:
    """From one name or several. A tuple names one series of a grid with several dimensions."""
    several: Sequence[Any] = list(series) if np.iterable(series) and not isinstance(series, str | tuple) else [series]
    return ["/".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in several]


def _asked(rows: pd.DataFrame) -> queries.Queries:
    return queries.unlabelled(rows.run.to_numpy(), rows.time.to_numpy(), np.ones(len(rows)))

"""`Network`: several stations as the channels of one series, so that they inform each other."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.io.limits import SIDES, limit_name
from latentdyn.io.tidy import MOST_CELLS, ONLY_SERIES

Array = np.ndarray


@dataclass(frozen=True)
class Network:
    """The `stations` are the names of the training series, and `columns` are those that each of them may have."""

    stations: list[str]
    columns: list[str]

    @staticmethod
    def name(column: str, station: str) -> str:
        """What a station's column is called in the joined series."""
        return f"{column} at {station}"

    def places(self, records: Records) -> Array:
        """The place among the `stations` of each series of the `records`."""
        places = pd.Index(self.stations).get_indexer(pd.Index(records.names.astype(str)))
        if (places < 0).any():
            raise DataError(
                f"series {str(records.names[places < 0][0])!r} of {records.source} is not a station of the fitted "
                f"network, whose stations start {self.stations[:3]}; fit again with it, or leave it out"
            )
        return places

    def joined(self, records: Records) -> tuple[Records, Array]:
        """One series with a column for each station's, and the row (rows,) to which each of the old rows went.

        Readings that share a time share a row, and a station's repeated reading gets a row of its own.
        """
        station = self.places(records)[records.series]
        repeat = pd.Series(station).groupby([station, records.time]).cumcount().to_numpy()
        keys, row = np.unique(np.stack([records.time, repeat]), axis=1, return_inverse=True)
        time, row, columns, attributes = keys[0], row.ravel(), {}, {}
        if len(time) * len(self.stations) * len(self.columns) > MOST_CELLS:
            raise DataError(f"the stations of {records.source} share too few times to be joined; round their times")
        for column in self.columns:
            sides = [side for side in SIDES if limit_name(column, side) in records.columns]
            for side in (None, *sides):
                old = column if side is None else limit_name(column, side)
                table = np.full((len(self.stations), len(time)), np.nan)
                table[station, row] = records.numbers(old)
                for name, station_values in zip(self.stations, table):
                    new = self.name(column, name) if side is None else limit_name(self.name(column, name), side)
                    columns[new], attributes[new] = station_values, records.attributes[old]
        joined = dataclasses.replace(
            records,
            names=pd.Index([ONLY_SERIES]),
            offsets=np.array([0, len(time)]),
            time=time,
            order=np.arange(len(time)),
            columns=columns,
            attributes=attributes,
            channels=tuple(self.name(column, name) for column in self.columns for name in self.stations),
        )
        return joined, row.ravel()

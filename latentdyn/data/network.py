"""`Network`: several stations as the channels of one series, so that they inform each other."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.io.limits import SIDES, limit_name
from latentdyn.io.tidy import MOST_TIDY_CELLS, ONLY_SERIES

Array = np.ndarray
DIGEST_DIGITS = 12  # hexadecimal ones of a digest; two of a thousand names share one in 2 of a billion networks


@dataclass(frozen=True)
class Network:
    """The stations of a fit, and how later data are matched with them.

    Attributes:
        stations: The names of the training series. A model file holds no names, so after loading each is its number
            and a digest of its name, such as "#1:3fa9c1d2e5f6".
        columns: Those that each station may have.
        salt: What goes into each digest beside the name; None while the stations have their names.
    """

    stations: list[str]
    columns: list[str]
    salt: str | None = None

    @staticmethod
    def name(column: str, station: str) -> str:
        """What a station's column is called in the joined series."""
        return f"{column} at {station}"

    def column_of(self, name: str) -> str:
        """The user's column behind one of the joined series."""
        stations = set(self.stations)
        return next(column for column in self.columns if name.removeprefix(self.name(column, "")) in stations)

    def anonymous(self) -> "Network":
        """The network as a model file holds it."""
        if self.salt is not None:
            return self
        salt = _digest("\0".join(self.stations))
        labels = [f"#{number}:{_digest(salt + name)}" for number, name in enumerate(self.stations, 1)]
        return Network(labels, self.columns, salt)

    def without_names(self, state: Any) -> Any:
        """The JSON of a fit of this network, with each station's columns called as in the `anonymous` one."""
        labels = {
            self.name(column, station): self.name(column, label)
            for station, label in zip(self.stations, self.anonymous().stations)
            for column in self.columns
        }
        longest_first = sorted(labels, key=len, reverse=True)
        return _relabelled(state, re.compile("|".join(map(re.escape, longest_first))), labels)

    def places(self, records: Records) -> Array:
        """The place among the `stations` of each series of the `records`."""
        names = [str(name) for name in records.names]
        places = pd.Index(self.stations).get_indexer(pd.Index(names))
        if self.salt is not None:
            by_digest = {label[-DIGEST_DIGITS:]: place for place, label in enumerate(self.stations)}
            places = np.array([by_digest.get(_digest(self.salt + name), place) for name, place in zip(names, places)])
        if (places < 0).any():
            raise DataError(
                f"series {str(records.names[places < 0][0])!r} of {records.source} is not a station of the fitted "
                "network; spell it as in training, fit again with it, or leave it out"
            )
        return places

    def joined(self, records: Records) -> tuple[Records, Array]:
        """One series with a column for each station's, and the row (rows,) to which each of the old rows went.

        Readings that share a time share a row, and a station's repeated reading gets a row of its own.
        """
        station = self.places(records)[records.series]
        repeat = pd.Series(station).groupby([station, records.time]).cumcount().to_numpy()
        keys, row = np.unique(np.stack([records.time, repeat]), axis=1, return_inverse=True)
        time = keys[0]
        row = row.ravel()
        columns = {}
        attributes = {}
        if len(time) * len(self.stations) * len(self.columns) > MOST_TIDY_CELLS:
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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:DIGEST_DIGITS]


def _relabelled(value: Any, names: re.Pattern[str], labels: Mapping[str, str]) -> Any:
    """JSON with each of the `names` replaced by its label, in keys and in values."""
    if isinstance(value, dict):
        return {_relabelled(key, names, labels): _relabelled(item, names, labels) for key, item in value.items()}
    if isinstance(value, list):
        return [_relabelled(item, names, labels) for item in value]
    return names.sub(lambda name: labels[name[0]], value) if isinstance(value, str) else value


def given_name(name: str, network: Network | None) -> str:
    """The user's name of a column, which in a network is without its station."""
    return name if network is None else network.column_of(name)

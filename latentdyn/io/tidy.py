"""`Tidy`: data in the one form that `read` returns, with the account of how they got there."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.io.account import Account
from latentdyn.io.table import Home

ONLY_SERIES = "record"  # the name of a series that the data do not name
READING_ATTRIBUTE = "latentdyn_reading"  # the attribute that carries the reading options to a model
FULL_NAME = "latentdyn_name"  # the attribute that keeps a name which netCDF forbids
MOST_TIDY_CELLS = 500_000_000  # rows times channels, which is 4 GB


@dataclass
class Tidy:
    """The result of reading.

    Attributes:
        data: Along `obs`, with the coordinates `series` and `time`.
        notes: How time was read, and everything that was dropped and why.
        options: The reading options that were used, given or found.
        place: For each row of a table, its place along `obs`, or -1.
        channel: For each row of a long table, its channel; `value` is the column of values.
        moved: For a channel that a change of shape has made, the columns that hold it, with places along `obs`.
        account: Where the cells of a table went. Data that were tidy or gridded already have an empty one.
        grid: For gridded data: the Dataset, its time dimension and its series dimensions.
    """

    data: xr.Dataset
    notes: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    place: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    channel: np.ndarray | None = None
    value: str | None = None
    moved: dict[str, list[Home]] = field(default_factory=dict)
    account: Account = field(default_factory=Account)
    grid: tuple[xr.Dataset, Hashable, tuple[Hashable, ...]] | None = None

    def homes(self, channel: str) -> list[Home]:
        """The columns of the given table that hold a channel, each with its rows' places along `obs`, or -1."""
        if channel in self.moved:
            return self.moved[channel]
        if self.value is None:
            return [Home(channel, self.place)]
        return [Home(self.value, np.where(self.channel == channel, self.place, -1))]

    def with_options(self) -> xr.Dataset:
        """The data, with the reading options as an attribute, for a model to remember."""
        return self.data.assign_attrs({READING_ATTRIBUTE: json.dumps(self.options)})

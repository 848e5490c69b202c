"""`read`: files, tables, arrays and Datasets to one tidy form."""

import codecs
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io import frames, grids
from latentdyn.io.columns import channels, keys
from latentdyn.io.columns.markers import missing_for
from latentdyn.io.formats import files
from latentdyn.io.formats.arrays import from_arrays
from latentdyn.io.joining import joined
from latentdyn.io.shapes import day_times, stacking
from latentdyn.io.table import Table, from_frame, spell_option
from latentdyn.io.tidy import Tidy
from latentdyn.io.times.zones import ZONE
from latentdyn.units import unit_of

Options = Mapping[str, Any]
ABOUT_A_FOLDER = re.compile(r"(?i)(readme|licen[cs]e)([-_ ]\w+\.(md|rst|txt|pdf)|\.\w+)?")
IN_MEMORY = (tuple, pd.DataFrame, xr.Dataset, np.ndarray)


def read(
    data: Any,
    *,
    time: str | Sequence[str] | None = None,
    series: str | Sequence[str] | None = None,
    channel: str | None = None,
    value: str | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    missing: Any = None,
    decimal: str | None = None,
    events: str | Sequence[str] | None = None,
    header: int | None = None,
    encoding: str | None = None,
    names: str | Sequence[str] | None = None,
    table: int | str | None = None,
    transpose: bool | None = None,
    first_time: Any = None,
    interval: Any = None,
) -> xr.Dataset:
    """Read sensor data. Options are needed only where the data leave a doubt, and an error then names them.

    Args:
        data: A file (delimited text, a logger export, JSON, XML or GPX, netCDF, xlsx or Parquet), a folder or list
            with one series per file, a DataFrame, a Dataset or DataArray, or arrays `(times, values)`.
        time: The time column; or several, as in ["date", "clock"] or ["year", "month", "day"].
        series: The column, or columns, that tell series apart; "none" if all rows are one series; or "columns" if
            each column of readings is one, as the wells of a plate are.
        channel: In a long table, the column that names each reading's channel.
        value: In a long table, the column of readings.
        time_format: A `strptime` format; or "dmy", "mdy", "ymd", "epoch", "epoch_ms", "excel" or "number".
        timezone: The zone of times that state no offset, such as "Europe/Rome" or "+01:00".
        missing: Values that stand for no reading: one, a list, or a mapping by channel; "NAME=VALUE" is for
            one channel too. The value "none" says that codes such as -999 are readings.
        decimal: The decimal mark, "." or ",".
        events: A text column that names kinds of event; or, if every row is an event, a name for them.
        header: In a text file or a workbook, the number of the line of column names, from 1; 0 if there is none.
        encoding: That of a text file, if it is none of UTF-8, UTF-16, UTF-32 and Windows-1252.
        names: In a text file or a workbook, a name for each column.
        table: Of several tables, sheets or netCDF groups in a file, the number or the title of the one to read.
        transpose: Whether time runs along a row of a text file or a workbook, with a channel in each other row.
        first_time: The time of the first row of a table without times; by default 0.
        interval: The time between its rows: a number, or a duration such as "10min".

    Returns:
        A Dataset with the dimension `obs`, the coordinates `series` and `time`, and one variable per channel,
        NaN where unread. Zoned times are held as UTC, with the zone in `time.attrs["timezone"]`.

    Raises:
        DataError: If the data cannot be read without guessing.

    Examples:
        >>> read(pd.DataFrame({"date": ["13/01/2024", "14/01/2024"], "level": [1.5, -999]}), missing=-999).level.values
        array([1.5, nan])
    """
    options: dict[str, Any] = {"time": time, "series": series, "channel": channel, "value": value}
    options |= {"timezone": timezone, "missing": missing, "decimal": decimal, "events": events}
    options |= {"time_format": time_format, "header": header, "encoding": encoding, "names": names}
    options |= {"table": table, "transpose": transpose, "first_time": first_time, "interval": interval}
    return tidy(data, {name: option for name, option in options.items() if option is not None}, {}).with_options()


def tidy(data: Any, options: Options, remembered_options: Options) -> Tidy:
    """`options` are orders, and `remembered_options` the options of earlier data, to be used where they fit."""
    if options.get("decimal") not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', got {options['decimal']!r}")
    try:
        codecs.lookup(options.get("encoding") or "ascii")
    except LookupError as error:
        raise DataError(f"{spell_option('encoding')} names no known encoding: {options['encoding']!r}") from error
    unused = [name for name in ("names", "table", "transpose") if options.get(name)]
    if unused and isinstance(data, pd.DataFrame | pd.Series | xr.Dataset | xr.DataArray | np.ndarray):
        raise DataError(f"{unused[0]}= is for text files and workbooks; reshape data in memory with pandas or xarray")
    if not isinstance(missing := options.get("missing"), Mapping | None):
        options = {**options, "missing": _by_channel(missing)}
    opened = _dispatch(data, options, remembered_options)
    opened.options = json.loads(json.dumps(opened.options, default=lambda value: np.asarray(value).tolist()))
    return opened


def _by_channel(missing: Any) -> Any:
    """The missing values as a mapping if any of them is spelled "NAME=VALUE", and otherwise as they are."""
    markers: dict[str, list[Any]] = {}
    for marker in missing_for(missing, None):
        name, _, value = marker.rpartition("=") if isinstance(marker, str) else ("", "", marker)
        markers.setdefault(name.strip() or "*", []).append(value)
    return markers if set(markers) - {"*"} else missing


def _dispatch(data: Any, options: Options, remembered_options: Options) -> Tidy:
    if isinstance(data, str | os.PathLike):
        return _path(Path(data), options, remembered_options)
    if isinstance(data, pd.Series):
        data = data.to_frame("x0" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        return frames.tidy_tables([from_frame(data, "the table")], "the table", options, remembered_options)
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name="x0" if data.name is None else data.name)
    if isinstance(data, xr.Dataset):
        return grids.tidy_dataset(data, "the data", False, options, remembered_options)
    if isinstance(data, list | tuple) and data and all(isinstance(part, str | os.PathLike) for part in data):
        return _joined(_named_files([Path(part) for part in data]), options, remembered_options, "the files")
    if isinstance(data, list) and data and all(isinstance(part, IN_MEMORY) for part in data):
        return _joined(dict(enumerate(data)), options, remembered_options, "the data")
    if isinstance(data, np.ndarray) and data.ndim == 1 and {**options, **remembered_options}.get("events"):
        return _dispatch(pd.DataFrame({"time": data}), options, remembered_options)
    if isinstance(data, np.ndarray) or (isinstance(data, tuple) and len(data) == 2):
        time, values = data if isinstance(data, tuple) else (None, data)
        labelled = from_arrays(time, values, remembered_options.get("array_channels"))
        opened = _dispatch(labelled, options, remembered_options)
        opened.options["array_channels"] = len(labelled.data_vars)
        return opened
    raise DataError(f"cannot read a {type(data).__name__}; give a path, a DataFrame, a Dataset or (times, values)")


def _path(path: Path, options: Options, remembered_options: Options) -> Tidy:
    if path.is_dir() and (
        path.suffix == ".parquet" or any(path.glob("*=*/**/*.parquet")) or any(path.glob("part[-.]*.parquet"))
    ):
        with files.blamed_on(path):
            return frames.tidy_tables([files.parquet(path, path)], str(path), options, remembered_options)
    if path.is_dir():
        return _folder(path, options, remembered_options)
    opened = files.open_file(path, {**remembered_options, **options})
    with files.blamed_on(path):
        if isinstance(opened, xr.Dataset):
            return grids.tidy_dataset(opened, str(path), True, options, remembered_options)
        return frames.tidy_tables(opened, str(path), options, remembered_options)


def _folder(path: Path, options: Options, remembered_options: Options) -> Tidy:
    visible = sorted(inner for inner in path.iterdir() if not inner.name.startswith((".", "~$")))
    paths = [inner for inner in visible if inner.is_file() and not ABOUT_A_FOLDER.fullmatch(inner.name)]
    if not paths:
        raise DataError(f"the folder {path} has no files")
    opened = _joined(_named_files(paths), options, remembered_options, str(path))
    if others := [inner.name for inner in visible if inner not in paths]:
        opened.notes.append(f"{others} are folders or hold no readings, and are left out")
    return opened


def _named_files(paths: list[Path]) -> dict[Any, Path]:
    stems = [Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name)).stem for path in paths]
    return dict(zip(stems if len(set(stems)) == len(stems) else map(str, paths), paths))


def _joined(parts: Mapping[Any, Any], options: Options, remembered_options: Options, source: str) -> Tidy:
    return joined({name: _dispatch(part, options, remembered_options) for name, part in parts.items()}, source)


def asked_table(at: Any, remembered_options: Options, calendar: bool, conditions: Sequence[str]) -> xr.Dataset:
    """A table of wanted times along `obs`, row for row.

    It has the coordinate `time`, the coordinate `series` if the table names those, and any of the `conditions`.
    """
    table = _as_table(at, remembered_options)
    if not len(table.frame):
        raise DataError(f"{table.source} has no rows")
    if remembered_options.get(day_times.TRANSLATED):
        day_times.translate_asked(table)
    settings = table.settings({}, remembered_options)
    table.recall(remembered_options)
    settings.setdefault("series", table.find("series"))
    row_keys = keys.find_keys(table, settings, remembered_options.get("time_format") if calendar else "number", [])
    if not row_keys.readable.all():
        raise DataError(
            f"{table.source}: data row {row_keys.readable.argmin() + 1} has no readable time or series; mend it"
        )
    coords = row_keys.coords(slice(None))
    if not row_keys.series_columns:
        del coords["series"]
    return xr.Dataset(channels.columns_as_given(table, conditions, settings), coords, {"source": table.source})


def _as_table(at: Any, remembered_options: Options) -> Table:
    if isinstance(at, str | os.PathLike):
        opened = files.open_file(Path(at), remembered_options)
        at = opened if isinstance(opened, xr.Dataset) else stacking.stacked(opened, str(at), remembered_options)
    if isinstance(at, Table):
        at.frame = at.frame.dropna(how="all")
        at.origin = None
        return at
    if not isinstance(at, xr.Dataset):
        return from_frame(at, "the table of times")
    frame = at.drop_dims([dim for dim in ("statistic", "sample") if dim in at.dims]).to_dataframe().reset_index()
    zoned = [str(name) for name, variable in at.variables.items() if ZONE in variable.attrs]
    table = from_frame(
        frame.assign(**{name: pd.to_datetime(frame[name], utc=True) for name in zoned}), "the table of times"
    )
    table.attributes = {str(name): {"units": unit_of(variable.attrs)} for name, variable in at.variables.items()}
    return table

"""A known table is written in many shapes, and every reading comes back at its own time in its own series."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import xmltodict
from hypothesis import given, settings
from hypothesis import strategies as st

from latentdyn.io import reading

CHANNELS = ["level", "flow", "heat"]


@st.composite
def tables(draw):
    """Runs of different lengths, at uneven times of their own, with gaps. Each row has a reading."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    channels, gaps = CHANNELS[: draw(st.integers(1, 3))], draw(st.sampled_from([0, 0.3]))
    are_timed_alike, parts = draw(st.booleans()), []
    steps = rng.integers(1, 9, 30) / 4
    for number in range(draw(st.integers(2, 4))):
        count = draw(st.integers(6, 30))
        values = rng.normal(50 * number, 5, (count, len(channels))).round(2) + 0.001
        values[:, 1:][rng.random((count, len(channels) - 1)) < gaps] = np.nan
        values[0] = np.nan_to_num(values[0], nan=0.5)
        time = np.cumsum((steps if are_timed_alike else rng.permutation(steps))[:count])
        parts.append(pd.DataFrame(values.round(3), columns=channels).assign(series=f"Run {number + 1}", time=time))
    return pd.concat(parts, ignore_index=True)[["series", "time", *channels]]


def runs(table):
    return [(name, own.drop(columns="series").reset_index(drop=True)) for name, own in table.groupby("series")]


def records(table):
    return [{key: value for key, value in row.items() if value == value} for row in table.to_dict("records")]


def workbook(table):
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        for name, own in runs(table):
            own.to_excel(book, sheet_name=name, index=False)
    return file.getvalue()


def padded(table):
    grid = table.assign(row=table.groupby("series").cumcount()).set_index(["series", "row"]).to_xarray()
    return bytes(grid.to_netcdf(engine="h5netcdf"))


def groups(table):
    tree = xr.DataTree.from_dict({name: own.set_index("time").to_xarray() for name, own in runs(table)})
    return bytes(tree.to_netcdf(engine="h5netcdf"))


def as_columns(table):
    wide = table.pivot(index="time", columns="series")
    return wide.set_axis([f"{channel} {name}" for channel, name in wide], axis=1)


# Each gives the content of a file from the table and the keywords of a dialect of CSV.
AS_SERIES = {
    "wide": lambda table, csv: table.to_csv(index=False, **csv),
    "by time": lambda table, csv: table.sort_values("time").to_csv(index=False, **csv),
    "long": lambda table, csv: table.melt(["series", "time"]).dropna().to_csv(index=False, **csv),
    "header on each page": lambda table, csv: "\n".join(
        own.to_csv(index=False, **csv) for _, own in table.groupby("series")
    ),
    "side by side": lambda table, csv: pd.concat(
        [own.add_suffix(f" {name}") for name, own in runs(table)], axis=1
    ).to_csv(index=False, **csv),
    "records": lambda table, csv: json.dumps({"site": 3, "data": records(table)}),
    "lines": lambda table, csv: table.to_json(orient="records", lines=True),
    "lists": lambda table, csv: json.dumps(table.astype(object).where(table.notna(), None).to_dict("list")),
    "elements": lambda table, csv: xmltodict.unparse({"log": {"row": records(table)}}),
    "padded": lambda table, csv: padded(table),
    "parquet": lambda table, csv: table.to_parquet(),
}
AS_COLUMNS = {
    "columns": lambda table, csv: as_columns(table).to_csv(**csv),
    "rows": lambda table, csv: as_columns(table).reset_index().T.to_csv(header=False, **csv),
    "titled": lambda table, csv: "".join(f"{name}\n{own.to_csv(index=False, **csv)}\n" for name, own in runs(table)),
    "titled across": lambda table, csv: "".join(
        f"{name}\n{own.T.to_csv(header=False, **csv)}\n" for name, own in runs(table)
    ),
    "sheets": lambda table, csv: workbook(table),
}
DIALECTS = st.sampled_from(
    [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"na_rep": "NA"}, {"lineterminator": "\r\n"}]
)


def cells(table):
    return sorted(table.melt(["series", "time"]).dropna().astype({"series": str}).round(6).values.tolist())


@pytest.mark.parametrize("shape", [*AS_SERIES, *AS_COLUMNS])
@settings(max_examples=12)
@given(table=tables(), csv=DIALECTS)
def test_every_reading_comes_back(tmp_path_factory, shape, table, csv):
    content, path = (AS_SERIES | AS_COLUMNS)[shape](table, csv), tmp_path_factory.getbasetemp() / "shaped"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    tidy = reading.tidy(path, {"series": "columns"} if shape in AS_COLUMNS else {}, {})
    assert cells(tidy.data.to_dataframe()[["series", "time", *tidy.data]]) == cells(table)
    assert tidy.account.unplaced == 0


@settings(max_examples=12)
@given(table=tables())
def test_every_reading_of_each_group_comes_back(tmp_path_factory, table):
    (path := tmp_path_factory.getbasetemp() / "groups.nc").write_bytes(groups(table))
    found = reading.tidy(path, {}, {}).data.to_dataframe().melt(["series", "time"]).dropna()
    names = found.variable.str.rpartition("/")
    found = found.assign(series=names[0].replace("", "Run 1"), variable=names[2])
    assert sorted(found.round(6).values.tolist()) == cells(table)

"""Files mean what they say: dates, series, units, statuses, sheets, groups, doses and records."""

import json
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import latentdyn as ld
from latentdyn.io import writing
from support.doubts import may_warn

EXPORTS = Path(__file__).parents[1] / "files" / "exports"
HOURS = pd.date_range("2024-05-01", periods=48, freq="h")
LEVELS = np.random.default_rng(0).normal(20, 1, 48).round(2)


@pytest.mark.parametrize("case", json.loads((EXPORTS / "expected.json").read_text()), ids=lambda case: case["file"])
@may_warn("left out")
def test_ordinary_exports(case):
    data = ld.read(EXPORTS / case["file"], **case["options"])
    assert not set(case.get("absent", ())) & set(data)
    for check in case["checks"]:
        found = [
            (int(data[name].count()), float(data[name].mean())) for name in data if check["channel_contains"] in name
        ]
        assert (check["count"], pytest.approx(check["mean"])) in found


@pytest.mark.parametrize(
    ("start", "step", "form"),
    [
        ("2019-01-01", "MS", "%b-%y"),
        ("1965-01-15", "30D", "%d/%m/%y"),
        ("1961-01-15", "90D", "%d-%b-%y"),
        ("2024-01-01", "D", "%y-%b-%d"),
        ("2024-01-01", "D", "%d-%b-%y"),
        ("2018-12-30", "90min", "%d %m %Y %H:%M"),
        ("2024-01-01", "7h", "%b %d, %y %H:%M"),
    ],
)
def test_dates_keep_their_order_and_their_century(read, start, step, form):
    times = pd.date_range(start, periods=48, freq=step)
    np.testing.assert_array_equal(read(pd.DataFrame({"date": times.strftime(form), "x": LEVELS})).time, times)


def test_other_spellings_of_time(read):
    table = pd.DataFrame({"date": HOURS.strftime("%a %b %d %Y %H:%M:%S GMT+0100 (CET)"), "x": LEVELS})
    np.testing.assert_array_equal(read(table).time, HOURS - pd.Timedelta("1h"))
    np.testing.assert_allclose(read("day,time,x\n1,15:30,2.5\n2,09:00,1.5\n3,07:00,3.5\n").time, [39.5, 57, 79])
    with pytest.raises(ld.DataError, match="no year"):
        read(table.assign(date=HOURS.strftime("%b %d %H:%M:%S")))
    spring = pd.DataFrame({"time": ["2024-03-30T12:00+01:00", "2024-03-31T12:00+02:00"], "x": [1.5, 2.5]})
    assert ld.read(spring, timezone="Europe/Rome").time.timezone == "Europe/Rome"


def test_rows_from_a_clock_that_jumped_are_left_out():
    times = HOURS.where(np.arange(48) // 2 != 10, HOURS + pd.Timedelta("30000D"))
    with pytest.warns(ld.LatentdynWarning, match="2 rows.*2106"):
        assert ld.read(pd.DataFrame({"time": times, "x": LEVELS})).time.max() == HOURS[-1]


@pytest.mark.parametrize(("labels", "lag"), [("AB", "0h"), ((1, 2), "0h"), ((1, 2), "10min"), ("AB", "-10h")])
def test_a_column_of_any_name_that_parts_the_times_names_the_series(read, labels, lag):
    parts = [
        pd.DataFrame({"time": HOURS + k * pd.Timedelta(lag), "thing": label, "x": LEVELS})
        for k, label in enumerate(labels)
    ]
    table = pd.concat(parts)
    data = read(table if lag == "-10h" else table.sort_values("time", kind="stable"))
    assert (len(set(data.series.values)), list(data)) == (len(labels), ["x"])


@pytest.mark.parametrize("labels", [["on"] * 20 + ["off"] * 28, ["Mon", "Tue", "Wed"] * 16, [1, 2, 3, 4] * 12])
def test_a_state_or_a_part_of_the_calendar_names_no_series(read, labels):
    assert set(read(pd.DataFrame({"time": HOURS, "mode": labels, "x": LEVELS})).series.values) == {"record"}


def test_tables_in_a_list_keep_the_series_that_they_name():
    table = pd.DataFrame({"time": HOURS.repeat(2), "station": ["A", "B"] * 48, "x": LEVELS.repeat(2)})
    assert set(ld.read([table, table.assign(time=table.time + pd.Timedelta("9D"))]).series.values) == {"A", "B"}


@may_warn("tables are joined")
def test_no_row_sheet_or_group_is_lost(read, tmp_path):
    table = pd.DataFrame({"time": HOURS, "x": LEVELS})
    assert read(pd.concat([table.assign(well=name) for name in ("N", "#2")])[["well", "time", "x"]]).x.count() == 96
    with pd.ExcelWriter(tmp_path / "days.xlsx") as book:
        for day, part in table.groupby(HOURS.day):
            part.to_excel(book, sheet_name=f"day {day}", index=False)
    np.testing.assert_array_equal(ld.read(tmp_path / "days.xlsx").x, LEVELS)
    root = table.set_index("time").to_xarray()
    root.to_netcdf(tmp_path / "mooring.nc", engine="h5netcdf")
    root.isel(time=slice(0, 48, 2)).to_netcdf(tmp_path / "mooring.nc", "a", group="probe", engine="h5netcdf")
    assert ld.read(tmp_path / "mooring.nc").count().to_pandas().to_dict() == {"x": 48, "probe/x": 24}


@may_warn("is given in several units")
def test_stated_scales_and_units_apply(read):
    table = pd.DataFrame({"time": HOURS, "x": LEVELS})
    np.testing.assert_allclose(read("Scale factor: 0.1\n" + table.to_csv(index=False)).x, LEVELS / 10)
    long = ld.read(table.rename(columns={"x": "value"}).assign(parameter="nitrate", unit=["mg/L", "mg/l", "ug/L"] * 16))
    assert long.count().to_pandas().to_dict() == {"nitrate (mg/L)": 32, "nitrate (ug/L)": 16}


def test_a_name_with_a_slash_survives_netcdf(tmp_path):
    writing.write(ld.read(pd.DataFrame({"time": HOURS, "speed (m/s)": LEVELS})), tmp_path / "mast.nc")
    assert list(ld.read(tmp_path / "mast.nc")) == ["speed (m/s)"]


@pytest.mark.parametrize(
    ("values", "attributes", "wanted"),
    [
        (np.uint16([1, 40000, 65533]).view("i2"), {"_Unsigned": "true", "valid_max": np.int16(-6)}, [1, 40000]),
        (
            np.int16([0, 100, 1005]),
            {"valid_max": np.int16(1000), "scale_factor": 0.01, "add_offset": 1e5},
            [1e5, 100001],
        ),
        (np.uint32([1, 2, 2**32 - 1]), {}, [1, 2]),
        (np.float32([1, 2, 1e20]), {"missing_value": 1e20}, [1, 2]),
    ],
)
def test_cf_ranges_fills_and_bounds(tmp_path, values, attributes, wanted):
    with h5netcdf.File(tmp_path / "probe.nc", "w") as file:
        file.dimensions = {"time": 3, "ends": 2}
        time = file.create_variable("time", ("time",), data=np.array([31.0, 60, 91]))
        time.attrs.update({"units": "days since 2024-01-01", "bounds": "spans"})
        file.create_variable("spans", ("time", "ends"), data=np.array([[0.0, 31], [31, 60], [60, 91]]))
        file.create_variable("x", ("time",), data=values).attrs.update(attributes | {"cell_methods": "time: sum"})
    data = ld.read(tmp_path / "probe.nc")
    np.testing.assert_allclose(data.x, wanted, rtol=1e-9)
    assert data.time.dt.month.values.tolist() == [1, 2]


def test_nonmems_items():
    table = pd.DataFrame({"ID": 1, "TIME": [0, 1, 6, 0, 2], "AMT": [100, 0, 0, 50, 0], "EVID": [1, 0, 0, 4, 0]})
    table = table.assign(DV=[0, 3.0, 0.5, 0, 2], RATE=[25, 0, 0, 0, 0], CENS=[0, 0, 1, 0, 0], WT=[70, 69, 68, 67, 66])
    data = ld.read(table).to_dataframe()
    first = data[data.series == "1"]
    assert (first.AMT[first.time < 1].sum(), first.AMT.sum(), first.time[first.AMT > 0].max() < 4) == (25, 100, True)
    assert (first.DV_below.max(), first.WT.count(), data.AMT[data.series == "1/2"].sum()) == (0.5, 3, 50)
    with pytest.raises(ld.DataError, match="SS"):
        ld.read(table.assign(SS=1))


def test_records_in_json_and_gpx_and_a_day_to_a_row(read):
    stamps, wanted = HOURS.strftime("%Y-%m-%dT%H:%M:%S").tolist(), xr.DataArray(LEVELS, dims="obs")
    points = "".join(f'<trkpt lat="{x}" lon="7"><time>{time}</time></trkpt>' for time, x in zip(stamps, LEVELS))
    days = pd.DataFrame(LEVELS.reshape(2, 24), columns=HOURS[:24].strftime("%H:%M")).assign(date=HOURS[::24].date)
    for text in (
        json.dumps({"data": [{"time": time, "lat": x} for time, x in zip(stamps, LEVELS)]}, indent=1),
        json.dumps({"unit": "m", "hourly": {"time": stamps, "lat": LEVELS.tolist()}}),
        f'<?xml version="1.0"?><gpx xmlns="urn:gpx"><trk><trkseg>{points}</trkseg></trk></gpx>',
        days[["date", *days.columns[:-1]]],
    ):
        data = read(text)
        np.testing.assert_array_equal(next(iter(data.values())), wanted)
        np.testing.assert_array_equal(data.time, HOURS)
    with pytest.raises(ld.DataError, match="is a PDF"):
        read("%PDF-1.4\n1 0 obj")

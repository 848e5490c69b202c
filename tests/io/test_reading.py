import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import latentdyn as ld
from support.doubts import may_warn

FILES = Path(__file__).parents[1] / "files"
SAY_WHY = [("isd_global_hourly.csv", {}), ("cf_epoch_1582.nc", {}), ("replicates.pzfx", {})]
CASES = [
    {**case, "file": f"{folder}{case['file']}"}
    for folder in ("", "portals/", "loggers/", "lab/")
    for case in json.loads((FILES / folder / "expected.json").read_text())
    if (case["file"], case["options"]) not in SAY_WHY
]


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "data.csv").write_text(text)
        return ld.read(tmp_path / "data.csv", **options)

    return read


@pytest.mark.parametrize("case", [case for case in CASES if "refuse" not in case], ids=lambda case: case["file"])
@may_warn("are not numbers", "left out")
def test_files_read_as_expected(case):
    data = ld.read(FILES / case["file"], **case["options"])
    time = data.time.values[data.to_dataarray().notnull().any("variable")]
    ends = [
        pd.Timestamp(end).tz_localize(None) if isinstance(end, str) else pytest.approx(end, rel=0, abs=1e-8)
        for end in (case["first"], case["last"])
    ]
    assert [time.min(), time.max()] == ends
    assert len(set(data.series.values)) == case["series"]
    read = {name: (own.count().item(), own.mean().item()) for name, own in data.items() if own.count()}
    assert not set(case.get("absent", [])) & set(read)
    for check in case["checks"]:
        alike = [found for name, found in read.items() if check["channel_contains"] in name]
        assert (check["count"], pytest.approx(check["mean"], rel=1e-5)) in alike


@pytest.mark.parametrize("case", [case for case in CASES if "refuse" in case], ids=lambda case: case["file"])
def test_files_are_refused_as_expected(case):
    with pytest.raises(ld.DataError, match=f"{case['file']}.*{case['refuse']}"):
        ld.read(FILES / case["file"])


@may_warn("are not numbers")
def test_counters_ids_and_flags_are_no_channels_and_units_are_attributes():
    river, station = ld.read(FILES / "usgs_dst.rdb"), ld.read(FILES / "toa5.dat")
    assert (list(river), river.series[0], river["02_00065"].units) == (["01_00060", "02_00065"], "09999901", "feet")
    assert (list(station), station.Wind.units) == (["AirT", "Ts", "Wind", "Spare"], "m/s")
    assert ld.read(FILES / "hobo_ampm.csv").time.timezone == "UTC-07:00"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("text_in_numeric.csv", "not numbers"),
        ("loggers/isd_global_hourly.csv", "'TMP' is left out.*packs several values"),
        ("loggers/gauge_table_above.tsv", "table 1 of 2.*--table"),
        ("loggers/cst_in_china.csv", "also China's.*--timezone"),
        ("portals/ameriflux.csv", "CH4.*taken as gaps"),
        ("truncated_last_line.csv", "cut short"),
        ("semicolon_decimal_comma.csv", "-200"),
    ],
)
@may_warn("packs several values")
def test_losses_and_suspected_sentinels_are_warned_of(name, message):
    with pytest.warns(ld.LatentdynWarning, match=message):
        ld.read(FILES / name)


def test_a_marker_in_several_channels_gets_one_warning(read_text):
    with pytest.warns(ld.LatentdynWarning, match="3 cells of 'a', 'c' hold -999") as caught:
        read_text("time,a,b,c\n1,-999,5,-999\n2,3,4,-999\n3,2,7,1\n4,2.5,6,1.5\n")
    assert len(caught) == 1


def test_a_time_that_may_be_a_spreadsheets_date_is_pointed_out(read_text):
    text = "time,a\n45364.5,1\n45365.25,2\n"
    with pytest.warns(ld.LatentdynWarning, match="spreadsheet's date.*--time-format"):
        assert read_text(text).time[0] == 45364.5
    assert read_text(text, time_format="excel").time[0] == np.datetime64("2024-03-13T12:00")


def test_missing_can_be_given_per_channel(read_text):
    data = read_text("time,a,b\n1,-1,-1\n2,3,4\n", missing={"a": -1})
    np.testing.assert_array_equal([data.a, data.b], [[np.nan, 3], [-1, 4]])


def test_local_times_pass_through_a_daylight_saving_change(read_text):
    rows = "".join(f"2023-10-29 0{hour}:30,1\n" for hour in (1, 2, 2, 3))
    assert (read_text("time,x\n" + rows, timezone="Europe/Rome").time.diff("obs") == np.timedelta64(1, "h")).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,x\n2024-01-01,3,5\n2024-01-02,4,5\n", "more values than the header"),
        ('time,x\n1,"1,234"\n2,"2,345"\n', "--decimal"),
        ("time,x\n2024-01-01T10:00Z,1\n2024-01-01T11:00,2\n", "zone"),
        ("time,x\n23:00,1\n23:20,1\n23:40,1\n00:00,2\n00:20,3\n00:40,3\n01:00,3\n", "midnight"),
        ("time,x\n2024-01-01,1\n2024-01-02,1\n2024-01-03,1\n2024-02-30,2\n2024-02-31,2\n", "2024-02-30"),
        ("ordered,shipped,x\n2024-01-01,2024-01-02,1\n2024-01-02,2024-01-03,1\n", "--time"),
        ("time a b\n1 2 3\n2 4\n3 5 6\n4 5 6\n", "line 3"),
        ("", "no rows"),
    ],
)
def test_doubtful_text_is_refused_with_the_cause(read_text, text, message):
    with pytest.raises(ld.DataError, match=message):
        read_text(text)


def test_a_folder_holds_one_series_per_file(tmp_path):
    (tmp_path / "007.csv").write_text("time,a\n1,2\n2,3\n")
    (tmp_path / "008.csv").write_text("time;b\n5;2,5\n")
    data = ld.read(tmp_path)
    assert data.series.values.tolist() == ["007", "007", "008"]
    np.testing.assert_array_equal(data.b, [np.nan, np.nan, 2.5])


@pytest.mark.parametrize(("suffix", "method"), [("xlsx", "to_excel"), ("parquet", "to_parquet"), ("csv.gz", "to_csv")])
def test_other_containers(record, tmp_path, suffix, method):
    getattr(record, method)(tmp_path / f"record.{suffix}")
    xr.testing.assert_allclose(ld.read(tmp_path / f"record.{suffix}"), ld.read(record))


def test_a_missing_extra_names_its_install_command(record, tmp_path, monkeypatch):
    record.to_excel(tmp_path / "record.xlsx")
    monkeypatch.setitem(__import__("sys").modules, "openpyxl", None)
    with pytest.raises(ImportError, match=r"pip install .*\[excel\]"):
        ld.read(tmp_path / "record.xlsx")


IDS = ("buoy", ["a", "b"], {"cf_role": "timeseries_id"})
DAYS = pd.date_range("2024-01-01", periods=3).values
LAYOUTS = {
    "gridded": {"x": (("time", "buoy"), [[1, 3], [2, np.nan], [np.nan, np.nan]]), "time": DAYS},
    "padded": {
        "x": (("buoy", "k"), [[1, 2], [3, np.nan]]),
        "time": (("buoy", "k"), [DAYS[:2], [DAYS[0], np.datetime64("NaT")]]),
    },
    "contiguous": {
        "x": ("k", [1.0, 2, 3]),
        "time": ("k", DAYS[[0, 1, 0]]),
        "n": ("buoy", [2, 1], {"sample_dimension": "k"}),
    },
    "indexed": {
        "x": ("k", [1.0, 3, 2]),
        "time": ("k", DAYS[[0, 0, 1]]),
        "i": ("k", [0, 1, 0], {"instance_dimension": "buoy"}),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_netcdf_layouts_read_alike(tmp_path, layout):
    xr.Dataset({**LAYOUTS[layout], "name": IDS}).to_netcdf(tmp_path / "buoys.nc")
    data = ld.read(tmp_path / "buoys.nc")
    assert (list(data), data.series.values.tolist(), data.x.values.tolist()) == (["x"], ["a", "a", "b"], [1, 2, 3])
    np.testing.assert_array_equal(data.time, DAYS[[0, 1, 0]])


def long_file(path, last, zone=""):
    """More rows than the layout is judged from, and then one more with the time `last`."""
    stamps = pd.date_range("2024-03-29", periods=2000, freq="min").strftime(f"%Y-%m-%dT%H:%M:%S{zone}")
    pd.DataFrame({"time": [*stamps, last], "level": np.arange(2001) / 7}).to_csv(path, index=False)
    return path


def test_an_offset_that_changes_late_in_a_long_file_is_honoured(tmp_path):
    time = ld.read(long_file(tmp_path / "spring.csv", "2024-03-31T03:00:00+02:00", "+01:00")).time
    np.testing.assert_array_equal(time[[0, -1]], np.array(["2024-03-28T23:00", "2024-03-31T01:00"], "M8[m]"))


@pytest.mark.parametrize(("zone", "last"), [("+01:00", "2024-03-31T03:00:00"), ("", "2024-03-31T03:00:00+02:00")])
def test_a_zone_that_comes_or_goes_late_in_a_long_file_is_refused(tmp_path, zone, last):
    with pytest.raises(ld.DataError, match="some times have a zone"):
        ld.read(long_file(tmp_path / "mixed.csv", last, zone))


def test_one_bad_time_late_in_a_long_file_costs_only_its_row(tmp_path):
    with pytest.warns(ld.LatentdynWarning, match="2024-03-32"):
        assert ld.read(long_file(tmp_path / "slip.csv", "2024-03-32T00:00:00")).sizes["obs"] == 2000


def test_a_footer_in_the_column_of_ids_does_not_hide_the_series(tmp_path):
    (tmp_path / "stars.csv").write_text((FILES / "long_with_errors.csv").read_text() + "End of export\n")
    assert set(ld.read(tmp_path / "stars.csv").series.values) == {"815", "702", "701"}

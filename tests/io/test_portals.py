"""Kinds of trap in what portals and instruments write. The files in `files/portals` hold more."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import latentdyn as ld

HOURS = pd.date_range("2024-03-09 22:00", periods=12, freq="h")
LEVELS = [3.1, 3.5, 2.9, 3.3, 3.8, 3.0, 2.7, 3.6, 3.2, 3.4, 2.8, 3.7]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return ld.read(tmp_path / "data.csv", **options)

    return read


def rows(pattern):
    serials = (HOURS - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    each = zip(HOURS, LEVELS, serials, HOURS - pd.Timedelta("1h"))
    return "".join(
        pattern.format(k=k, t=t, v=v, serial=s, early=e, hour=e.hour + 1, hhmm=100 * t.hour) + "\n"
        for k, (t, v, s, e) in enumerate(each)
    )


@pytest.mark.parametrize(
    ("header", "pattern", "offset"),
    [
        ("Date,level", "{serial:.6f},{v}", 0),
        ("Date,Time,level", "{t:%Y%m%d},{hhmm},{v}", 0),
        ("year,month,day,hour,level", "{early:%Y,%m,%d},{hour},{v}", 0),
        ("year,month,day,hhmm,level", "{t:%Y,%m,%d},{hhmm},{v}", 0),
        ("year,jday,hour,level", "{t:%Y,%j,%H},{v}", 0),
        ("MESS_DATUM;QN_3;level;eor", "{t:%Y%m%d%H};{k};{v};eor", 0),
        ("TIMESTAMP_START,TIMESTAMP_END,level", "{t:%Y%m%d%H%M},{t:%Y%m%d%H}59,{v}", 0),
        ("Data_Point,time (CET),level", "{k},{t},{v}", 1),
        ("time,level\nhours since 2024-03-09 22:00 -06:00,m", "{k},{v}", -6),
        ("".join(f"setting {n}: {n / 7:.3f}, in volts\n" for n in range(60)) + "time,level", "{t},{v}", 0),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_times_are_right_and_only_readings_become_channels(read, header, pattern, offset):
    data = read(f"{header}\n{rows(pattern)}")
    assert (list(data), data.level.values.tolist()) == (["level"], LEVELS)
    np.testing.assert_array_equal(data.time, HOURS - pd.Timedelta(hours=offset))


def test_a_header_can_be_named_and_an_error_offers_that(read):
    text = "when,how much\n" + "some,words\n" * 8 + rows("{k},{v}")
    with pytest.raises(ld.DataError, match="--header"):
        read(text)
    assert read(text, header=1, time="when")["how much"].values.tolist() == LEVELS
    assert read(rows("{t},{v}"), header=0)["column 2"].values.tolist() == LEVELS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["Temp °C", "Höhe µm", "Niveau élevé ‰"])
def test_the_usual_encodings_need_no_option(read, encoding, name):
    assert list(read(f"time,{name}\n{rows('{t},{v}')}".encode(encoding))) == [name]


def test_text_that_is_no_utf8_loses_no_byte_and_another_encoding_can_be_named(read):
    (name,) = read(f"time,Temp °C,note\n{rows('{t},{v},x')}2024-03-11 00:00:00,3.0,é".encode()[:-1])
    assert name.encode("cp1252").decode() == "Temp °C"
    assert list(read(f"time,水位\n{rows('{t},{v}')}".encode("shift_jis"), encoding="shift_jis")) == ["水位"]


def test_json_lines(read):
    lines = (json.dumps({"time": time.isoformat(), "water": {"level": level}}) for time, level in zip(HOURS, LEVELS))
    assert read("\n".join(lines))["water.level"].values.tolist() == LEVELS


def test_whole_numbers_in_a_column_named_sensor_are_readings_unless_times_repeat(read):
    assert list(read("time,sensor\n" + "".join(f"{k},{500 + k % 9}\n" for k in range(200)))) == ["sensor"]
    assert (
        len(set(read("time,sensor,x\n" + "".join(f"{k // 2},{k % 2},{k}.5\n" for k in range(200))).series.values)) == 2
    )


def test_a_quoted_line_break_in_the_first_row_stays_in_its_cell(read):
    data = read('station,time,level\n"North Pier\nsecond line",2024-03-09,0.9\n' + rows("Harbour,{t},{v}"))
    assert set(data.series.values) == {"North Pier\nsecond line", "Harbour"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,variable,value\n2024-03-09,LEVEL,1\n" + rows("{t},level,{v}"), "channels.*almost alike"),
        ("time,x,y\n" + rows("{t},{v},fault {k}") + "2024-03-11,1,2\n2024-03-12,1,3\n", "'y' is mostly text"),
    ],
    ids=["twins", "lost"],
)
def test_a_split_or_lost_channel_warns(read, text, message):
    with pytest.warns(ld.LatentdynWarning, match=message):
        read(text)


def test_a_missing_value_for_one_channel_is_spelled_as_on_the_command_line():
    data = ld.read(pd.DataFrame({"time": [1, 2], "a": [0, 3], "b": [0, 4]}), missing="a=0")
    assert (data.a.count(), data.b.count()) == (1, 2)


def test_a_zone_in_cf_units_is_applied_once(tmp_path):
    time = ("time", np.arange(12.0), {"units": "hours since 2024-03-09 22:00 -06:00"})
    xr.Dataset({"x": ("time", LEVELS)}, {"time": time}).to_netcdf(tmp_path / "zoned.nc", engine="h5netcdf")
    np.testing.assert_array_equal(
        ld.read(tmp_path / "zoned.nc", timezone="America/Chicago").time, HOURS + pd.Timedelta("6h")
    )


def test_a_year_of_360_days_is_stretched_over_the_real_one():
    time = ("time", [0.0, 59, 180, 360], {"units": "days since 2021-01-01", "calendar": "360_day"})
    days = (
        ld.read(xr.Dataset({"x": ("time", LEVELS[:4])}, {"time": time})).time - np.datetime64("2021")
    ) / np.timedelta64(1, "D")
    np.testing.assert_allclose(days, np.array([0, 59, 180, 360]) * 365 / 360)


def test_a_packed_dataset_is_read_in_its_real_units_without_a_warning():
    packing = {"scale_factor": 0.01, "add_offset": 20.0, "_FillValue": -32768, "valid_range": np.int16([-500, 500])}
    packed = xr.Dataset({"x": ("time", np.int16([100, -32768, 900, -50]), packing)}, {"time": HOURS[:4]})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_allclose(ld.read(packed).x, [21, np.nan, np.nan, 19.5])

"""Files that no reader was written for: blocks, settings, codes and zones; and refusals whose advice works."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dateutil import tz

import latentdyn as ld
from support.doubts import NO_SKILL, may_warn

LOGGERS = Path(__file__).parents[1] / "files" / "loggers"
LEVELS = [3.1, 3.5, 2.9, 3.3, 3.8, 3.0, 2.7, 3.6, 3.2, 3.4]
HOURS = pd.date_range("2024-03-14 20:00", periods=10, freq="h")


@pytest.fixture
def quietly(read):
    def quietly(text, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("error", ld.LatentdynWarning)
            return read(text, **options)

    return quietly


def rows(pattern, which=slice(None)):
    each = list(enumerate(zip(HOURS, LEVELS)))[which]
    return "".join(
        pattern.format(k=k, t=t, v=v, w=round(v + 50, 1), band="gr"[k % 2], m=round(v + 9 * (k % 2), 1)) + "\n"
        for k, (t, v) in each
    )


@pytest.mark.parametrize(
    "text",
    [
        "time,level\n" + rows("{t},{v}", slice(4)) + "time,level\n" + rows("{t},{v}", slice(4, None)),
        "time;level\n" + rows("{t};{v}", slice(9)) + "\ntime;level\n" + rows("{t};{v}", slice(9, None)),
        "Columns: time level\nnodata = -1\n" + rows("{t:%Y-%m-%dT%H:%M} {v}") + "2024-04-01T00:00 -1\n",
        "Date (DD/MM/YY),Time (HH:MM),level\n" + rows("{t:%d/%m/%y,%H:%M},{v}"),
        "Date (DDMMYY),Time (HHMMSS),level\n" + rows("{t:%d%m%y,%H%M%S},{v}"),
        "clock,level\nDate: 2024-03-14\n"
        + rows("{t:%H:%M},{v}", slice(4))
        + "Date: 2024-03-15\n"
        + rows("{t:%H:%M},{v}", slice(4, None)),
        "Start time: 2024-03-14 20:00\nInterval (min): 60\nlevel,other\n" + rows("{v},{w}"),
        "place," + ",".join(HOURS.strftime("%Y-%m-%d %H:%M")) + "\nlevel," + ",".join(map(str, LEVELS)) + "\n",
        "time,level\n" + rows("{t},{v}") + "End of export\nChecked by the operator\n",
        "      Date     Time level other\n" + rows("{t} {v:5} {w:5}", slice(9)) + rows("{t} {v:5}", slice(9, None)),
    ],
    ids="repeated last_row settings pattern digits labels interval across footer fixed_width".split(),
)
def test_ordinary_layouts_read_alike_without_an_option_or_a_warning(quietly, text):
    level = quietly(text).level.dropna("obs")
    assert level.values.tolist() == LEVELS
    np.testing.assert_array_equal(level.time, HOURS)


TWO_RUNS = "Dry\ntime,level\n" + rows("{k},{v}") + "\nWet\ntime,level\n" + rows("{k},{w}")


def test_tables_at_the_same_times_are_told_apart_by_title_or_chosen(read, quietly):
    both = quietly(TWO_RUNS)
    np.testing.assert_allclose(
        [both[name].dropna("obs") for name in ("Dry level", "Wet level")], [LEVELS, np.add(LEVELS, 50)]
    )
    assert quietly(TWO_RUNS, table=1).level.values.tolist() == LEVELS
    assert quietly(TWO_RUNS, table="Wet").level.min() > 50
    with pytest.raises(ld.DataError, match="one of: 1 Dry, 2 Wet"):
        read(TWO_RUNS, table=3)
    untitled = quietly(TWO_RUNS.replace("Dry\n", "").replace("Wet\n", ""))
    assert (untitled["table 1 level"].values.tolist(), untitled["table 2 level"].min() > 50) == (LEVELS, True)


def test_sheets_that_cover_the_same_times_are_told_apart_or_chosen(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name, count in (("short", 4), ("long", 10)):
            pd.DataFrame({"time": HOURS, "level": LEVELS})[:count].to_excel(book, sheet_name=name, index=False)
    assert ld.read(tmp_path / "book.xlsx").count().to_pandas().to_dict() == {"short level": 4, "long level": 10}
    assert ld.read(tmp_path / "book.xlsx", table="short").sizes["obs"] == 4


@pytest.mark.parametrize(
    ("text", "flag", "options", "times"),
    [
        ("level,other\n" + rows("{v},{w}"), "--interval", {"interval": 0.5, "first_time": 2}, 2 + np.arange(10) / 2),
        ("level,other\n" + rows("{v},{w}"), "--interval", {"interval": "1h", "first_time": "2024-03-14 20:00"}, HOURS),
        ("level,other\n" + rows("{v},{w}"), "--interval", {"interval": "30min"}, np.arange(10) / 2),
        (
            "level,other\n" + rows("{v},{w}"),
            "--interval",
            {"interval": "1M", "first_time": "2020-01"},
            pd.date_range("2020", periods=10, freq="MS"),
        ),
        (rows("{v},{k},{w}"), "--names", {"names": "level,time,other"}, range(10)),
        (
            "x," + ",".join(map(str, range(10))) + "\nlevel," + ",".join(map(str, LEVELS)),
            "--transpose",
            {"transpose": True},
            range(10),
        ),
        (
            "time,level\n" + rows("{t} IST,{v}"),
            "--timezone",
            {"timezone": "Asia/Kolkata"},
            HOURS - pd.Timedelta("5.5h"),
        ),
        (
            "y,m,d,level\n" + rows("{t:%Y,%b,%d %H},{v}"),
            "--time",
            {"time": "y,m,d", "time_format": "%Y %b %d %H"},
            HOURS,
        ),
    ],
)
def test_following_a_refusals_advice_reads_the_file(read, quietly, text, flag, options, times):
    with pytest.raises(ld.DataError, match=flag):
        read(text)
    data = quietly(text, **options)
    assert data.level.values.tolist() == LEVELS
    np.testing.assert_array_equal(data.time, times)


def test_times_that_no_calendar_has_are_refused_with_a_way_out():
    with pytest.raises(ld.DataError, match="'number' for --time-format"):
        ld.read(LOGGERS / "cf_epoch_1582.nc")


@pytest.mark.parametrize(
    "text",
    [
        "oid,expid,hjd,mjd,mag,magerr,filtercode\n" + rows("7,{k}1,245800{k}.5,5800{k}.001,{m},0.0{k}1,{band}"),
        "HJD,UT Date,mag,mag_err,Filter\n" + rows("245800{k}.5,2017-09-1{k}.25,{m},0.0{k}1,{band}"),
        "###MJD m dm F\n" + rows("5800{k}.5 {m} 0.0{k}1 {band}"),
        "Time(s)\tMag\tMagErr\tFilter\n" + rows("{k}.5\t{m}\t0.0{k}1\t{band}"),
    ],
)
def test_a_light_curve_is_parted_by_its_filters(quietly, text):
    data = quietly(text)
    assert (list(data), data.g.dropna("obs").values.tolist(), len(np.unique(data.time))) == (
        ["g", "r"],
        LEVELS[::2],
        10,
    )


def test_any_codes_that_sort_a_columns_values_apart_are_refused(read, quietly):
    text = "time,what,amount\n" + rows("{k},{band},{m}")
    with pytest.raises(ld.DataError, match=r"'what'.* seems to name quantities.*--channel"):
        read(text)
    assert quietly(text, channel="what", value="amount").g.dropna("obs").values.tolist() == LEVELS[::2]


@may_warn(NO_SKILL)
def test_additional_doses_fall_at_their_times_and_a_table_with_two_analytes_is_imputed_in_place(quick):
    data = ld.read(LOGGERS / "nonmem_addl.csv")
    assert data.time[(data.AMT > 0) & (data.series == "1")].values.tolist() == [0, 12, 24, 36, 48, 60]
    table = pd.read_csv(LOGGERS / "nonmem_dvid.csv", na_values=".")
    holed = table.assign(DV=table.DV.mask(table.index == table.index[table.DVID == 2][2]))
    filled = quick(steps=1, impulses="AMT").fit(table).impute(holed)
    assert filled.DV[table.DVID == 2].min() > table.DV[table.DVID == 1].max()


@may_warn("many times repeat")
def test_the_users_zone_outranks_abbreviations_which_still_settle_the_repeated_hour(read, quietly):
    text = "time,x\n2023-10-29 02:30 CET,2\n2023-10-29 02:30 CEST,1\n2023-10-29 03:30 CET,3\n"
    data = quietly(text, timezone="Europe/Rome")
    assert data.x.values.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(data.time, pd.date_range("2023-10-29 00:30", periods=3, freq="h"))
    with pytest.warns(ld.LatentdynWarning, match="marked CEST, CET, but are read in the zone Asia/Tokyo"):
        assert read(text, timezone="Asia/Tokyo").time[-1] == np.datetime64("2023-10-28T18:30")


def test_a_dateutil_zone_keeps_its_name():
    table = pd.DataFrame({"time": HOURS.tz_localize(tz.gettz("Europe/Rome")), "x": LEVELS})
    assert ld.read(table).time.timezone == "Europe/Rome"


def test_a_flag_of_unknown_meaning_keeps_its_readings_with_a_warning():
    flag = ("time", np.int8([0, 1, 2, 0]), {"flag_values": [0, 1, 2], "flag_meanings": "good icing not_good"})
    data = xr.Dataset({"x": ("time", LEVELS[:4], {"ancillary_variables": "qc"}), "qc": flag}, {"time": HOURS[:4]})
    with pytest.warns(ld.LatentdynWarning, match="1 readings that 'qc' flags as 'icing'"):
        np.testing.assert_array_equal(ld.read(data).x, [3.1, 3.5, np.nan, 3.3])


def test_bands_such_as_under_18_are_labels_and_no_limits(quietly):
    text = "id,band_of_age,time,x\n" + rows("1,<18,{k},{v}") + rows("2,>= 65,{k},{w}")
    assert set(quietly(text).band_of_age.values) == {"<18", ">= 65"}

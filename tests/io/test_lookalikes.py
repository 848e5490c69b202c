"""Each guess of the reader beside its nearest look-alike, which is read as it stands or refused with both options."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.io import reading
from support.doubts import may_warn
from support.fitting import fit_only, structural

RNG = np.random.default_rng(0)
ROWS = np.arange(240)
HOURS = pd.date_range("2024-05-01", periods=240, freq="h")
TEMP = RNG.normal(20, 1, 240).round(2)
WALK = np.cumsum(RNG.choice([-1, 1], 240))
WAVE = (10 * np.sin(ROWS / 15)).round()
RAIN = np.where(RNG.random(240) < 0.2, RNG.gamma(1, 3, 240).round(1), 0)


@pytest.fixture(params=["frame", "file"])
def read(request, tmp_path):
    def read(table, **options):
        table.to_csv(tmp_path / "data.csv", index=False)
        return ld.read(table if request.param == "frame" else tmp_path / "data.csv", **options)

    return read


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "data.csv").write_text(text if isinstance(text, str) else text.to_csv(index=False))
        return ld.read(tmp_path / "data.csv", **options)

    return read


def beside_temp(name, values):
    return pd.DataFrame({"time": HOURS, name: values, "temp": TEMP})


def alone(values):
    return pd.DataFrame({"time": np.arange(len(values)), "x": values})


def names(data):
    return list(dict.fromkeys(data.series.values.astype(str)))


@pytest.mark.parametrize(
    "values",
    [
        np.repeat([-200, -100, 0, 100, 200], 9),
        np.tile([-200, 0, 200], 9),
        np.repeat([999, 899, 799, 749, 699], 9),
        np.repeat([9999, 8999, 8499], 9),
        [12, 18, 27, 41, 60, 92, 135, 205, 300, 452, 671, 999],
        [410, 35, 999, 760, 770, 120, 745, 90, 300, 755],
        [-940, -999, -870, -910, -985, -890],
        np.minimum(32767, (34000 * np.sin(ROWS / 30)).round()),
    ],
    ids=["ladder", "three rungs", "price", "dear price", "growth", "long tail", "near", "saturated"],
)
def test_a_code_that_continues_the_readings_is_a_reading(read, values):
    np.testing.assert_array_equal(read(alone(values)).x, values)


@pytest.mark.parametrize(
    ("values", "code"),
    [(TEMP, -99), (TEMP, 999), (400 + 30 * WALK + 900, -200), (RAIN, -99.9), (ROWS % 2, -99), (0 * ROWS, -9999)],
    ids=["decimals", "decimals above", "positive", "rain", "on and off", "dry"],
)
@may_warn("are taken as gaps")
def test_a_code_that_no_reading_could_be_is_a_gap_unless_told_otherwise(read, values, code):
    marked = np.where(ROWS % 40 == 7, code, values)
    np.testing.assert_array_equal(read(alone(marked)).x, np.where(ROWS % 40 == 7, np.nan, values))
    np.testing.assert_array_equal(read(alone(marked), missing="none").x, marked)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (np.repeat([999, 499, 449, 399], 9), 999),
        (np.tile([0, 0, -200], 9), -200),
        (np.tile([0, 999], 9), 999),
        (np.append(np.full(20, -200), np.arange(100)), -200),
        (np.full(9, -200), -200),
    ],
    ids=["list price", "pulses", "heater", "hold and sweep", "held"],
)
def test_a_code_that_could_be_either_is_refused_with_both_options(read, values, code):
    with pytest.raises(ld.DataError, match=f"'x={code}' if they are gaps, or 'x=none' if"):
        read(alone(values))
    np.testing.assert_array_equal(read(alone(values), missing="x=none").x, values)
    assert read(alone(values), missing=f"x={code}").x.count() == (values != code).sum()


@may_warn("are taken as gaps")
def test_a_code_is_settled_by_the_other_channels_and_by_the_training_data():
    table = pd.DataFrame({"time": ROWS, "x": np.where(ROWS < 200, TEMP, -200), "step": 100 * (ROWS // 9 % 4) - 200})
    assert ld.read(table.assign(dead=-200)).count().to_pandas().to_dict() == {"x": 200, "step": 240, "dead": 0}
    later = reading.tidy(table[(ROWS >= 200) & (table.step != -100)], {}, reading.tidy([table], {}, {}).options).data
    assert (later.x.count(), later.step.min()) == (0, -200)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("NO", 40 + WALK),
        ("N", 50 + WALK),
        ("N", 1 + ROWS),
        ("sample", RNG.permutation(5000)[:240]),
        ("index", 1000 + np.cumsum(RNG.integers(1, 30, 240))),
        ("dose", ROWS),
        ("Cd", RNG.normal(20, 3, 240).round()),
        ("soil Cd", RNG.integers(1, 4, 240)),
        ("Qa", RNG.normal(200, 30, 240).round()),
        ("QN", 30 * WAVE),
        ("pump_status", ROWS // 20 % 2),
        ("well", 200 + WAVE),
        ("location", WAVE),
        ("buoy", 90 + WALK),
        ("Id", 20 + WAVE),
        ("temp_error", TEMP - 20),
        ("run_hours", np.cumsum(ROWS % 24 > 0)),
        ("travel time", 30 + WAVE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_readings_are_a_channel_whatever_they_are_called(read, name, values):
    data = read(beside_temp(name, values))
    assert (list(data), names(data)) == ([name, "temp"], ["record"])
    np.testing.assert_allclose(data[name], values)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("No", 7 + ROWS),
        ("RECORD", 5000 + 10 * ROWS),
        ("index", RNG.permutation(240)),
        ("n", 1 + ROWS),
        ("temp_qc", RNG.integers(0, 4, 240)),
        ("temp_cd", ROWS // 100),
        ("status", ROWS // 100),
        ("temp_error", np.abs(TEMP - 20)),
        ("unix time", 1.7e9 + 3600 * ROWS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bookkeeping_is_set_aside_and_kept(read, name, values):
    data = read(beside_temp(name, values), time="time")
    assert list(data) == ["temp"]
    np.testing.assert_allclose(data[name], values)


@pytest.mark.parametrize("name", ["power", "run"])
@pytest.mark.parametrize("levels", [[0, 20, 50, 80], [0, 20] * 12, ["off", "on"] * 30], ids=["rising", "two", "text"])
@may_warn("many times repeat")
def test_a_setpoint_that_is_logged_before_and_after_each_step_parts_no_series(read, levels, name):
    length = 60 // len(levels)
    time = np.concatenate([np.arange(length + 1) + length * step for step in range(len(levels))])
    name = "heater" if isinstance(levels[0], str) else name
    data = read(pd.DataFrame({"time": time, name: np.repeat(levels, length + 1), "temp": TEMP[: len(time)]}))
    assert (names(data), data.temp.count()) == (["record"], len(time))
    assert isinstance(levels[0], str) or name in data.data_vars


def test_a_clock_that_leaves_summer_time_parts_no_series(read):
    local = pd.date_range("2024-10-26", periods=240, freq="15min", tz="Europe/Rome")
    table = pd.DataFrame({"time": local.tz_localize(None), "offset": local.strftime("%Z"), "temp": TEMP})
    assert names(read(table)) == ["record"]


@pytest.mark.parametrize(
    ("name", "labels", "time"),
    [
        ("well", 1 + ROWS % 6, ROWS),
        ("run", 1 + ROWS // 40, ROWS),
        ("site", 101 + 7 * (ROWS // 40), ROWS % 40),
        ("patient", RNG.integers(0, 6, 240), ROWS),
        ("star", RNG.choice([3, 4, 701, 702, 815, 9], 240), ROWS),
        ("heat", 10 * (ROWS // 40), ROWS % 40),
    ],
    ids=["in turn", "counted", "anew", "people", "mixed", "conditions"],
)
def test_numbers_that_behave_as_labels_name_the_series(read, name, labels, time):
    data = read(pd.DataFrame({"time": time, name: labels, "temp": TEMP}))
    assert (list(data), len(names(data))) == (["temp"], 6)
    assert name != "heat" or data.heat.values.tolist() == labels.tolist()


@pytest.mark.parametrize(
    "table",
    [
        beside_temp("location", 10 * (ROWS // 40)),
        beside_temp("well", RNG.normal(200, 2, 240).round()),
        beside_temp("campaign", np.repeat(list("ABC"), 80)).assign(time=HOURS + pd.to_timedelta(ROWS // 80 * 30, "D")),
        beside_temp("mode", np.where(ROWS // 30 % 2, "on", "off")).sort_values("mode", kind="stable"),
    ],
    ids=["steps", "noise", "pauses", "sorted by state"],
)
def test_a_column_that_may_or_may_not_name_series_is_refused_with_both_options(read, table):
    name = table.columns[1]
    with pytest.raises(ld.DataError, match=f"'{name}' for the first, or 'none' for the second"):
        read(table)
    assert len(names(read(table, series=name))) == table[name].nunique()
    one = reading.tidy(table, {"series": "none"}, {})
    assert names(one.data) == names(reading.tidy(table, {}, one.options).data) == ["record"]
    assert (name in one.data.data_vars) == (table[name].dtype.kind in "if")


@pytest.mark.parametrize(
    ("columns", "time", "wanted"),
    [
        ({"station": 101 + ROWS // 2 % 3, "layer": np.tile(["top", "bed"], 120)}, ROWS // 6, ["101/top", "101/bed"]),
        ({"site": np.repeat(["A", "B"], 120), "run": 1 + ROWS // 40}, ROWS % 40 + ROWS / 999, ["1", "2"]),
        ({"site": np.repeat(["A", "B"], 120), "run": 1 + ROWS // 40 % 3}, ROWS % 40 + ROWS / 999, ["A/1", "A/2"]),
    ],
)
def test_numbered_series_may_lie_within_others(read, columns, time, wanted):
    found = names(read(pd.DataFrame({"time": time, **columns, "temp": TEMP})))
    assert (len(found), found[:2]) == (6, wanted)


def test_a_channel_of_the_training_data_stays_one_in_a_few_later_rows():
    table = beside_temp("well", 200 + WAVE).assign(site="A")
    model = fit_only(structural, ld.LatentODE(), table.drop(columns="site"))
    for later in (table[20:28], table[20:28].drop(columns="site"), table[5:20].drop(columns="site")):
        assert model.predict(later, later.time[-1:]).well.sel(statistic="q50") == pytest.approx(210, abs=1)


WEEKS = pd.date_range("1990-01-01", periods=60, freq="7D")
SPOTS = pd.to_datetime(["1975-06-01", "1976-06-01"])


@pytest.mark.parametrize(
    "time",
    [
        WEEKS.append(pd.date_range("2020-01-01", periods=3, freq="7D")),
        SPOTS.append(WEEKS),
        WEEKS.append(SPOTS),
        SPOTS.append(WEEKS)[RNG.permutation(62)],
    ],
    ids=["resurvey", "early", "appended", "unsorted"],
)
def test_far_dates_that_may_be_true_are_kept(read, time):
    np.testing.assert_array_equal(read(pd.DataFrame({"time": time, "x": TEMP[: len(time)]})).time, time.sort_values())


@pytest.mark.parametrize(
    ("time", "year"),
    [
        (WEEKS[:30].append([SPOTS, WEEKS[30:]]), 1975),
        (WEEKS.append(pd.to_datetime(["2106-02-07"])), 2106),
    ],
)
def test_far_dates_that_are_doubtful_are_refused(read, time, year):
    with pytest.raises(ld.DataError, match=f"{year}.*mend or remove them; if the dates are right"):
        read(pd.DataFrame({"time": time, "x": TEMP[: len(time)]}))


def workbook(path, hidden=(), **sheets):
    with pd.ExcelWriter(path / "book.xlsx") as book:
        for title, table in sheets.items():
            table.to_excel(book, sheet_name=title, index=False)
            book.book[title].sheet_state = "hidden" if title in hidden else "visible"
    return path / "book.xlsx"


TABLE = pd.DataFrame({"time": HOURS, "temp": TEMP})


def test_a_hidden_sheet_is_read_only_when_it_is_named(tmp_path):
    path = workbook(tmp_path, ["scratch"], data=TABLE[:50], scratch=TABLE[50:])
    with pytest.warns(ld.LatentdynWarning, match=r"'scratch'.* hidden"):
        np.testing.assert_array_equal(ld.read(path).temp, TEMP[:50])
    np.testing.assert_array_equal(ld.read(path, table="scratch").temp, TEMP[50:])


@may_warn("tables are joined")
def test_sheets_and_files_that_share_a_few_rows_continue_each_other(tmp_path):
    data = ld.read(workbook(tmp_path, May=TABLE[:123], June=TABLE[120:]))
    np.testing.assert_array_equal(data.temp, TEMP)
    assert names(ld.read([TABLE[:123].assign(site="A"), TABLE[120:].assign(site="A")])) == ["A"]
    assert list(ld.read(workbook(tmp_path, N=TABLE[:160], S=TABLE[120:]))) == ["N temp", "S temp"]


@may_warn("tables are joined")
def test_sheets_at_other_levels_are_not_joined_but_a_trend_is(tmp_path):
    with pytest.raises(ld.DataError, match=r"'temp' lies near 20.* in 'air'.*--table"):
        ld.read(workbook(tmp_path, air=TABLE[:120], oven=TABLE[120:].assign(temp=TEMP[120:] + 80)))
    rising = TABLE.assign(temp=TEMP + ROWS)
    assert ld.read(workbook(tmp_path, May=rising[:120], June=rising[120:])).temp.count() == 240


@pytest.mark.parametrize(
    "shapes", [[(2, 50)], [(2, 50), (2, 50)], [(2, 40), (2, 58)], [(12, 7), (12, 11)], [(9, 2, 50)]], ids=str
)
def test_bare_arrays_with_time_on_their_last_axis_are_refused(shapes):
    arrays = [RNG.normal(size=shape) for shape in shapes]
    with pytest.raises(ld.DataError, match=r"If time runs along (its|their) last axis"):
        ld.read(arrays)
    assert len(ld.read([(np.arange(array.shape[-1]), array.swapaxes(-1, -2)) for array in arrays])) == shapes[0][-2]


def test_later_arrays_may_be_short_but_not_turned():
    remembered_options = reading.tidy(RNG.normal(size=(50, 6)), {}, {}).options
    assert len(reading.tidy(RNG.normal(size=(3, 6)), {}, remembered_options).data) == 6
    with pytest.raises(ld.DataError, match="last axis"):
        reading.tidy(RNG.normal(size=(6, 3)), {}, remembered_options)


@pytest.mark.parametrize(
    ("header", "time"),
    [("time", 1e7 * ROWS), ("elapsed", 1.7e9 + ROWS), ("time", 20240100 + ROWS), ("julian date", 59000 + ROWS)],
    ids=["long count", "elapsed", "no dates", "no spreadsheet"],
)
def test_numbers_that_only_resemble_dates_stay_numbers(read_text, header, time):
    np.testing.assert_array_equal(read_text(pd.DataFrame({header: time, "x": TEMP})).time, time)


def test_remarks_beside_sparse_readings_are_no_settings(read_text):
    remarks, lead = np.full(240, None), np.full(240, np.nan)
    remarks[[2, 9, 20]], lead[[2, 9, 20]] = ["first sample", "after rain", "bottle broke"], [0.4, 0.9, 0.5]
    assert read_text(TABLE.assign(remark=remarks, lead=lead)).lead.count() == 3


@may_warn("left out")
def test_a_word_for_the_weather_or_the_air_blanks_no_reading(read_text):
    assert read_text(TABLE.assign(air_quality=np.where(ROWS % 9, "good", "bad"), air_temp=TEMP)).air_temp.count() == 240
    assert read_text(TABLE.assign(quality=np.where(ROWS % 9, "good", "bad"))).temp.count() == 213


def test_a_column_called_value_beside_a_fixed_label_loses_no_other_channel(read):
    data = read(TABLE.assign(field="north", value=WAVE))
    np.testing.assert_array_equal(data.temp, TEMP)
    assert len(data.data_vars) == 2


def test_a_voltage_dv_beside_an_amount_is_no_table_of_doses(read):
    data = read(pd.DataFrame({"time": ROWS, "dV": WAVE, "amt": 1 + ROWS % 3, "rate": TEMP}))
    assert (list(data), data.sizes["obs"], data.dV.count()) == (["dV", "amt", "rate"], 240, 240)


def test_labels_that_resemble_blanks_or_numbers_with_a_unit_stay_labels(read_text):
    sites = pd.concat([TABLE.assign(site=name) for name in ("NA", "1A", "2A")])
    assert names(read_text(sites)) == ["NA", "1A", "2A"]
    assert names(read_text(sites[240:])) == ["1A", "2A"]


def test_a_whole_last_line_without_an_end_is_kept(read_text):
    assert read_text(TABLE.to_csv(index=False, float_format="%.2f").rstrip()).temp.count() == 240


@pytest.mark.parametrize("first", [0, 900])
def test_channels_that_are_called_by_their_wavelengths_are_not_times_along_a_row(read_text, first):
    spectra = pd.DataFrame({str(400 + 10 * k): TEMP + k for k in range(6)})
    table = pd.concat([pd.DataFrame({"time": first + ROWS}), spectra], axis=1)
    data = read_text(table)
    assert (list(data), data.time.values.tolist()) == (list(spectra), table.time.tolist())


def test_the_flux_through_a_filter_is_no_light_curve(read_text):
    data = read_text(TABLE.assign(filter=np.where(ROWS < 120, "old", "new"), flux=WAVE))
    assert (list(data), data.flux.count()) == (["temp", "flux"], 240)


def test_labels_that_end_in_a_letter_are_no_readings_in_that_unit(read):
    data = read(
        TABLE.assign(
            shift=[f"{1 + row % 3}{'AB'[row // 120]}" for row in ROWS], current=[f"{value} A" for value in WAVE]
        )
    )
    assert (list(data), data.current.units) == (["temp", "current"], "A")


def test_a_folder_loses_only_its_readme_and_its_licence(tmp_path):
    for name in ("licensed_wells.csv", "readme_meter.csv", "north.csv"):
        TABLE.to_csv(tmp_path / name, index=False)
    for name in ("README.md", "LICENSE", "licence.txt"):
        (tmp_path / name).write_text("Words.")
    assert names(ld.read(tmp_path)) == ["licensed_wells", "north", "readme_meter"]


def test_rows_that_open_with_a_word_are_no_footer(read_text):
    wells = pd.concat([TABLE.assign(well="12"), TABLE[:20].assign(well="B7")])[["well", "time", "temp"]]
    assert read_text(wells).temp.count() == 260


def test_a_few_columns_that_are_called_by_the_clock_are_no_day(read_text):
    data = read_text(pd.DataFrame({"date": WEEKS, "08:00": TEMP[:60], "20:00": TEMP[60:120]}))
    assert list(data) == ["08:00", "20:00"]


def test_days_that_start_at_midnight_do_not_close_their_intervals(read_text):
    assert "closes_interval" not in read_text(TABLE.rename(columns={"time": "weekend time"})).time.attrs
    assert "closes_interval" in read_text(TABLE.rename(columns={"time": "end time"})).time.attrs

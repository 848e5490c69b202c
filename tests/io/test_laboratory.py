"""What laboratories export: runs side by side, wells in turn, and the kinetic tables of plate readers."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

import latentdyn as ld

RNG = np.random.default_rng(0)
WELLS = ["A1", "A2", "A3", "B1", "B2", "B3"]
CYCLES = 8
SECONDS = 900 * np.arange(CYCLES)
READS = {
    "OD": RNG.uniform(0.1, 1, (CYCLES, len(WELLS))).round(3),
    "GFP": RNG.uniform(1000, 5000, (CYCLES, len(WELLS))).round(),
}
WARMTH = RNG.normal(37, 0.1, CYCLES).round(1)
COOLING = [RNG.normal(60, 5, count).round(2) for count in (9, 14, 6)]
STEPS = [1.0, 0.5, 2.0]


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def curves(data):
    """By series and channel, the times and the readings."""
    table = data.to_dataframe().melt(["series", "time"], list(data), "channel", "reading").dropna()
    return {key: (own.time.tolist(), own.reading.tolist()) for key, own in table.groupby(["series", "channel"])}


def assert_plate(data, names, times):
    """`names` are those of the channels by read, and `times` those of the cycles."""
    found = curves(data)
    assert set(data.series.values) == set(WELLS)
    for read, name in names.items():
        for well, values in zip(WELLS, READS[read].T):
            assert found[well, name] == (pytest.approx(times), values.tolist())


def clock(seconds):
    return f"{seconds // 3600}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"


def runs(time, reading, swapped=False):
    columns = []
    for number, (values, step) in enumerate(zip(COOLING, STEPS), 1):
        pair = [pd.Series(step * np.arange(len(values)), name=time.format(k=number, x="XYZ"[number - 1]))]
        pair.append(pd.Series(values, name=reading.format(k=number, x="XYZ"[number - 1])))
        columns += pair[::-1] if swapped else pair
    return pd.concat(columns, axis=1)


def assert_runs(data, names, channel):
    wanted = [((step * np.arange(len(values))).tolist(), values.tolist()) for values, step in zip(COOLING, STEPS)]
    assert curves(data) == {(name, channel): curve for name, curve in zip(names, wanted)}


@pytest.mark.parametrize(
    ("table", "names", "channel"),
    [
        (runs("Time (s) Run #{k}", "Temp (°C) Run #{k}"), ["Run #1", "Run #2", "Run #3"], "Temp (°C)"),
        (runs("Data Set {k}:Time(s)", "Data Set {k}:Temp"), ["Data Set 1", "Data Set 2", "Data Set 3"], "Temp"),
        (runs("Time (s) cup {x}", "Temp cup {x}"), ["X", "Y", "Z"], "Temp cup"),
        (runs("time{k}", "temp{k}"), ["1", "2", "3"], "temp"),
        (runs("time_{x}", "temp_{x}"), ["X", "Y", "Z"], "temp"),
        (runs("time", "temp"), ["1", "2", "3"], "temp"),
        (runs("time", "temp", swapped=True), ["1", "2", "3"], "temp"),
    ],
    ids=lambda value: value.columns[0] if isinstance(value, pd.DataFrame) else "",
)
def test_runs_side_by_side_are_series_with_their_own_times(opened, table, names, channel):
    assert_runs(opened(table).data, names, channel)
    assert_runs(opened(table, time=min(table, key=lambda name: "ime" not in name)).data, names, channel)
    assert_runs(ld.read(table), names, channel)


def test_a_run_whose_rows_are_out_of_order_keeps_its_own_times(opened):
    table = runs("Time (s) Run #{k}", "Temp Run #{k}")
    table.iloc[:, 2:4] = table.iloc[np.random.default_rng(0).permutation(14), 2:4].to_numpy()
    assert_runs(opened(table).data, ["Run #1", "Run #2", "Run #3"], "Temp")


def test_runs_take_their_names_from_the_line_above(opened):
    text = "tea,,milk,,oil,\n" + runs("time", "temp").to_csv(index=False)
    assert_runs(opened(text).data, ["tea", "milk", "oil"], "temp")


def test_runs_with_a_date_each_share_their_elapsed_time(opened):
    table = runs("Time (s) Run #{k}", "Temp Run #{k}")
    for number in (3, 2, 1):
        start = pd.Timestamp(2024, 5, 13, number) + pd.to_timedelta(table[f"Time (s) Run #{number}"], "s")
        table.insert(2 * number - 2, f"Date and Time Run #{number}", start.dt.strftime("%m/%d/%Y %I:%M:%S %p"))
    assert_runs(opened(table).data, ["Run #1", "Run #2", "Run #3"], "Temp")


def test_stamps_of_whole_seconds_give_way_to_a_finer_elapsed_time(opened):
    table = pd.DataFrame({"Date and Time": [f"05/13/2024 10:00:0{k // 4}" for k in range(14)], "x": COOLING[1]})
    assert opened(table.assign(**{"Time (s)": np.arange(14) / 4})).data.time.values.tolist() == list(np.arange(14) / 4)
    slow = table.assign(**{"Date and Time": [f"05/13/2024 10:{k:02d}:00" for k in range(14)], "Time (s)": range(14)})
    assert opened(slow).data.time.dtype.kind == "M"


def test_a_long_report_below_the_runs_is_a_footer(opened):
    report = "".join(f"Setting {chr(65 + k % 26)}      {k}.0\n" for k in range(60))
    assert_runs(opened(runs("time", "Abs").to_csv(index=False) + "\n" + report).data, ["1", "2", "3"], "Abs")


def test_sensors_with_a_date_and_a_clock_each(opened):
    rows = [
        [f"2024-05-{k + 13}", "10:00", COOLING[0][k], f"2024-06-{k + 13}", "11:30", COOLING[1][k]] for k in range(9)
    ]
    found = curves(opened("Date,Time,flow,Date,Time,level\n" + lines(rows)).data)
    assert found["record", "level"] == (list(pd.date_range("2024-06-13 11:30", periods=9)), COOLING[1][:9].tolist())


def test_a_time_that_must_be_named_is_that_of_its_own_run_only(opened):
    table = runs("X", "Y")
    with pytest.raises(ld.DataError, match="--time"):
        opened(table)
    assert_runs(opened(table, time="X").data, ["1", "2", "3"], "Y")


@pytest.mark.parametrize("time", ["time", "time_{x}", "{x} Time"])
def test_sensors_side_by_side_are_channels_with_their_own_times(opened, time):
    table = runs(time, "{x}")
    found = curves(opened(table).data)
    assert found["record", "Y"] == ((0.5 * np.arange(14)).tolist(), COOLING[1].tolist())
    assert found["record", "Z"] == ([0, 2, 4, 6, 8, 10], COOLING[2].tolist())


@pytest.mark.parametrize(
    "names", ["time,temp,pump time,pump flow", "time,temp,time2,flow", "time_utc,temp,time_local,flow"]
)
def test_an_hour_meter_or_a_second_clock_moves_no_reading(opened, names):
    table = pd.DataFrame(np.column_stack([np.arange(9), COOLING[0], np.arange(9) // 2 + 70, COOLING[1][:9]]))
    data = opened(table.set_axis(names.split(","), axis=1), time=names.split(",")[0]).data
    assert curves(data)["record", names.split(",")[-1]] == (list(range(9)), COOLING[1][:9].tolist())


def test_numbered_laps_beside_a_date_are_channels(opened):
    days = pd.date_range("2024-05-13", periods=9)
    laps = {"lap time 1": np.sort(COOLING[0]), "pulse 1": COOLING[0], "lap time 2": np.sort(COOLING[1][:9])}
    data = opened(pd.DataFrame({"date": days, **laps, "pulse 2": COOLING[1][:9]})).data
    assert (len(data), data.time.values.tolist()) == (4, days.values.astype("M8[us]").tolist())


def test_runs_in_different_units_of_time_are_refused(opened):
    table = runs("Time (s) Run #{k}", "Temp Run #{k}").rename(columns={"Time (s) Run #2": "Time (min) Run #2"})
    with pytest.raises(ld.DataError, match="different units"):
        opened(table)


def in_turn(well="Position"):
    rows = []
    for cycle in range(CYCLES):
        rows.append(["ref", None, SECONDS[cycle] - 1, 150.5])
        rows += [["read", name, SECONDS[cycle] + 150 * k, READS["OD"][cycle, k]] for k, name in enumerate(WELLS)]
    return pd.DataFrame(rows, columns=["kind", well, "time", "OD"])


@pytest.mark.parametrize("well", ["Position", "WellNum", "Well"])
def test_wells_in_turn_are_series_beside_marked_references(opened, well):
    found = curves(opened(in_turn(well), warns="8 rows have no series and are marked ['ref']").data)
    assert found == {
        (name, "OD"): ((SECONDS + 150 * k).tolist(), READS["OD"][:, k].tolist()) for k, name in enumerate(WELLS)
    }


def test_rows_that_only_lack_their_well_are_refused(opened):
    with pytest.raises(ld.DataError, match="8 rows have no readable series"):
        opened(in_turn("Well").assign(kind="read"))


def test_tariffs_that_are_spelled_like_wells_name_no_series(opened):
    table = pd.DataFrame({"time": range(48), "tariff": np.repeat(["P1", "P2", "P3"] * 2, 8), "x": READS["OD"].ravel()})
    assert set(opened(table).data.series.values) == {"record"}


def by_filter_set():
    return [
        [f"C{cycle + 1}", well, "X1", "", number, SECONDS[cycle] + 100 * number + k, READS[read][cycle, k], 0.0, 30.5]
        for cycle in range(CYCLES)
        for number, read in enumerate(READS, 1)
        for k, well in enumerate(WELLS)
    ]


def test_each_filter_set_of_a_biolector_is_a_channel(opened):
    settings = "PROTOCOL;demo\n\nFILTERSET;FILTERNAME;EX [nm];GAIN\n 1;Biomass;620;20\n 2;GFP;488;60\n;;;15\n\n"
    names = "READING;WELLNUM;CONTENT;DESCRIPTION;FILTERSET;TIME [h];AMPLITUDE;PHASE;ACT TEMP [°C];COMMENTS\n"
    others = "K;;;;;0.5;;;;Open Cover, ;\nR;;;;1;0.7;50.27;0.0;33.7;reference\n"
    found = curves(opened(settings + names + others + lines(by_filter_set(), ";")).data)
    assert found["B1", "Biomass AMPLITUDE"] == ((SECONDS + 103).tolist(), READS["OD"][:, 3].tolist())
    assert found["B1", "GFP AMPLITUDE"] == ((SECONDS + 203).tolist(), READS["GFP"][:, 3].tolist())


def test_filter_sets_in_any_other_table_are_not_mixed(opened):
    table = pd.DataFrame(by_filter_set()).iloc[:, [1, 4, 5, 6]].set_axis(["Well", "Filterset", "Time", "Cal"], axis=1)
    with pytest.raises(ld.DataError, match=r"'Filterset'.*--channel"):
        opened(table)
    assert curves(opened(table, channel="Filterset", value="Cal").data)["A2", "2"][1] == READS["GFP"][:, 1].tolist()


def matrix(title, separator="\t", corner=""):
    rows = [[letter, *RNG.uniform(0, 1, 3).round(3), title] for letter in "AB"]
    return f"{title}\n" + lines([[corner, 1, 2, 3], *rows], separator) + "\n"


def down(read, wells=slice(None), unread=0):
    """A read as a table with a column for each well, and rows for the cycles that were never read."""
    rows = [[clock(time), warmth, *row] for time, warmth, row in zip(SECONDS, WARMTH, READS[read][:, wells])]
    rows += [["0:00:00", *[""] * (len(rows[0]) - 1)]] * unread
    return f"{read}\n\n" + lines([["Time", f"T° {read}", *WELLS[wells]], *rows], "\t") + "\n"


def across(read, planned=CYCLES):
    """A read as a table with a row for each well, of which the first was not read."""
    rows = [["Cycle Nr.", *range(1, planned + 1)], ["Time [s]", *SECONDS], ["Temp. [°C]", *WARMTH], ["H12"]]
    rows += [[well, *values] for well, values in zip(WELLS, READS[read].T)]
    return lines([*row, *[""] * (planned + 1 - len(row))] for row in [[read], *rows, [""]])


def cycles_down(read):
    rows = [[k + 1, SECONDS[k], WARMTH[k], *READS[read][k]] for k in range(CYCLES)]
    rows += [[k + 1, *[""] * (len(WELLS) + 2)] for k in range(CYCLES, 20)]
    return f"{read}\n" + lines([["Cycle Nr.", "Time [s]", "Temp. [°C]", *WELLS], *rows]) + "\n"


def reads_in_one_row(gap):
    times = [f"{time // 3600} h " + (f"{time // 60 % 60} min" if time % 3600 else "") for time in SECONDS]
    rows = [["Well Row", "Well Col", "Content", *np.repeat(list(READS), CYCLES)], ["", "", "Time", *times, *times]]
    rows += [[*well, f"Sample X{k}", *READS["OD"][:, k], *READS["GFP"][:, k]] for k, well in enumerate(WELLS)]
    return ("Test name: growth,Date: 15/10/2025\n\n" + lines(rows)).replace("\n", gap)


SETTINGS = "Software Version\t3.10\nDate\t5/4/2021\nTime\t9:00:00 AM\nReader Type:\tSynergy\n\n"
ROW_SETTINGS = "Device: reader,,,Serial number: 1306\nGain,,,64,Optimal (80%),51\nStart Time:,21/01/2015 13:36:54\n\n"
LAYOUT = "Layout\n\t1\t2\t3\nA\tBLK\tSPL1\tSPL2\tWell ID\n\t\t10\t20\tConc/Dil\nB\tBLK\tSPL3\tSPL4\tWell ID\n\n"
LISTED = "Results\nWell\tMax V\tR-Squared\tt at Max V\n" + lines([[w, 1.5, 0.9, "0:30:00"] for w in WELLS], "\t")
WITH_UNITS = lines([["", *(f"{t}s" for t in SECONDS)], ["", *(f"{x} °C" for x in WARMTH)]])
WITH_UNITS += lines([well, *values] for well, values in zip(WELLS, READS["OD"].T))
BOTH = {"OD": "OD", "GFP": "GFP"}


@pytest.mark.parametrize(
    ("text", "names", "times"),
    [
        (SETTINGS + down("OD") + matrix("Max V") + matrix("Lagtime"), {"OD": "value"}, SECONDS / 3600),
        (SETTINGS + LAYOUT + down("OD", unread=9) + down("GFP", unread=9) + matrix("Max V"), BOTH, SECONDS / 3600),
        (SETTINGS + down("OD") + matrix("Max V") + down("GFP") + matrix("Max V"), BOTH, SECONDS / 3600),
        ("".join(down(read, half) for read in READS for half in (slice(3), slice(3, 6))), BOTH, SECONDS / 3600),
        (ROW_SETTINGS + across("OD") + "End Time:,22/01/2015 10:18:25\n", {"OD": "value"}, SECONDS),
        (ROW_SETTINGS + across("OD", 30) + across("GFP", 30) + matrix("Blank", ",", "<>"), BOTH, SECONDS),
        (ROW_SETTINGS + cycles_down("OD") + cycles_down("GFP") + "End Time:,22/01/2015 10:18\n", BOTH, SECONDS),
        ((down("OD") + down("GFP")).replace("T° GFP", '"T° 485,528"').replace("\t", ","), BOTH, SECONDS / 3600),
        (down("OD") + down("GFP").replace("Time", "TIME"), BOTH, SECONDS / 3600),
        (across("OD").replace(",6300", ',"6,300.0"'), {"OD": "value"}, SECONDS),
        (WITH_UNITS, {"OD": "value"}, SECONDS),
        (reads_in_one_row("\n"), BOTH, SECONDS / 3600),
        (reads_in_one_row("\n\n"), BOTH, SECONDS / 3600),
        (lines([["", *WELLS], *([f"{t}s", *row] for t, row in zip(SECONDS, READS["OD"]))]), {"OD": "value"}, SECONDS),
    ],
    ids="one stopped between halves across planned cycles commas upper thousands units row spaced suffixed".split(),
)
def test_a_plates_wells_are_channels_or_else_series(opened, text, names, times):
    found = curves(opened(text).data)
    assert not [name for _, name in found if "Cycle" in name]
    for read in names:
        assert (pytest.approx(times), READS[read][:, 4].tolist()) in [found[key] for key in found if "B2" in key[1]]
    assert_plate(opened(text, series="columns").data, names, times)


def test_a_plates_temperature_goes_with_each_well(opened):
    found = curves(opened(SETTINGS + down("OD"), series="columns").data)
    assert [found[well, "T° OD"][1] for well in WELLS] == [WARMTH.tolist()] * len(WELLS)


def test_a_list_of_results_is_named_and_left_out(opened):
    tidy = opened(SETTINGS + down("OD") + LISTED, warns="table 2 of 2, with 6 rows", series="columns")
    assert_plate(tidy.data, {"OD": "value"}, SECONDS / 3600)


def test_a_block_for_each_well_keeps_the_wells_name(opened):
    blocks = [
        lines([["Cycles / Well"], [well, *range(1, CYCLES + 1)], ["Time [s]", *SECONDS], ["Mean", *values], [""]])
        for well, values in zip(WELLS, READS["OD"].T)
    ]
    assert_plate(opened("".join(blocks), series="columns").data, {"OD": "Mean"}, SECONDS)


def test_a_sheet_whose_clocks_pass_a_day(opened):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append([600])
    book.active.append([None, "Time", *WELLS])
    for cycle, row in enumerate(READS["OD"]):
        book.active.append([None, cycle / 4, *row])
        book.active.cell(cycle + 3, 2).number_format = "h:mm:ss"
    book.active.append(["End of run", datetime.date(2024, 5, 13)])
    book.save(file)
    assert_plate(opened(file.getvalue(), "plate.xlsx", series="columns").data, {"OD": "value"}, 6 * np.arange(CYCLES))


def softmax(layout, times):
    rows = [["Time", "Temperature(¡C)", *WELLS], *([time, 37.0, *row] for time, row in zip(times, READS["OD"]))]
    return f"##BLOCKS= 1\nPlate:\tPlate1\t1.3\t{layout}\tKinetic\tAbsorbance\n" + lines(rows, "\t") + "\n~End\n"


@pytest.mark.parametrize(
    ("times", "hours"),
    [
        ([f"{k * 5}:30" for k in range(CYCLES)], (5 * np.arange(CYCLES) + 0.5) / 60),
        (
            "0:00 20:00 40:00 1:00:00 12:00:00 23:00:00 1.00:00:00 2.06:30:00".split(),
            [0, 1 / 3, 2 / 3, 1, 12, 23, 24, 54.5],
        ),
    ],
)
def test_softmax_counts_minutes_and_then_hours_and_days(opened, times, hours):
    assert_plate(opened(softmax("TimeFormat", times).encode("utf-16"), series="columns").data, {"OD": "value"}, hours)


@pytest.mark.parametrize("options", [{}, {"transpose": True}, {"interval": 1}, {"header": 2}])
@pytest.mark.parametrize(
    ("content", "name", "said"),
    [
        (SETTINGS + matrix("600"), "plate.txt", "matrices in the shape of a plate"),
        ("".join(f"Time [s],{t}\n" + matrix("OD", ",", "<>") for t in SECONDS), "a.csv", "matrices in the shape"),
        (softmax("PlateFormat", [f"{k}:00" for k in range(CYCLES)]), "plate.txt", "SoftMax Pro's plate layout"),
        ('<?xml version="1.0"?>\n<GraphPadPrismFile><d>1</d><d>2</d></GraphPadPrismFile>', "fit.xml", "Prism"),
        (b"PK\x03\x04\0\0", "fit.prism", "Prism"),
        ("<Document><DataSet>1</DataSet></Document>", "cooling.cmbl", "Vernier"),
    ],
    ids="endpoint cycles softmax pzfx prism vernier".split(),
)
def test_what_is_not_read_is_refused_by_name_whatever_the_options(opened, content, name, said, options):
    with pytest.raises(ld.DataError, match=said):
        opened(content, name, **options)


def test_plain_text_under_a_vendors_suffix_and_lettered_rows_under_times_are_read(opened):
    assert list(opened("time,x\n1,2.5\n2,3.5\n", "serial.cap").data) == ["x"]
    assert list(opened(matrix("", ",", "time").replace(",\n", "\n"), transpose=True).data) == ["A", "B"]


def test_a_row_of_readings_is_never_taken_for_the_times(opened):
    rows = [
        ["Well", *(f"Raw Data {k}" for k in range(CYCLES))],
        *([w, *np.sort(v)] for w, v in zip(WELLS, READS["OD"].T)),
    ]
    with pytest.raises(ld.DataError, match="put one there that opens with 'time'"):
        opened(lines(rows), transpose=True)


@pytest.mark.parametrize(
    ("columns", "series", "channels"),
    [
        (["control", "dose 1", "dose 2", "sham"], ["control", "dose 1", "dose 2", "sham"], ["value"]),
        (["a mass (g)", "b mass (g)", "c mass (g)", "d mass (g)"], ["a", "b", "c", "d"], ["mass (g)"]),
        (["OD run 1", "pH run 1", "OD run 2", "pH run 2"], ["run 1", "run 2"], ["OD", "pH"]),
    ],
)
def test_any_columns_may_be_series(columns, series, channels):
    table = pd.DataFrame(READS["OD"][:, :4], columns=columns).assign(time=SECONDS)
    found = curves(ld.read(table, series="columns"))
    assert [found[name, channel][1] for name in series for channel in channels] == READS["OD"][:, :4].T.tolist()


def test_titled_tables_may_be_series_and_limits_follow_their_wells(opened):
    text = "Dry\ntime,x,y\n1,2.5,7\n2,3.5,8\n3,<0.5,6\n\nWet\ntime,x,y\n1,4.5,9\n2,5.5,7\n3,1.5,5\n"
    data = opened(text, series="columns").data
    assert curves(data)["Wet", "y"] == ([1, 2, 3], [9, 7, 5])
    assert data.to_dataframe().dropna(subset="x_below")[["series", "time", "x_below"]].values.tolist() == [
        ["Dry", 3, 0.5]
    ]


def test_the_wells_of_several_plates_stay_apart():
    plates = xr.Dataset({well: (("plate", "time"), READS["OD"][:, [k, k + 3]].T) for k, well in enumerate(WELLS[:3])})
    found = curves(ld.read(plates.assign_coords(plate=["old", "new"], time=SECONDS), series="columns"))
    assert (len(found), found["new/A2", "value"][1]) == (6, READS["OD"][:, 4].tolist())


def test_columns_in_different_units_are_no_series_of_one_channel():
    with pytest.raises(ld.DataError, match="another unit"):
        ld.read(pd.DataFrame({"time": [1, 2], "a (g)": [1.5, 2], "air (K)": [290.5, 291]}), series="columns")


def test_a_model_reads_later_plates_as_its_own_and_fills_their_cells():
    time = np.linspace(0, 6, 20)
    exact = np.outer(np.exp(-0.4 * time), [2, 3, 4, 5, 6, 7])
    table = pd.DataFrame(exact + RNG.normal(0, 0.01, exact.shape), columns=WELLS).assign(time=time)
    model = ld.LatentODE(dynamics="d value/dt = -k * value; k = 1").fit(ld.read(table, series="columns"))
    holed = table.copy()
    holed.loc[5, "A2"] = holed.loc[9, "B3"] = np.nan
    np.testing.assert_allclose(model.impute(holed)[WELLS], exact, atol=0.04)
    stacked = ld.read(table, series="columns").to_dataframe()
    assert set(model.forecast(stacked, horizon=1).series.values) == set(WELLS)
    assert model.residuals(table)[WELLS].std().between(0.5, 1.5).all()

    pairs = pd.concat(
        [table.time, holed.A2, table.time[::2].reset_index(drop=True), table.B1[::2].reset_index(drop=True)], axis=1
    )
    pairs.columns = ["time 1", "value 1", "time 2", "value 2"]
    pairs.loc[3, "value 2"] = np.nan
    filled = ld.LatentODE(dynamics="d value/dt = -k * value; k = 1").fit(pairs).impute(pairs)
    assert [filled.loc[5, "value 1"], filled.loc[3, "value 2"]] == pytest.approx([exact[5, 1], exact[6, 3]], abs=0.04)
    assert filled["value 2"].count() == 10

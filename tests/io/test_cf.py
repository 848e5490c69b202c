"""The CF conventions and UDUNITS: zones in units, bounds, flags and groups."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import latentdyn as ld

LEVELS = np.array([3.1, 3.5, 2.9, 3.3])
DAYS = pd.date_range("2024-03-01", periods=4)


def netcdf(data):
    return bytes(data.to_netcdf(engine="h5netcdf"))


@pytest.mark.parametrize(
    "origin",
    ["12:00:00 0:00", "12:00:00 5:30", "12:00 -6", "12:00:00 -6:00", "12:00:00.5 +0530", "12:00:00 01", "0:00"],
)
def test_a_zone_in_the_units_means_what_udunits_says(opened, origin):
    cf_units = pytest.importorskip("cf_units")
    units = f"seconds since 2024-03-01 {origin}"
    data = opened(
        netcdf(xr.Dataset({"x": ("time", LEVELS)}, {"time": ("time", np.arange(4.0), {"units": units})}))
    ).data
    unit, utc = (cf_units.Unit(text) for text in (units, "seconds since 2024-03-01"))
    assert (data.time.values[0] - DAYS.values[0]) / np.timedelta64(1, "s") == pytest.approx(unit.convert(0.0, utc))


@pytest.mark.parametrize(
    ("method", "first"), [("time: mean", 0), ("area: time: mean", 0), ("time: point", 3), ("area: mean", 3), ("", 3)]
)
def test_bounds_move_sums_and_means_but_no_instants(opened, method, first):
    hours = np.array([3.0, 6, 9, 12])
    variables = {
        "rain": ("time", LEVELS, {"cell_methods": "time: sum"}),
        "temp": ("time", LEVELS, {"cell_methods": method}),
        "spans": (("time", "ends"), np.column_stack([hours - 3, hours])),
    }
    time = ("time", hours, {"units": "hours since 2024-03-01", "bounds": "spans"})
    data = opened(netcdf(xr.Dataset(variables, {"time": time}))).data
    assert (data.time.dt.hour[0], "closes_interval" in data.time.attrs) == (first, first == 3)


def flagged(codes, **attributes):
    variables = {"x": ("time", LEVELS, {"ancillary_variables": "qc"}), "qc": ("time", codes, attributes)}
    return xr.Dataset(variables, {"time": DAYS})


BAD = "sensor_not_working no_signal not_reliable value_less_than_valid_min above_valid_range exceeds_maximum "
BAD += "instrument_error not_to_be_trusted not_in_range probably_bad non-functional"
GOOD = "no_qc_performed not_evaluated no_error no_rain not_flagged_bad within_valid_range probably_good not_above_max"


@pytest.mark.parametrize("meaning", [*BAD.split(), *GOOD.split()])
def test_a_flag_blanks_its_readings_only_if_its_words_are_bad(opened, meaning):
    data = opened(netcdf(flagged(np.int8([0, 0, 1, 0]), flag_values=[0, 1], flag_meanings=f"good {meaning}"))).data
    assert (2.9 in data.x.values) == (meaning in GOOD.split())


@pytest.mark.parametrize(
    "data",
    [
        flagged([0, 0, 1, 0], flag_values="0, 1", flag_meanings="good, bad"),
        flagged([0, 0, 1, 0], flag_values="0b, 1b", flag_meanings="good bad"),
        flagged(np.array(list("AAFA"), "S1"), flag_values="A F", flag_meanings="good failed"),
        flagged([0, 0, 2, 0], flag_masks=[1, 2], flag_meanings="icing tilted", flag_assessments="Indeterminate Bad"),
    ],
    ids="text cdl letters assessed".split(),
)
def test_flags_however_they_are_written(data):
    np.testing.assert_array_equal(ld.read(data).x, [3.1, 3.5, np.nan, 3.3])


def test_codes_that_are_no_numbers_are_refused():
    with pytest.raises(ld.DataError, match="'qc', whose codes"):
        ld.read(flagged([0, 0, 1, 0], flag_values="zero one", flag_meanings="good bad"))


def probe(bad, flag="qc"):
    data = flagged(np.int8(np.arange(4) == bad), flag_values=[0, 1], flag_meanings="good bad").drop_vars("time")
    data.x.attrs["ancillary_variables"] = flag
    return data if flag == "qc" else data.drop_vars("qc")


def test_a_flag_is_that_of_its_group_its_nearest_ancestor_or_its_path(opened):
    groups = {"/": xr.Dataset(coords={"time": DAYS}), "a": probe(0), "b": probe(1), "c": probe(0, "../b/qc")}
    groups["b/d"] = probe(0).drop_vars("qc")
    file = netcdf(xr.DataTree.from_dict(groups))
    gaps = {name: np.flatnonzero(own.isnull()).tolist() for name, own in opened(file).data.items()}
    assert gaps == {"x": [0], "b/x": [1], "c/x": [1], "b/d/x": [1]}
    (inner,) = opened(file, table="b/d").data.values()
    assert (inner.values.tolist(), list(inner.time.values)) == ([3.1, 2.9, 3.3], list(DAYS.values[[0, 2, 3]]))


def test_groups_of_one_size_keep_their_own_times(opened):
    def group(start):
        return xr.Dataset(
            {"x": ("row", LEVELS), "time": ("row", start + np.arange(4.0), {"units": "days since 2024-03-01"})}
        )

    data = opened(netcdf(xr.DataTree.from_dict({"a": group(0), "b": group(10)}))).data
    assert [data[name].dropna("obs").time.dt.day.values.tolist() for name in data] == [[1, 2, 3, 4], [11, 12, 13, 14]]

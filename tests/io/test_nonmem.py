"""NONMEM's dialects mean what NM-TRAN's guide says."""

import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.io import reading

LEVELS = [4.5, 3.5, 2.5]


def dosed(**columns):
    """A dose and three readings."""
    return pd.DataFrame(
        {"ID": 1, "TIME": [0, 1, 3, 5], "AMT": [100, 0, 0, 0], "DV": [0, *LEVELS], "EVID": [1, 0, 0, 0]} | columns
    )


@pytest.mark.parametrize("first", ["C,ID", "ID"])
def test_rows_that_open_with_c_are_comments(opened, first):
    plain, marked = (".,1", "C,1") if first == "C,ID" else ("1", "C1")
    text = f"{first},TIME,AMT,DV,EVID\n{plain},0,100,.,1\n{marked},1,900,.,1\n{marked},2,.,40,0\n{plain},3,.,3,0\n"
    data = opened(text + f"{plain},5,.,2,0\n", warns="2 rows are marked 'C'").data
    assert (list(data), data.AMT.sum(), data.DV.dropna("obs").values.tolist()) == (["AMT", "DV"], 100, [3, 2])


def test_subjects_such_as_c7_are_no_comments(opened):
    assert opened(pd.concat([dosed(ID="B7"), dosed(ID="C7")])).data.DV.count() == 6


@pytest.mark.parametrize("name", ["CONC", "glucose"])
def test_the_readings_may_have_another_name(opened, name):
    data = opened(dosed(II=[12, 0, 0, 0], ADDL=[2, 0, 0, 0], WT=70).rename(columns={"DV": name})).data
    assert (data[name].dropna("obs").values.tolist(), data.AMT.sum()) == (LEVELS, 300)


def test_two_columns_that_could_be_the_readings_are_refused(opened):
    with pytest.raises(ld.DataError, match=r"no column DV.*'glucose', 'insulin'"):
        opened(dosed(insulin=[0, 1, 2, 3]).rename(columns={"DV": "glucose"}))


CLOCKS = ["9:15", "14:45", "8:30", "8:15"]


@pytest.mark.parametrize(
    ("columns", "hours"),
    [
        ({"DATE": [1, 1, 2, 3], "TIME": CLOCKS}, [5.5, 23.25, 47]),
        ({"DATE": [-1, -1, 0, 1], "TIME": [9.25, 14.75, 8.5, 8.25]}, [5.5, 23.25, 47]),
        ({"DATE": ["10-1-86", "10-1-86", "10-2-86", "10-3-86"], "TIME": CLOCKS}, [5.5, 23.25, 47]),
        ({"DAT1": ["1/10/86", "1/10/86", "2/10/86", "3/10/86"], "TIME": CLOCKS}, [5.5, 23.25, 47]),
        ({"DATE": ["30/10/86", "30/10/86", "31/10/86", "1/11/86"], "TIME": CLOCKS}, [5.5, 23.25, 47]),
        ({"DATE": ["10-12", "10-12", "10-13", "10-14"], "TIME": [8, "14:30", 7, 10]}, [6.5, 23, 50]),
        ({"DATE": ["2024-03-01", "2024-03-01", "2024-03-02", "2024-03-04"], "TIME": [0, 2, 24, 72]}, [2, 24, 72]),
        ({"TIME": ["8:00", "9:30", "14:45", "26:00"]}, [1.5, 6.75, 18]),
    ],
    ids="days decimal month_first day_first european no_year elapsed clocks".split(),
)
def test_dates_and_clocks_become_hours_since_the_first_record(opened, columns, hours):
    table = pd.concat([dosed(**columns), dosed(**columns, ID=2)])
    for data in (opened(table).data, ld.read(table)):
        read = data.DV.dropna("obs")
        assert (read.values.tolist(), read.time.values.tolist(), list(data)) == (2 * LEVELS, 2 * hours, ["AMT", "DV"])


def test_wanted_times_are_on_the_same_clock_or_refused():
    table = dosed(DATE=[1, 1, 2, 3], TIME=CLOCKS)
    remembered_options = reading.tidy(table, {}, {}).options
    assert reading.asked_table(table, remembered_options, False, []).time.values.tolist() == [0, 5.5, 23.25, 47]
    with pytest.raises(ld.DataError, match="hours since each first record"):
        reading.asked_table(table[["ID", "TIME"]][2:], remembered_options, False, [])


def test_dates_stay_dates_if_the_user_or_a_saved_model_names_both_columns():
    table = dosed(DATE=["2024-03-01", "2024-03-01", "2024-03-02", "2024-03-03"], TIME=CLOCKS)
    for options, remembered_options in (({"time": ["DATE", "TIME"]}, {}), ({}, {"time": ["DATE", "TIME"]})):
        assert reading.tidy(table, options, remembered_options).data.time.values[-1] == pd.Timestamp("2024-03-03 08:15")


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"DATE": [1, 2, 1, 3], "TIME": CLOCKS}, "not in order of time"),
        ({"DATE": [1, 1, 2, 2], "TIME": [0, 6, 12, 18]}, "ambiguous"),
        ({"TIME": CLOCKS}, "add a column DATE"),
    ],
)
def test_times_that_would_scramble_the_rows_are_refused(opened, columns, said):
    with pytest.raises(ld.DataError, match=said):
        opened(dosed(**columns))

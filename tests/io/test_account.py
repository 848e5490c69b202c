"""Every cell of a source has a place in the result or in a note, and a step that loses one is found out."""

import bz2
import json
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import latentdyn as ld
from latentdyn.io import reading
from latentdyn.io.columns import stated
from latentdyn.io.delimited import edges
from latentdyn.io.report import report
from support.doubts import may_warn

FILES = Path(__file__).parents[1] / "files"
CASES = [
    (path.parent / case["file"], case["options"])
    for path in sorted(FILES.rglob("expected.json"))
    for case in json.loads(path.read_text())
    if "refuse" not in case and case["file"] not in ("cf_epoch_1582.nc", "replicates.pzfx")
]
LEVELS = np.random.default_rng(0).normal(20, 1, 12).round(2)
TABLE = pd.DataFrame({"time": pd.date_range("2024-05-13", periods=12, freq="h"), "x": LEVELS, "y": LEVELS + 5})
ROWS = TABLE.to_csv(index=False, header=False).splitlines(keepends=True)


@pytest.mark.parametrize(("path", "options"), CASES, ids=lambda value: getattr(value, "name", ""))
@may_warn("are not numbers", "left out")
def test_each_cell_of_a_sample_is_counted_exactly_once(path, options):
    tidy = reading.tidy(path, options, {})
    assert tidy.account.unplaced == 0
    assert tidy.account.readings >= tidy.data.count().to_dataarray().sum() > 0


def test_inspect_says_where_the_cells_went(opened):
    text = "Serial,123\nrecord,time,x,note\n1,0.5,2.5,ok\n2,1.5,-999,\n3,2.5,?,late\n4,3.5,3.5,\n5,4.5,2.9,\nEnd 5\n"
    said = report(opened(text, warns="not numbers", missing=-999.0))
    assert "cells:  3 readings, 5 times and names, 5 kept beside the channels, 4 left out as listed below" in said
    for part in ("lines 1 to 1, above the table", "1 closing lines", "'note' is not numeric", "hold -999"):
        assert part in said


def test_a_step_that_loses_lines_is_found_out(opened, monkeypatch):
    monkeypatch.setattr(edges, "without_cut_line", lambda body, *_: body[: body.rindex("2024")])
    with pytest.raises(ld.DataError, match=r"3 cells of .*data\.txt would be lost"):
        opened(TABLE)


def test_a_step_that_loses_cells_is_found_out(monkeypatch):
    def careless(table, *_):
        table.frame = table.frame.assign(y=table.frame.y.mask(table.frame.index < 2))

    monkeypatch.setattr(stated, "blank_invalid", careless)
    with pytest.raises(ld.DataError, match="2 cells of the table would be lost"):
        ld.read(TABLE)


def test_rows_between_stray_quotes_are_refused(opened):
    notes = ['"open', *["fine"] * 8, 'shut"', "fine", "fine"]
    text = "time,x,y,note\n" + "".join(f"{row.strip()},{note}\n" for row, note in zip(ROWS, notes))
    with pytest.raises(ld.DataError, match="a quote in 'note' of data row 1"):
        opened(text)


def test_rows_above_the_header_are_no_settings_unless_it_is_declared(opened):
    text = "".join(
        [*(f"setting {k},{k}\n" for k in range(5)), *ROWS[:2], "resumed\n", ROWS[2], "time,x,y\n", *ROWS[3:]]
    )
    with pytest.raises(ld.DataError, match=r"3 lines like rows of data above its table.*--header"):
        opened(text)
    assert opened(text, header=10).data.x.values.tolist() == LEVELS[3:].tolist()


def test_comments_among_the_rows_are_named(opened):
    tidy = opened("".join(["time,x,y\n", *ROWS[:5], f"#{ROWS[5]}", *ROWS[6:]]))
    assert tidy.data.x.count() == 11
    assert any(note.startswith("1 comments among the rows") for note in tidy.notes)


def test_a_scale_factor_applies_to_limits_too(opened):
    data = opened("Scale factor: 0.5\ntime,x\n1,3\n2,<1\n3,?\n4,5\n5,4\n", warns="not numbers").data
    assert (data.x.dropna("obs").values.tolist(), data.x_below.max()) == ([1.5, 2.5, 2], 0.5)


def test_a_constant_beside_a_long_table_is_kept_from_any_of_its_rows():
    table = pd.DataFrame(
        {"time": [1, 1, 2, 2], "variable": list("abab"), "value": LEVELS[:4], "depth": [None, 3.5] * 2}
    )
    assert ld.read(table).depth.values.tolist() == [3.5, 3.5]


def test_readings_of_no_series_in_a_ragged_array_are_refused():
    index = ("k", [0, 1, 0, np.nan], {"instance_dimension": "buoy"})
    data = xr.Dataset({"x": ("k", LEVELS[:4]), "time": ("k", [1.0, 1, 2, 2]), "i": index, "depth": ("buoy", [1.0, 2])})
    with pytest.raises(ld.DataError, match=r"1 cells .* each value of 'x'"):
        ld.read(data)
    assert ld.read(data.assign(x=data.x.where(data.i.notnull()))).x.count() == 3


def test_a_day_of_nem12_with_more_readings_than_its_interval_allows_is_refused(opened):
    with pytest.raises(ld.DataError, match="line 3, lacks the 48 readings"):
        opened("100,NEM12\n200,Q1,E1,E1,E1,N1,M1,kWh,30,\n300,20220815," + "0.5," * 96 + "A\n900\n")


@pytest.mark.parametrize("pack", [lambda raw: bz2.compress(raw, 1), bz2.compress, lzma.compress])
def test_any_level_of_compression_is_read(opened, pack):
    assert opened(pack(TABLE.to_csv(index=False).encode())).data.x.values.tolist() == LEVELS.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_is_refused_and_nothing_is_logged(opened, caplog, encoding):
    with pytest.raises(ld.DataError, match="no rows"):
        opened("".encode(encoding))
    assert not caplog.records


def test_a_named_encoding_holds_or_is_refused(opened):
    text = TABLE.rename(columns={"x": "°C"}).to_csv(index=False)
    assert list(opened(text.encode("utf-8-sig"), encoding="utf-8").data) == ["°C", "y"]
    with pytest.raises(ld.DataError, match="not in the encoding 'utf-8'"):
        opened(text.encode("cp1252"), encoding="utf-8")

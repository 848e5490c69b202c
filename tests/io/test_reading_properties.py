"""However a table is spelled it reads the same, and however a file is mangled only our own error escapes."""

import contextlib
import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import latentdyn as ld
from support.doubts import may_warn

SAMPLES = sorted(
    path for path in (Path(__file__).parents[1] / "files").iterdir() if path.suffix != ".json" and path.is_file()
)
SPELLINGS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H.%M.%S"]
SPELLINGS += ["%Y/%m/%d %H:%M", "%d %b %Y %H:%M", "%b %d, %Y %H:%M", "%Y%m%d%H%M"]


@settings(max_examples=150)
@given(
    values=st.lists(st.integers(-(10**6), 10**6), min_size=12, max_size=12),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    spelling=st.sampled_from(SPELLINGS),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from(
        [[], [["Export of 3 loggers"]], [["# made on 2024-05-01"], []], [["Serial", "123"], ["Site", "Weir"]]]
    ),
    blank=st.sampled_from([[], [[]], [["", "", ""]]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_spellings_read_the_same(
    tmp_path_factory, values, separator, decimal, spelling, case, title, blank, encoding, ending, quoting, pack
):
    time = pd.date_range("2024-01-11 09:30", periods=6, freq="15h")
    numbers = np.reshape(values, (6, 2)) / 100
    rows = [
        [moment.strftime(spelling), *(f"{x:.2f}".replace(".", decimal) for x in row)]
        for moment, row in zip(time, numbers)
    ]
    text, header = io.StringIO(), [case(name) for name in ("time", "wärme", "flow")]
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(
        [*title, header, *rows[:3], *blank, *rows[3:], *blank]
    )
    path = tmp_path_factory.getbasetemp() / "spelled.csv"
    path.write_bytes(pack(text.getvalue().encode(encoding)))
    data = ld.read(path)
    assert list(data) == header[1:]
    np.testing.assert_array_equal(data.time, time)
    np.testing.assert_allclose(data.to_dataarray().T, numbers)


@settings(max_examples=200)
@given(
    sample=st.sampled_from(SAMPLES),
    place=st.floats(0, 1),
    removed=st.integers(0, 60),
    inserted=st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b",,", b"1e999"]),
)
def test_mangled_files_raise_only_our_own_error(tmp_path_factory, sample, place, removed, inserted):
    raw, path = sample.read_bytes(), tmp_path_factory.getbasetemp() / "mangled.csv"
    at = int(place * len(raw))
    path.write_bytes(raw[:at] + inserted + raw[at + removed :])
    with contextlib.suppress(ld.DataError), may_warn("mangled.csv: "):  # Whatever it doubts, it names the file.
        assert ld.read(path).time.notnull().all()

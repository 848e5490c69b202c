"""JSON and XML: one plain table is read whole, and the line of pandas in any refusal gives all readings."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import xmltodict

import latentdyn as ld

TIMES = [f"2024-03-{day:02d}T12:00:00" for day in range(1, 13)]
NORTH, SOUTH = np.random.default_rng(0).normal([[10], [110]], 1, (2, 12)).round(2).tolist()
TABLE = pd.DataFrame({"time": TIMES, "level": NORTH})


def records(levels, count=12):
    return [{"time": time, "level": level} for time, level in zip(TIMES, levels)][:count]


def as_xml(content):
    return xmltodict.unparse({"log": content})


def followed(refusal):
    """The table of the line that a refusal gives."""
    line = re.search(r"give that: (pandas\..*)", str(refusal.value))[1]
    return eval(line, {"pandas": pd, "json": json, "xmltodict": xmltodict})


def readings(data):
    """The readings of each channel of levels in each series."""
    found = [
        own[name].dropna().tolist()
        for _, own in data.to_dataframe().groupby("series")
        for name in data
        if "level" in name
    ]
    return sorted(filter(None, found))


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        (
            json.dumps({"meta": {"site": 7, "place": [47.1, 8.2], "links": [{"href": "x"}]}, "data": records(NORTH)}),
            None,
        ),
        (json.dumps({"table": {"columns": ["time", "level"], "rows": TABLE.values.tolist()}}), None),
        (TABLE.to_json(orient="table"), "rows under 'schema.fields'"),
        (
            json.dumps([row | {"alerts": [] if k % 5 else [{"code": 3}]} for k, row in enumerate(records(NORTH))]),
            "'alerts'",
        ),
        (json.dumps({"sensors": [{"gain": 1.5}, {"gain": 2.5}], "data": records(NORTH)}), "2 rows under 'sensors'"),
        (as_xml({"serial": 7, "rows": {"row": records(NORTH)}}), None),
        (as_xml({"row": [{"@time": t, "level": {"@unit": "m", "#text": str(x)}} for t, x in zip(TIMES, NORTH)]}), None),
    ],
    ids="settings rows schema alerts aside elements attributes".split(),
)
def test_one_plain_table_is_read_whole(opened, text, warns):
    data = opened(text, warns=warns).data
    assert data.level.values.tolist() == NORTH
    np.testing.assert_array_equal(data.time, pd.to_datetime(TIMES))


STATIONS = [
    {"station": {"id": "A"}, "readings": records(NORTH)},
    {"station": {"id": "B"}, "readings": records(SOUTH, 5)},
]
BOTH = [NORTH, SOUTH[:5]]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (json.dumps({"north": records(NORTH), "south": records(SOUTH, 5)}), BOTH),
        (json.dumps({"north": records(NORTH), "south": records(SOUTH, 1)}), [NORTH, SOUTH[:1]]),
        (json.dumps({"north": {"data": records(NORTH)}, "south": {"data": records(SOUTH, 5)}}), BOTH),
        (json.dumps({name: {"time": TIMES[: len(x)], "level": x} for name, x in zip("AB", BOTH)}), BOTH),
        (json.dumps(STATIONS), BOTH),
        ("\n".join(map(json.dumps, STATIONS)), BOTH),
        (json.dumps({"regions": [{"name": "x", "sites": STATIONS}, {"name": "y", "sites": []}]}), BOTH),
        (json.dumps([{"id": name, "time": TIMES[: len(x)], "level": x} for name, x in zip("AB", BOTH)]), BOTH),
        (as_xml({"site": STATIONS}), BOTH),
        (json.dumps({"site": 1, "days": {time: {"level": x} for time, x in zip(TIMES, NORTH)}}), [NORTH]),
        (TABLE.to_json(), [NORTH]),
        (TABLE.to_json(orient="split"), [NORTH]),
        (TABLE.set_index("time").to_json(orient="index"), [NORTH]),
    ],
    ids="lists short wrapped columns stations lines deep arrays xml keyed pandas split index".split(),
)
def test_the_line_in_a_refusal_gives_every_reading_in_its_series(opened, text, wanted):
    with pytest.raises(ld.DataError) as refusal:
        opened(text)
    assert readings(ld.read(followed(refusal))) == wanted


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps({"time": TIMES, "level": NORTH, "other": SOUTH[:7]}), "7 cells .* would be lost"),
        (json.dumps([*records(NORTH), 5.5]), "no list of records"),
        (json.dumps(records(NORTH)).replace('"level"', '"level": 1, "level"'), "'level' twice"),
        (
            as_xml(
                {
                    "row": [
                        {"time": t, "value": [{"@of": "a", "#text": str(a)}, {"@of": "b", "#text": str(b)}]}
                        for t, a, b in zip(TIMES, NORTH, SOUTH)
                    ]
                }
            ),
            "lists under 'value'",
        ),
    ],
    ids="unequal mixed twice repeated".split(),
)
def test_values_that_would_be_lost_are_refused(opened, text, said):
    with pytest.raises(ld.DataError, match=said):
        opened(text)


def test_pairs_of_times_and_values_are_spread_by_the_line(opened):
    with pytest.raises(ld.DataError) as refusal:
        opened(json.dumps([{"id": name, "values": list(zip(TIMES, x))} for name, x in zip("AB", BOTH)]))
    assert readings(ld.read(followed(refusal).rename(columns={1: "level"}))) == BOTH


def test_vectors_are_named_and_never_mixed_into_one_channel(opened):
    data = opened(json.dumps([row | {"place": [1.5, 2.5, 3.5]} for row in records(NORTH)]), warns="'place' holds").data
    assert (list(data), readings(data)) == (["level"], [NORTH])


def test_fields_of_one_name_in_xml_stay_apart(opened):
    rows = [{"time": t, "air": {"level": a}, "water": {"level": b}} for t, a, b in zip(TIMES, NORTH, SOUTH)]
    data = opened(as_xml({"row": rows})).data
    assert (data["air.level"].values.tolist(), data["water.level"].values.tolist()) == (NORTH, SOUTH)


def test_tracks_of_one_name_stay_apart_and_routes_are_named(opened):
    def track(levels):
        points = [{"@lat": 47, "time": t, "extensions": {"x:a": {"x:level": v}}} for t, v in zip(TIMES, levels)]
        return {"name": "walk", "trkseg": [{"trkpt": points[:1]}, {"trkpt": points[1:]}]}

    tidy = opened(xmltodict.unparse({"gpx": {"rte": {"rtept": [{"@lat": 1}] * 40}, "trk": [*map(track, BOTH)]}}))
    assert (readings(tidy.data), list(tidy.data)) == (BOTH, ["lat", "level"])
    assert "the 1 routes are left out" in tidy.notes

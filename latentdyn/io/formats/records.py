"""Text that holds records and no plain table: JSON, JSON Lines, XML such as GPX, and the meters' format NEM12."""

import collections
import csv
import json
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.table import Table, from_frame


def structured(text: str, source: str) -> Table | None:
    """The table in text of one of these formats; None for any other text."""
    text = text.removeprefix("\ufeff")
    opening = text[:500].lstrip()
    if re.match(r'\{\s*"|\[\s*[{[]', opening):
        return from_frame(_json(text, source), source, from_file=True)
    if re.match(r"(?i)<(!doctype html|html|table)", opening):
        raise DataError(f"{source} is a web page; save its table as CSV, or read it with pandas.read_html")
    if re.match(r"<(\?xml|gpx)", opening):
        return from_frame(_xml(text.lstrip(), source), source, from_file=True)
    if re.match(r"100,NEM12\b|200,.*\r?\n300,\d{8},", opening):
        return from_frame(_nem12(text), source, from_file=True)
    return None


def _json(text: str, source: str) -> pd.DataFrame:
    """One record to a line, or the longest table in a document. Nested objects give columns such as "wind.speed"."""
    try:
        document = json.loads(text)
    except ValueError:
        document = []
        for number, line in enumerate(text.split("\n"), 1):
            try:
                document += [json.loads(line)] if line.strip() else []
            except ValueError as error:
                raise DataError(f"{source} is no whole JSON, at line {number} or later; save it again") from error
    tables = sorted(_tables(document), key=len, reverse=True) or [pd.json_normalize(document)]
    if tables[1:] and 2 * len(tables[1]) > len(tables[0]):
        raise DataError(f"{source} is JSON with several tables; pick one with pandas.json_normalize, and give that")
    return tables[0]


def _tables(node: Any) -> Iterator[pd.DataFrame]:
    """The lists of records, and the objects whose lists are columns. A record lends its own fields to those inside."""
    if isinstance(node, list) and node and all(isinstance(item, dict) for item in node):
        inner = [
            key for key, value in node[0].items() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        own = [key for key, value in node[0].items() if not isinstance(value, list | dict)]
        is_nested = len(inner) == 1 and all(inner[0] in item for item in node)
        shared = [key for key in own if is_nested and key not in node[0][inner[0]][0]]
        yield pd.json_normalize(node, inner[0], shared, errors="ignore") if is_nested else pd.json_normalize(node)
    elif isinstance(node, list) and node and all(isinstance(item, list) for item in node):
        yield pd.DataFrame(node).rename(columns=lambda number: f"column {number + 1}")
    elif isinstance(node, dict):
        columns = {key: value for key, value in node.items() if isinstance(value, list)}
        plain = {key: value for key, value in columns.items() if not (value and isinstance(value[0], list | dict))}
        if len(plain) > 1 and len(set(map(len, plain.values()))) == 1:
            yield pd.DataFrame(plain)
        for key in node.keys() - plain.keys():
            yield from _tables(node[key])


def _xml(text: str, source: str) -> pd.DataFrame:
    """The commonest outermost element that has fields is a row, with all that it holds. Each track is a series."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise DataError(f"{source} is no whole XML ({error}); save it again") from error
    counts = collections.Counter(node.tag for node in root.iter() if len(node) + len(node.attrib) > 1)
    if not counts:
        raise DataError(f"{source} is XML without records; read it with pandas.read_xml, and give the table")
    tag, tracks = max(counts, key=counts.__getitem__), root.findall("{*}trk")
    rows = [
        {
            key.rpartition("}")[2]: value.strip()
            for inner in node.iter()
            for key, value in [*inner.attrib.items(), (inner.tag, inner.text or "")]
            if value.strip()
        }
        | ({"series": track.findtext("{*}name", f"track {number}")} if tracks[1:] else {})
        for number, track in enumerate(tracks or [root], 1)
        for node in track.iter(tag)
    ]
    return pd.DataFrame(rows)


def _nem12(text: str) -> pd.DataFrame:
    """A line 200 opens a meter's channel, and each line 300 is a day of it. Lines 400 flag some of a day's readings."""
    days: list[pd.DataFrame] = []
    for kind, *cells in filter(None, csv.reader(text.splitlines())):
        if kind == "200":
            keys, minutes = {"series": cells[0], "channel": cells[3], "unit": cells[6]}, int(cells[7])
        elif kind == "300":
            count = 1440 // minutes
            time = pd.date_range(cells[0], periods=count, freq=f"{minutes}min")
            days.append(pd.DataFrame(keys | {"time": time, "value": pd.to_numeric(cells[1 : 1 + count])}))
            days[-1]["value"] = days[-1].value.mask([cells[1 + count].startswith("N")] * count)
        elif kind == "400" and cells[2].startswith("N"):
            days[-1].loc[int(cells[0]) - 1 : int(cells[1]) - 1, "value"] = None
    return pd.concat(days, ignore_index=True)

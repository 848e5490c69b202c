"""What a document of nested objects and lists holds: its tables, and its counts of values."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.io import roles
from latentdyn.io.account import filled
from latentdyn.io.times.spelling import DATED

LONGEST_SETTING = 4  # items in a list, such as the corners of a box
Keys = tuple[str, ...]


class Document(NamedTuple):
    """The `content` of a file, its `source`, and the Python `expression` that loads it."""

    content: Any
    source: str
    expression: str


class Found(NamedTuple):
    """A table at some `keys` of a document: its `frame`, and its `records` if it is a list of such."""

    keys: Keys
    frame: pd.DataFrame
    records: list[dict[str, Any]] | None = None


def is_nested(node: Any) -> bool:
    """Whether a part of a document is a list or an object."""
    return isinstance(node, list | dict)


def _is_column(node: Any) -> bool:
    return isinstance(node, list) and not any(map(is_nested, node))


def tables_in(node: Any, keys: Keys, names: list[str] | None = None) -> Iterator[Found]:
    """The lists of records, the lists of rows, and the objects whose lists are columns. Rows may have `names`."""
    if isinstance(node, dict):
        if columns := _columns(node):
            yield Found(keys, pd.DataFrame(columns))
        names = next((node[key] for key in ("columns", "columnNames", "fields") if _is_column(node.get(key))), None)
        for key, part in node.items():
            yield from tables_in(part, (*keys, key), names)
    elif isinstance(node, list) and node and all(isinstance(item, dict) for item in node):
        yield Found(keys, pd.json_normalize(node), node)
    elif isinstance(node, list) and node and all(map(_is_column, node)):
        frame = pd.DataFrame(node)
        numbered = [f"column {number + 1}" for number in range(frame.shape[1])]
        yield Found(keys, frame.set_axis(names if names and len(names) == len(numbered) else numbered, axis=1))


def _columns(node: dict[str, Any]) -> dict[str, list[Any]]:
    """The longest lists of plain values in an object, if there are several of that length."""
    lists = {key: part for key, part in node.items() if _is_column(part)}
    length = max(map(len, lists.values()), default=0)
    longest = {key: part for key, part in lists.items() if len(part) == length}
    return longest if len(longest) > 1 and length > 1 else {}


def keyed_by_numbers(node: Any, keys: Keys) -> Iterator[Keys]:
    """The objects outside any list whose many fields are called by times or numbers."""
    if not isinstance(node, dict):
        return
    if len(node) > LONGEST_SETTING and all(re.match(r"[\d:/.T+Z -]+$", key) for key in node):
        if not any(isinstance(part, list) for part in node.values()):
            yield keys
    else:
        for key, part in node.items():
            yield from keyed_by_numbers(part, (*keys, key))


def is_lone_record(found: Found, every: list[Found]) -> bool:
    """Whether a table is one record of settings, and not a sensor with one reading among `every` table."""
    is_like_another = any(other is not found and set(other.frame) == set(found.frame) for other in every)
    return len(found.frame) == 1 and not has_lists(found) and not (is_like_another and has_time(found))


def has_time(found: Found) -> bool:
    """Whether a table has a date, or a field that is called as a time is."""
    first = found.frame.iloc[0]
    dated = any(isinstance(cell, str) and DATED.match(cell) for cell in first)
    return dated or any(roles.names_time(str(name)) for name in first.index) or has_lists(found)


def has_lists(found: Found) -> bool:
    """Whether a table's records hold their readings in lists."""
    return bool(found.records and inner_list(found.records))


def fields_of(record: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The keys and the value of each field of a record, and of the objects in it."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from fields_of(value, (*keys, key))
        else:
            yield (*keys, key), value


def inner_list(records: list[dict[str, Any]]) -> Keys:
    """The keys of the fullest list in the records, if their lists hold more values than their other fields."""
    in_lists: dict[Keys, int] = {}
    nested = set()
    plain = 0
    for keys, value in (field for record in records for field in fields_of(record)):
        if isinstance(value, list):
            in_lists[keys] = in_lists.get(keys, 0) + count_values(value) * (len(value) > 1)
            nested |= set() if _is_column(value) else {keys}
        else:
            plain += 1
    if not any(roles.names_time(keys[-1]) for keys in in_lists):  # Then plain lists are vectors, such as x, y and z.
        in_lists = {keys: count for keys, count in in_lists.items() if keys in nested}
    return max(in_lists, key=in_lists.__getitem__) if sum(in_lists.values()) > plain else ()


def count_values(node: Any) -> int:
    """The number of plain values in a part of a document, other than null and NaN."""
    if not is_nested(node):
        return int(node is not None and node == node)
    return sum(map(count_values, node.values() if isinstance(node, dict) else node))


def count_in_frame(frame: pd.DataFrame) -> int:
    """The number of plain values in a table, with those in its lists."""
    objects = frame.loc[:, [dtype == np.dtype(object) for dtype in frame.dtypes]]
    return filled(frame) - filled(objects) + count_values(objects.to_numpy().tolist())


def count_settings(node: Any) -> int:
    """The number of values that stand in no table: alone, in a lone record, or in a short or wordy list."""
    if isinstance(node, dict):
        columns = _columns(node)
        return sum(count_settings(part) for key, part in node.items() if key not in columns)
    if _is_column(node):
        is_setting = len(node) <= LONGEST_SETTING or not any(re.match(r"[-+.]?\d", str(item)) for item in node)
        return count_values(node) if is_setting else 0
    if isinstance(node, list):
        return count_settings(node[0]) if len(node) == 1 else 0
    return count_values(node)
